#!/usr/bin/env python3
"""Counts the packets that ropt's HVX code takes under QEMU, and checks each result against the reference.

Packets are not cycles: QEMU models no stalls and no caches.
"""

import json
import subprocess
from math import prod

from engines import ROPT
from programs import BYTES

VECTOR_BYTES = 128


def main() -> None:
    print("| program | packets | for each vector of input |\n| --- | ---: | ---: |")
    for name, case in BYTES.items():
        command = [str(ROPT), "bench", "-", "--target=hvx", "--check", "--json"]
        packets = json.loads(subprocess.check_output(command, input=case.hlo(), text=True))["packets"]
        vectors = sum(map(prod, case.shapes)) / VECTOR_BYTES
        print(f"| {name} | {packets:,.0f} | {packets / vectors:.1f} |", flush=True)


if __name__ == "__main__":
    main()

"""The commands `ropt`, `ropt-opt` and `ropt-lsp`, which the wheel has in the same library as the package."""

import signal
import sys

from . import _native


def _run(command: str) -> int:
    # Python's own handler would act only once the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(command, [command, *sys.argv[1:]])


def ropt() -> int:
    return _run("ropt")


def ropt_opt() -> int:
    return _run("ropt-opt")


def ropt_lsp() -> int:
    return _run("ropt-lsp")

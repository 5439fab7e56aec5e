"""Prints constants.rs: python fit.py | rustfmt > constants.rs. It needs mpmath and NumPy.

Each polynomial is the shortest whose weighted least-squares fit at Chebyshev nodes is close enough. Coefficients are
rounded one at a time, and the later ones are fitted again to make up for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

mp.mp.prec = 400
NODES = 120
TOLERANCE = 0.7  # In rounding errors of the result.
Function = Callable[[Any], Any]


class Fit(NamedTuple):
    name: str
    meaning: str
    interval: tuple[float, float]
    function: Function
    weight: Function  # What an error of 1 in the polynomial does to the result, relatively.


def odd(name: str, meaning: str, end: float, f: Function, gain: int = 1) -> Fit:
    """The fit of P in f(x) = x + x³ P(x²)."""
    return Fit(name, meaning, (0, end**2), lambda z: (f(z**0.5) - z**0.5) / z**1.5, lambda z: gain * z**1.5 / f(z**0.5))


def from_ratio(t: Any) -> Any:
    return 4 * (1 + t) / (1 - t)


def fits(digits: int) -> list[Fit]:
    return [
        Fit("EXP", "`(exp(r) - 1 - r) / r²` for `|r| ≤ ln(2) / 2`", (-0.347, 0.347),
            lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r))),
        odd("SINH", "`(sinh(x) - x) / x³` in `x²`, for `|x| ≤ 1`", 1, mp.sinh),
        Fit("LOG", "`(log(1 + f) - f) / f²` for `1 + f` from `√½` to `√2`", (-0.293, 0.4143),
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f))),
        Fit("ATANH", "`(3 atanh(s) - 3s - s³) / s⁵` in `s²`, for `|s| ≤ 0.172`, with ten bits to spare", (0, 0.172**2),
            lambda z: (3 * mp.atanh(z**0.5) / z**0.5 - 3 - z) / z**2, lambda z: 1024 * z**2 / 3),
        odd("SIN", "`(sin(r) - r) / r³` in `r²`, for `|r| ≤ 0.8`", 0.8, mp.sin),
        Fit("COS", "`(cos(r) - 1) / r²` in `r²`, for `|r| ≤ 0.8`", (0, 0.8**2),
            lambda z: (mp.cos(z**0.5) - 1) / z, lambda z: 2 * z / mp.cos(z**0.5)),
        odd("TAN", "`(tan(r) - r) / r³` in `r²`, for `|r| ≤ 0.8`", 0.8, mp.tan, gain=4),
        odd("ASIN", "`(asin(x) - x) / x³` in `x²`, for `|x| ≤ ½`", 0.5, mp.asin, gain=2),
        odd("ATAN", "`(atan(x) - x) / x³` in `x²`, for `|x| ≤ 1`", 1, mp.atan),
        Fit("ERF", "`erf(x) / x - 1` in `x²`, for `|x| ≤ 1`", (0, 1),
            lambda z: mp.erf(z**0.5) / z**0.5 - 1, lambda z: z**0.5 / mp.erf(z**0.5)),
        Fit("LOG2_ERFC", "`log2(erfc(x))` in `x - 1`, from `x = 1` to 4 in `f32` and 6 in `f64`",
            (0, 3 if digits == 24 else 5), lambda t: mp.log(mp.erfc(t + 1), 2), lambda t: mp.erfc(t + 1)),
        Fit("SCALED_ERFC", "`(1 + 2x) exp(x²) erfc(x)` in `(x - 4) / (x + 4)`, for `x` from ½ to 28", (-7 / 9, 0.75),
            lambda t: (1 + 2 * (x := from_ratio(t))) * mp.exp(x * x) * mp.erfc(x), lambda t: 0.8),
    ]  # fmt: skip


def rounded(value: Any, digits: int) -> Any:
    with mp.workprec(digits):
        return +value


def polynomial(fit: Fit, digits: int) -> list[Any]:
    low, high = fit.interval
    points = [low + (high - low) * (1 + mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    target = [fit.function(x) * fit.weight(x) for x in points]
    columns = [[fit.weight(x) for x in points]]
    moments: list[Any] = []

    def solve(first: int, wanted: list[Any]) -> list[Any]:
        powers = range(first, len(columns))
        gram = mp.matrix([[moments[i + j] for i in powers] for j in powers])
        return list(mp.lu_solve(gram, mp.matrix([mp.fdot(columns[i], wanted) for i in powers])))

    while True:
        moments.append(mp.fdot(columns[-1], columns[-1]))
        exact = solve(0, target)
        if (
            max(abs(mp.fdot(exact, row) - y) for *row, y in zip(*columns, target, strict=True))
            < TOLERANCE * 2.0**-digits
        ):
            break
        columns.append([value * x for value, x in zip(columns[-1], points, strict=True)])
        moments.append(mp.fdot(columns[-1], columns[-2]))
    coefficients = []
    for power, column in enumerate(columns):
        coefficients.append(rounded(solve(power, target)[0], digits))
        target = [y - coefficients[-1] * value for y, value in zip(target, column, strict=True)]
    return coefficients


def parts(value: Any, widths: list[int]) -> list[Any]:
    pieces: list[Any] = []
    for width in widths:
        pieces.append(rounded(value - sum(pieces), width))
    return pieces


def table(name: str, meaning: str, single: list[Any], double: list[Any]) -> None:
    singles, doubles = (", ".join(str(ty(c)) for c in cs) for ty, cs in [(np.float32, single), (float, double)])
    print(f"/// {meaning}.\npub(super) const {name}: Table = Table {{ single: &[{singles}], double: &[{doubles}] }};\n")


def main() -> None:
    print("//! Printed by `fit.py`. Polynomials start with the constant term.\n")
    print("#![allow(clippy::approx_constant)]\n\nuse super::float::Table;\n")
    for single, double in zip(fits(24), fits(53), strict=True):
        table(single.name, single.meaning, polynomial(single, 24), polynomial(double, 53))
    for name, meaning, value, widths in [
        ("LN_2", "`ln(2)` as a sum, whose first part times any exponent is exact", mp.ln2, ([12, 24], [40, 53])),
        ("HALF_PI", "`π / 2` as a sum, in which only the last part is long", mp.pi / 2, ([8, 8, 8, 24], [27, 27, 53])),
        ("WIDE_HALF_PI", "`π / 2` as a sum, with half the digits first", mp.pi / 2, ([12, 24], [26, 53])),
        ("TO_LOG2", "`2 / (3 ln(2))` as a sum, with half the digits first", 2 / (3 * mp.ln2), ([12, 24], [26, 53])),
        ("LOG10_2", "`log10(2)` as a sum, with half the digits first", mp.log10(2), ([12, 24], [26, 53])),
    ]:
        table(name, meaning, parts(value, widths[0]), parts(value, widths[1]))
    with mp.workprec(1400):
        words = [int(mp.ldexp(2 / mp.pi, 32 * k)) % 2**32 for k in range(-1, 39)]
    print("/// The bits of `2 / π`, with 64 before the point.")
    print(f"pub(super) const TWO_OVER_PI: [u32; {len(words)}] = [{', '.join(f'0x{word:08X}' for word in words)}];")


if __name__ == "__main__":
    main()

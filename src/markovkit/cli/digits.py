"""Numbers for people, with no digit that the bounds do not support."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from math import ceil, isfinite, log10

_MOST_DIGITS = 7


def supported(value: float, lower: float, upper: float) -> str:
    """The value, cut so that all from `lower` to `upper` is within one in its last digit."""
    if lower == upper:
        return f"{value + 0.0:.{_MOST_DIGITS}g}"
    error = max(value - lower, upper - value)
    if not isfinite(error):
        return "?"
    return _rounded(value, ceil(log10(2 * error)), ROUND_HALF_EVEN)


def outward(lower: float, upper: float) -> tuple[str, str]:
    """Short bounds that contain the exact ones."""
    width = upper - lower
    place = ceil(log10(width)) - 3 if isfinite(width) and width > 0 else -400
    return _rounded(lower, place, ROUND_FLOOR), _rounded(upper, place, ROUND_CEILING)


def _rounded(number: float, place: int, rounding: str) -> str:
    """To a multiple of 10 ** place, or of a higher power if that takes too many digits."""
    if not isfinite(number):
        return str(number)
    exact = Decimal(number)
    if exact:
        place = max(place, exact.adjusted() - _MOST_DIGITS + 1)
    rounded = exact.quantize(Decimal(1).scaleb(place), rounding)
    if not rounded:
        return "0" if place <= 0 else f"0e+{place}"
    return f"{rounded:g}"

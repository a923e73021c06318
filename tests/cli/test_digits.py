from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from markovkit.display import alike, outward, supported


def test_no_digit_is_shown_that_the_bounds_do_not_support():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        value = float(rng.normal() * 10.0 ** rng.integers(-15, 15))
        below, above = (abs(value) * 10.0 ** rng.uniform(-12, 2, 2)).tolist()
        lower, upper = value - below, value + above
        shown = Decimal(supported(value, lower, upper))
        unit = Fraction(10) ** shown.as_tuple().exponent
        assert Fraction(shown) - unit <= lower <= upper <= Fraction(shown) + unit
        low, high = map(Decimal, outward(lower, upper))
        assert low <= lower <= upper <= high


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(6.327464, 3e-3, "6.33"), (-1e-12, 1e-9, "0"), (20, 0, "20"), (1 / 3, 1e-15, "0.3333333")],
)
def test_supported_digits_are_kept(value, error, text):
    assert supported(value, value - error, value + error) == text


@pytest.mark.parametrize("text", ["1e-7", "0.00002", "-3e+8", "1.234567e+8", "500"])
def test_exact_and_bounded_values_are_written_alike(text):
    value, error = float(text), 0.4 * 10.0 ** Decimal(text).as_tuple().exponent
    assert supported(value, value, value) == supported(value, value - error, value + error) == text


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ((15584.2, 15196.0, 16571.0), "15580 15190 16580"),
        ((1.14e-5, 1.12e-5, 1.16e-5), "0.000011400 0.000011199 0.000011601"),
        ((2.5e20, 1e20, 4e20), "2.50e+20 1.00e+20 4.00e+20"),
        ((2.5, 0.0, np.inf), "2.500000 0 inf"),
    ],
)
def test_an_estimate_and_its_interval_are_written_alike(numbers, texts):
    assert alike(*numbers) == texts.split()

"""Numbers as the page shows them: the tables' values, rounded once. data.js follows the same rules."""

from decimal import ROUND_HALF_UP, Context, Decimal

from streamfie.io import tsv

HUNDREDTH = Decimal("0.01")
LEAST_PLAIN_CHANCE = Decimal("0.0001")


def _as_in_tables(value: float) -> Decimal:
    return Decimal(repr(tsv.as_written(float(value))))


def _significant(value: Decimal, digits: int) -> Decimal:
    return Context(digits, ROUND_HALF_UP).normalize(value)


def two_places(value: float) -> str:
    return str(_as_in_tables(value).quantize(HUNDREDTH, ROUND_HALF_UP))


def percent(share: float) -> str:
    """A share that is not 0 is never shown as 0."""
    exact = 100 * _as_in_tables(share + 0.0)
    rounded = exact.quantize(HUNDREDTH, ROUND_HALF_UP)
    return f"{_significant(exact, 1) if exact and not rounded else rounded:f}%"


def chance(value: float) -> str:
    exact = _as_in_tables(value)
    return format(_significant(exact, 2), "e" if 0 < exact < LEAST_PLAIN_CHANCE else "f")

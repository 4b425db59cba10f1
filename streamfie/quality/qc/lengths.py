"""Fragment lengths. DNA from white cells that burst in the tube is longer than that of plasma."""

from streamfie.core.qc import LENGTH_STEP, Qc

# Plasma DNA is mostly one nucleosome long, with a trough before the few fragments of two, and fewer of three.
ONE_NUCLEOSOME = (150, 190)
TROUGH = (210, 250)
LONG = 250
OVER_TWO_NUCLEOSOMES = 420
# Sheared DNA has no such trough, and may be of any length.
LEAST_PEAK_OVER_TROUGH = 2.5
LEAST_IN_PEAK = 0.1
MOST_LONG = 0.25
MOST_OVER_TWO_NUCLEOSOMES = 0.07


def _share(qc: Qc, shortest: int, too_long: int | None = None) -> float:
    return sum(qc.length_shares[shortest // LENGTH_STEP : too_long and too_long // LENGTH_STEP])


def long_share(qc: Qc) -> float | None:
    return _share(qc, LONG) if qc.length_shares else None


def flags(qc: Qc) -> list[str]:
    # Long-read libraries keep the long fragments that sound plasma has, and short-read ones lose.
    if not qc.length_shares or qc.has_long_reads:
        return []
    is_plasma = _share(qc, *ONE_NUCLEOSOME) > max(LEAST_IN_PEAK, LEAST_PEAK_OVER_TROUGH * _share(qc, *TROUGH))
    has_too_many = (
        _share(qc, LONG) > MOST_LONG or _share(qc, OVER_TWO_NUCLEOSOMES) > MOST_OVER_TWO_NUCLEOSOMES
    )
    if not (is_plasma and has_too_many):
        return []
    return [
        f"likely white-cell DNA: beside the short fragments of plasma, {_share(qc, LONG):.0%} are long fragments of "
        f"{LONG} bases or more, which would inflate the blood types. Check how soon the plasma was separated"
    ]

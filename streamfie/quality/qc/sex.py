"""Sex, from how densely the whole file's reads lie on X and Y."""

from collections.abc import Mapping

from streamfie.core.qc import Qc

# Density on Y against X. Under half of Y can be mapped, so men have 0.3 to 1. Misplaced reads, or a male fetus,
# give women a few hundredths.
LEAST_Y_IN_MEN = 0.15
MOST_Y_IN_WOMEN = 0.06
# Where nothing says that Y was looked for, X must also have two copies: this dense, against the autosomes.
LEAST_X_IN_WOMEN = 0.75
LEAST_X_READS = 50
# As many as a man would have at the least.
LEAST_EXPECTED_Y_READS = 5
COLUMNS = ("sex", "gender")
_SPELLINGS = dict.fromkeys(("m", "male", "man", "xy"), "male") | dict.fromkeys(
    ("f", "female", "woman", "xx"), "female"
)


def sex_of(qc: Qc) -> str | None:
    x_reads, x_bases = qc.chromosomes.get("X", (0, 0))
    if x_reads < LEAST_X_READS:
        return None
    x_density = x_reads / x_bases
    y_reads, y_bases = qc.chromosomes.get("Y", (0, 0))
    if y_bases and LEAST_Y_IN_MEN * x_density * y_bases < LEAST_EXPECTED_Y_READS:
        return None
    y_over_x = y_reads / max(y_bases, 1) / x_density
    if y_over_x >= LEAST_Y_IN_MEN:
        return "male"
    if y_over_x > MOST_Y_IN_WOMEN or qc.is_panel:  # a panel may have no target on Y
        return None
    reads, bases = qc.chromosomes.get("autosomes", (0, 0))
    has_two_x = reads > 0 and x_density >= LEAST_X_IN_WOMEN * reads / bases
    return "female" if y_bases or has_two_x else None


def flags(qc: Qc, metadata: Mapping[str, str]) -> list[str]:
    cells = [cell for column, cell in metadata.items() if column.strip().casefold() in COLUMNS]
    stated = _SPELLINGS.get(cells[0].casefold()) if cells else None
    found = sex_of(qc)
    if not stated or not found or stated == found:
        return []
    return [
        f"sex mismatch: the sheet says {stated}, and the reads on X and Y say {found}. Check for a sample swap"
    ]

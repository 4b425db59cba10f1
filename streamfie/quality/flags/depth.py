"""Are there enough fragments to tell each cell type from the others?"""

import numpy as np

from streamfie.atlas.rates import CLEAR_DIFFERENCE
from streamfie.errors import some
from streamfie.quality.evidence import Evidence

# With fewer fragments on its markers than this, a type's share is uncertain by several points.
FEW_INFORMATIVE_FRAGMENTS = 30
# Against the median type. Markers differ a few fold in depth and contrast, but not tenfold.
LEAST_OF_USUAL = 0.1


def flags(evidence: Evidence) -> list[str]:
    expected = evidence.expected
    informative = evidence.fragments @ expected.distinctness
    # Depth cannot help a type that has no marker.
    has_markers = (expected.distinctness[expected.used] >= CLEAR_DIFFERENCE**2).any(axis=0)
    usual = np.median(informative[has_markers] if has_markers.any() else informative)
    if usual < FEW_INFORMATIVE_FRAGMENTS:
        return [f"low depth: a cell type's markers have only about {usual:.0f} informative fragments"]
    unseen = [expected.cell_types[column] for column in np.flatnonzero(informative < LEAST_OF_USUAL * usual)]
    return [f"uncovered markers: few fragments could show {some(unseen)}"] if unseen else []

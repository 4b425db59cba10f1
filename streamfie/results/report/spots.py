"""Where each sample lies in a figure, so that the page can name it and link to its sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

POINT_PIXELS = 5


@dataclass(frozen=True)
class Spot:
    sample: str
    style: str  # its box, as CSS


@dataclass(frozen=True)
class Chart:
    """boxes: each sample's (left, bottom, right, top), in the units of the figure's first axes."""

    figure: Figure
    boxes: dict[str, Sequence[float]] = field(default_factory=dict)

    def spots(self) -> list[Spot]:
        """Once the figure has been rendered, which settles its layout."""
        to_figure = self.figure.axes[0].transData + self.figure.transFigure.inverted()
        margin = POINT_PIXELS / np.array(self.figure.bbox.size)
        spots = []
        for sample, (left, bottom, right, top) in self.boxes.items():
            corners = to_figure.transform([(left, bottom), (right, top)])
            low = corners.min(axis=0) - margin * (left == right)
            high = corners.max(axis=0) + margin * (left == right)
            width, height = high - low
            spots.append(
                Spot(sample, f"left:{low[0]:.3%};bottom:{low[1]:.2%};width:{width:.3%};height:{height:.2%}")
            )
        return spots

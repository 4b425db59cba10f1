"""Quadratic programmes with lower bounds, by the active-set method."""

from typing import NamedTuple

import numpy as np

from streamfie.kernels import vector_kernel

# A pivot this small against its diagonal means that a column repeats the others.
LEAST_PIVOT = 1e-11
# A slope this small against its curvature is rounding.
LEAST_SLOPE = 1e-13


class Scratch(NamedTuple):
    factor: np.ndarray
    vector: np.ndarray
    free: np.ndarray  # the coordinates that are off their bound


@vector_kernel
def _solve_free(matrix: np.ndarray, free: np.ndarray, factor: np.ndarray, vector: np.ndarray) -> None:
    """Solve matrix[free, free] x = vector in place, by Cholesky. Repeated columns do not move."""
    n = len(free)
    for i in range(n):
        for j in range(i + 1):
            total = matrix[free[i], free[j]]
            upper = factor[j, :j]
            lower = factor[i, :j]
            for k in range(j):
                total -= upper[k] * lower[k]
            if j < i:
                factor[i, j] = total * factor[j, j]
            else:  # the diagonal is kept inverted
                factor[i, i] = 1 / np.sqrt(total) if total > LEAST_PIVOT * matrix[free[i], free[i]] else 0.0
        for k in range(i):
            vector[i] -= factor[i, k] * vector[k]
        vector[i] *= factor[i, i]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            vector[i] -= factor[k, i] * vector[k]
        vector[i] *= factor[i, i]


@vector_kernel
def maximise(
    curvatures: np.ndarray,
    slopes: np.ndarray,
    lower: np.ndarray,
    points: np.ndarray,
    scratch: Scratch,
) -> None:
    """For each problem, move the feasible point x by the d that maximises slope·d − d·curvature·d / 2
    with x + d ≥ lower. `slopes` are updated too.
    """
    factor, vector, free = scratch
    size = points.shape[1]
    for problem in range(len(points)):
        curvature = curvatures[problem]
        slope = slopes[problem]
        bound = lower[problem]
        x = points[problem]
        n = 0
        for i in range(size):
            if x[i] > bound[i]:
                free[n] = i
                n += 1
        for _ in range(10 * size + 10):
            for i in range(n):
                vector[i] = slope[free[i]]
            _solve_free(curvature, free[:n], factor, vector)
            step = 1.0
            blocking = -1
            for i in range(n):
                if x[free[i]] + step * vector[i] < bound[free[i]]:
                    step = (bound[free[i]] - x[free[i]]) / vector[i]
                    blocking = i
            for i in range(n):
                x[free[i]] = max(x[free[i]] + step * vector[i], bound[free[i]])
                column = curvature[free[i]]
                for j in range(size):
                    slope[j] -= step * vector[i] * column[j]
            if blocking >= 0:
                x[free[blocking]] = bound[free[blocking]]
                n -= 1
                free[blocking] = free[n]
                continue
            best = -1
            gain = 0.0
            for j in range(size):
                if (
                    x[j] <= bound[j]
                    and slope[j] > LEAST_SLOPE * curvature[j, j]
                    and slope[j] ** 2 > gain * curvature[j, j]
                ):
                    is_free = False
                    for i in range(n):
                        is_free |= free[i] == j
                    if not is_free and curvature[j, j] > 0:
                        best = j
                        gain = slope[j] ** 2 / curvature[j, j]
            if best < 0:
                break
            free[n] = best
            n += 1

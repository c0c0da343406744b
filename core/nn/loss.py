"""The whitened Huber loss: y = L^-1 (r / s), with Sigma = L L^T, and the mean of Huber(y) over its uncorrected mean."""

from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas.values import Value

_LEAST_EIGENVALUE = 1e-3
_PIECE = 1 << 16


def huber(y: Any, xp: Any) -> Any:
    """With its knee at 1."""
    core = xp.clip(y, -1, 1)
    return core * (y - 0.5 * core)


def whitened_huber(residuals: Any, matrices: Any, xp: Any) -> tuple[Any, Any]:
    """Each object's loss summed over its targets, and the number of them. NaN marks a masked target.

    Args:
        residuals: (objects, targets).
        matrices: from `Whitening.matrices`.
    """
    present = ~xp.isnan(residuals)
    pattern = (present * 2 ** xp.arange(residuals.shape[1], device=residuals.device)).sum(1)
    whitened = (matrices[pattern] * xp.where(present, residuals, 0.0)[:, None, :]).sum(2)
    return huber(whitened, xp).sum(1), present.sum(1)


class Whitening(Value):
    """The scales s, the correlation matrix Sigma and the mean loss of the uncorrected residuals."""

    scales: list[float]
    correlation: list[list[float]]
    norm: float = 1.0

    @classmethod
    def fit(cls, residuals: Array, weights: Array | None = None) -> "Whitening":
        """Each scale and each correlation comes from the objects that have those targets."""
        masked = np.ma.masked_invalid(residuals.astype(np.float64))
        spread, size = masked.std(0).filled(0), np.sqrt((masked**2).mean(0)).filled(0)
        # A residual that is the same for every object has no spread, so its size stands in.
        scales = np.where(spread > 1e-3 * size, spread, np.where(size > 0, size, 1.0))
        whitening = cls(scales=scales.tolist(), correlation=_positive(correlation(residuals)).tolist())
        return whitening.replace(norm=whitening.loss(residuals, weights) or 1.0)

    def matrices(self) -> Array:
        """For each pattern of present targets, as bits, the matrix from r to y. It uses that part of Sigma alone."""
        sigma, size = np.array(self.correlation).reshape(len(self.scales), len(self.scales)), len(self.scales)
        matrices = np.zeros((2**size, size, size))
        for pattern in range(1, 2**size):
            present = np.flatnonzero(pattern >> np.arange(size) & 1)
            block = np.ix_(present, present)
            matrices[pattern][block] = np.linalg.inv(np.linalg.cholesky(sigma[block]))
        return np.asarray(matrices / np.array(self.scales))

    def loss(self, residuals: Array, weights: Array | None = None) -> float:
        matrices, total, count = self.matrices(), 0.0, 0.0
        for start in range(0, len(residuals), _PIECE):
            losses, targets = whitened_huber(residuals[start : start + _PIECE], matrices, np)
            share = 1.0 if weights is None else weights[start : start + _PIECE].astype(np.float64)
            total, count = total + float((share * losses).sum()), count + float((share * targets).sum())
        return total / count / self.norm if count else 0.0


def correlation(residuals: Array) -> Array:
    """Pairwise, skipping NaN. A constant column correlates with nothing."""
    matrix = np.eye(residuals.shape[1])
    for a, b in zip(*np.tril_indices(len(matrix), -1), strict=True):
        pair = residuals[:, [a, b]].astype(np.float64)
        pair = pair[~np.isnan(pair).any(1)]
        if len(pair) > 2 and np.all(pair.std(0) > 1e-3 * np.abs(pair.mean(0))):
            matrix[a, b] = matrix[b, a] = np.asarray(np.corrcoef(pair.T))[0, 1]
    return matrix


def _positive(matrix: Array) -> Array:
    """Targets that duplicate each other, or pairwise estimates, can leave Sigma without a Cholesky factor."""
    values, vectors = np.linalg.eigh(matrix)
    if values.min(initial=1) >= _LEAST_EIGENVALUE:
        return matrix
    mended = (vectors * np.maximum(values, _LEAST_EIGENVALUE)) @ vectors.T
    return np.asarray(mended / np.sqrt(np.outer(np.diag(mended), np.diag(mended))))

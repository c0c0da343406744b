"""The loss with which corrections are trained and judged: a Huber loss of whitened residuals.

An object has one residual r for each target, which is a quantity to correct: for example log(pt / offline pt). To
whiten them is to give them unit spread and remove their correlation: y = L^-1 (r / s). Here s holds the spreads of the
uncorrected residuals, and L is the Cholesky factor of their correlation matrix, Sigma = L L^T. The loss is the mean of
Huber(y), divided by its value for the uncorrected objects, which therefore have a loss of 1.
"""

from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas.values import Value

_LEAST_EIGENVALUE = 1e-3
"""Smaller eigenvalues of the correlation matrix are raised to this, so that it can be inverted."""
_LEAST_RELATIVE_SPREAD = 1e-3
"""A residual that varies by less than this share of its size counts as constant."""
_OBJECTS_PER_PIECE = 1 << 16


def huber(y: Any, xp: Any) -> Any:
    """Return y^2 / 2 for |y| < 1, and |y| - 1/2 beyond. `xp` is numpy or torch, whichever `y` is."""
    clipped = xp.clip(y, -1, 1)
    return clipped * (y - 0.5 * clipped)


def whitened_huber(residuals: Any, matrices: Any, xp: Any) -> tuple[Any, Any]:
    """Return each object's loss summed over its targets, and its number of targets.

    Args:
        residuals: (objects, targets). NaN marks a target that the object lacks, which is left out.
        matrices: from `Whitening.matrices`.
        xp: the module numpy or torch, whichever the arrays belong to.
    """
    present = ~xp.isnan(residuals)
    # Bit q of an object's pattern is set if it has target q. Each pattern has its own whitening matrix.
    pattern = (present * 2 ** xp.arange(residuals.shape[1], device=residuals.device)).sum(1)
    whitened = (matrices[pattern] * xp.where(present, residuals, 0.0)[:, None, :]).sum(2)
    return huber(whitened, xp).sum(1), present.sum(1)


class Whitening(Value):
    """The spreads s (`scales`), the matrix Sigma (`correlation`) and the uncorrected objects' mean loss (`norm`)."""

    scales: list[float]
    correlation: list[list[float]]
    norm: float = 1.0

    @classmethod
    def fit(cls, residuals: Array, weights: Array | None = None) -> "Whitening":
        """Fit to (objects, targets). Each scale and correlation comes from the objects that have those targets."""
        masked = np.ma.masked_invalid(residuals.astype(np.float64))
        spread = masked.std(0).filled(0)
        rms = np.sqrt((masked**2).mean(0)).filled(0)
        # A residual that is the same for every object has no spread, so its root mean square stands in.
        fallback = np.where(rms > 0, rms, 1.0)
        scales = np.where(spread > _LEAST_RELATIVE_SPREAD * rms, spread, fallback)
        whitening = cls(scales=scales.tolist(), correlation=_positive_definite(correlation(residuals)).tolist())
        return whitening.replace(norm=whitening.loss(residuals, weights) or 1.0)

    def matrices(self) -> Array:
        """Return the matrix from r to y for each set of present targets. Bit q of the index says if q is present."""
        size = len(self.scales)
        sigma = np.array(self.correlation).reshape(size, size)
        matrices = np.zeros((2**size, size, size))
        for pattern in range(1, 2**size):
            present = np.flatnonzero(pattern >> np.arange(size) & 1)
            block = np.ix_(present, present)
            matrices[pattern][block] = np.linalg.inv(np.linalg.cholesky(sigma[block]))
        return np.asarray(matrices / np.array(self.scales))

    def loss(self, residuals: Array, weights: Array | None = None) -> float:
        """Return the weighted mean loss over all objects and targets, divided by that of the uncorrected objects."""
        matrices = self.matrices()
        total = count = 0.0
        for start in range(0, len(residuals), _OBJECTS_PER_PIECE):
            losses, targets = whitened_huber(residuals[start : start + _OBJECTS_PER_PIECE], matrices, np)
            weight = 1.0 if weights is None else weights[start : start + _OBJECTS_PER_PIECE].astype(np.float64)
            total += float((weight * losses).sum())
            count += float((weight * targets).sum())
        return total / count / self.norm if count else 0.0


def correlation(residuals: Array) -> Array:
    """Return the columns' correlation matrix, skipping NaN pairwise. A constant column correlates with nothing."""
    matrix = np.eye(residuals.shape[1])
    for a, b in zip(*np.tril_indices(len(matrix), -1), strict=True):
        pair = residuals[:, [a, b]].astype(np.float64)
        pair = pair[~np.isnan(pair).any(1)]
        if len(pair) > 2 and np.all(pair.std(0) > _LEAST_RELATIVE_SPREAD * np.abs(pair.mean(0))):
            matrix[a, b] = matrix[b, a] = np.asarray(np.corrcoef(pair.T))[0, 1]
    return matrix


def _positive_definite(matrix: Array) -> Array:
    """Raise the smallest eigenvalues: duplicate targets or pairwise estimates can leave no Cholesky factor."""
    values, vectors = np.linalg.eigh(matrix)
    if values.min(initial=1) >= _LEAST_EIGENVALUE:
        return matrix
    raised = (vectors * np.maximum(values, _LEAST_EIGENVALUE)) @ vectors.T
    return np.asarray(raised / np.sqrt(np.outer(np.diag(raised), np.diag(raised))))

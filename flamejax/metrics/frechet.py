"""The Fréchet distance between two sets of features."""

import numpy as np
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.typechecks import check_types


@check_types
def frechet_distance(first: ArrayLike, second: ArrayLike) -> float:
    """Compute the Fréchet distance between Gaussians fitted to two sets of features.

    Args:
        first: Features `(count, dim)`.
        second: Features with the same `dim`.

    Returns:
        The distance. It is FID only on Inception features, and is comparable only at equal counts.

    Raises:
        InputError: If the arrays are not matrices of equal width, with at least two rows each.
    """
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    if a.ndim != 2 or a.shape[1:] != b.shape[1:] or min(len(a), len(b)) < 2:
        raise InputError(
            f"`first` and `second` must be features (count, dim), not {a.shape} and {b.shape}. "
            "Compute them with extract_vgg_features."
        )
    cov_a, cov_b = np.cov(a, rowvar=False), np.cov(b, rowvar=False)
    trace_sqrt = np.sqrt(np.linalg.eigvals(cov_a @ cov_b).real.clip(0)).sum()
    distance = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(cov_a + cov_b) - 2 * trace_sqrt
    return max(0.0, float(distance))

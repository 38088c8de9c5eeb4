"""Baselines for FLAME. InterFaceGAN and GANSpace need scikit-learn: the `evaluate` extra.

Both take W latent codes `(count, dim)` and scores `(count,)` that increase with the attribute. They
return a unit vector `(dim,)` in the direction of increasing score.
"""

import numpy as np

from flamejax.latent.directions import Direction, Layers, make_layer_mask

_TAIL_FRACTION = 0.2
_MAX_COMPONENTS = 80  # GANSpace's default.


def fit_interfacegan(w: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the normal of a linear SVM fitted to the extreme scores (Shen et al. 2020)."""
    from sklearn.svm import SVC

    order, tail_count = np.argsort(scores), max(1, round(_TAIL_FRACTION * len(w)))
    svm = SVC(kernel="linear").fit(
        w[np.r_[order[:tail_count], order[-tail_count:]]], np.repeat([0, 1], tail_count)
    )
    return svm.coef_[0] / np.linalg.norm(svm.coef_)


def fit_ganspace(w: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the principal component most correlated with `scores`.

    Härkönen et al. 2020 select the component by visual inspection instead.
    """
    from sklearn.decomposition import PCA

    pca = PCA(min(_MAX_COMPONENTS, len(w) - 1, w.shape[1]), whiten=True, svd_solver="full")
    covariances = (scores - scores.mean()) @ pca.fit_transform(w)
    best_index = np.abs(covariances).argmax()
    return pca.components_[best_index] * np.sign(covariances[best_index])


def estimate_mean_direction(
    w_positive: np.ndarray, w_negative: np.ndarray, layers: Layers
) -> Direction:
    """Average the pairs' differences, without the SVD. Inputs are `(pairs, layers, dim)`."""
    return Direction.from_offset(
        (w_positive - w_negative).mean(0) * make_layer_mask(layers, w_positive.shape[1])
    )

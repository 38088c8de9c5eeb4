"""Inception features for FID, from torch-fidelity: the `fid` extra."""

import os
from collections.abc import Callable

import numpy as np

from flamejax.errors import InputError
from flamejax.imaging.photos import to_image


def load_inception() -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from images to features `(n, 2048)`. The first call downloads 91 MB."""
    try:
        import torch
        from torch_fidelity import FeatureExtractorInceptionV3
    except ImportError:
        raise InputError("`fid=True` needs the extra [fid]: pip install torch-fidelity.") from None
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # The weights file is a pickle.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"]).to(device)

    def extract_features(images: np.ndarray) -> np.ndarray:
        pixels = torch.tensor(np.array([to_image(image) for image in images]), device=device)
        return network(pixels.permute(0, 3, 1, 2))[0].cpu().numpy()

    return extract_features

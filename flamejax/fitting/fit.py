"""The result of fitting a generator to a photo."""

import dataclasses

import numpy as np

from flamejax.alignment.crop_box import CropBox
from flamejax.errors import InputError
from flamejax.imaging.photos import Photo
from flamejax.networks.generator import Generator


@dataclasses.dataclass(frozen=True)
class Fit:
    """A photo and the latent codes of its faces. Any number of edits can start from it."""

    photo: Photo
    frames: tuple[CropBox, ...]
    """The crop box of each face, the largest first."""
    codes: np.ndarray
    """Latent codes `(faces, layers, dim)`."""
    space: str
    """The hash of the latent space that `codes` belong to."""
    tuned: tuple[Generator, ...] = ()
    """After pivotal tuning, the generator of each face."""
    face_count: int = 0
    """The number of faces detected in the photo, or 0 if it is unknown."""

    def __repr__(self) -> str:
        return f"Fit({self.photo!r}, codes={self.codes.shape}, tuned={bool(self.tuned)})"

    def require_space(self, space: str) -> None:
        """Raise `InputError` unless `space` is the hash of this fit's latent space."""
        if space != self.space:
            raise InputError(f"{self.photo.name} was fitted with another model. Fit it again.")

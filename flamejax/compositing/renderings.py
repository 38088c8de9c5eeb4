"""A network's images of one input, which are composited into its photo on request."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jax.typing import ArrayLike
from PIL import Image

from flamejax.alignment.crop_box import CropBox
from flamejax.compositing.photos import composite_edits
from flamejax.imaging.grid import concatenate_images
from flamejax.imaging.photos import Photo, to_image
from flamejax.networks.parser import Parser


@dataclasses.dataclass(frozen=True)
class Renderings:
    """One input under each of several edits. An input that is a latent code has no photo."""

    sequences: Sequence[Sequence[np.ndarray]]
    """For each edit, images `(faces, size, size, channels)` before the first of its regions and
    after each. Without a photo, only the last is needed."""
    photo: Photo | None = None
    boxes: Sequence[CropBox] = ()
    """The position of each face in the photo."""
    regions: Sequence[Sequence[ArrayLike | None]] = ()
    """For each edit, the region of each step of its sequence. `None` is the whole crop box."""
    parser: Parser | None = None
    """Segments the regions. Without it, every edit may change the whole crop box."""

    def crop(self, edit: int) -> Image.Image:
        """Return the network's output for the edit at this index, with faces side by side."""
        return concatenate_images([to_image(face) for face in self.sequences[edit][-1]])

    def image(self, edit: int) -> Image.Image:
        """Composite the edit at this index into the photo. Without a photo, return its `crop`."""
        if self.photo is None:
            return self.crop(edit)
        photo = self.photo
        for index, box in enumerate(self.boxes):
            images = [faces[index] for faces in self.sequences[edit]]
            photo = composite_edits(photo, box, images, self.regions[edit], self.parser)
        return photo.image()

    def crop_faces(self, resolution: int) -> list["Renderings"]:
        """Split by face, and replace the photo by each face's aligned crop at `resolution`."""
        results = []
        for index in range(len(self.sequences[0][-1])):
            sequences = [[x[index : index + 1] for x in images] for images in self.sequences]
            result = dataclasses.replace(self, sequences=sequences)
            if self.photo is not None:
                box = self.boxes[index]
                crop = Photo(self.photo.to_srgb(box.cut(self.photo.pixels, resolution)))
                whole = dataclasses.replace(CropBox.centered(crop.pixels.size), height=box.height)
                result = dataclasses.replace(result, photo=crop, boxes=[whole])
            results.append(result)
        return results

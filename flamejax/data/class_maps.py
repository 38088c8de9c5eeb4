"""Class maps, the face parser's training targets: an index into `PARTS` for each pixel."""

import numpy as np
from PIL import Image

from flamejax.data.masks import Segmented
from flamejax.networks.parser import PARTS
from flamejax.typechecks import check_types

# CelebAMask-HQ's masks overlap, so each class here overwrites the preceding ones.
MASKS_BY_CLASS = {
    "neck": ("neck", "neck_l"),
    "clothes": ("cloth",),
    "cheeks": ("skin",),
    "ears": ("l_ear", "r_ear", "ear_r"),
    "nose": ("nose",),
    "brows": ("l_brow", "r_brow"),
    "eyes": ("l_eye", "r_eye"),
    "mouth": ("mouth",),
    "lips": ("u_lip", "l_lip"),
    "hair": ("hair",),
    "glasses": ("eye_g",),
    "hat": ("hat",),
}
_EYE_LINE_Y = 0.47  # As a fraction of an aligned image's height, from the top.
_NOSE_TIP_Y = 0.66  # The fallback for a face without a nose mask.


@check_types
def make_class_map(data: Segmented, index: int, size: int) -> Image.Image:
    """Merge a face's masks into one map of segmentation classes.

    Skin is split into forehead, cheeks and jaw at the eye line and at the bottom of the nose.

    Args:
        data: A dataset with CelebAMask-HQ's mask names.
        index: The index of the photo.
        size: The output resolution.

    Returns:
        A mode "L" image `(size, size)` whose values are indices into `PARTS`.

    Raises:
        InputError: If a mask cannot be read, or a label map has a value above 18.
    """
    classes = np.zeros((size, size), np.uint8)
    coverage = np.zeros((size, size), np.float32)
    for class_name, mask_names in MASKS_BY_CLASS.items():
        mask = data.read_mask(index, mask_names, size)
        # On a boundary between masks, a pixel takes the class with the highest coverage.
        classes[(mask >= 0.5) | (mask > np.maximum(coverage, 0.25))] = PARTS.index(class_name)
        coverage = np.maximum(coverage, mask)
    rows = np.arange(size)[:, None]
    nose_rows = np.flatnonzero((classes == PARTS.index("nose")).any(1))
    skin = classes == PARTS.index("cheeks")
    classes[skin & (rows < _EYE_LINE_Y * size)] = PARTS.index("forehead")
    nose_bottom = nose_rows.max() if nose_rows.size else _NOSE_TIP_Y * size
    classes[skin & (rows > nose_bottom)] = PARTS.index("jaw")
    return Image.fromarray(classes)

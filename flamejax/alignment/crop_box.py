"""The geometry of a crop box in a photo. Points are complex numbers, x + iy, in pixels."""

import dataclasses
import math

import numpy as np
from PIL import Image, ImageFilter

CAR_HEIGHT = 0.75  # The official car images are 512x384, letterboxed to 512x512.
# FFHQ's minimum padding and its blur, as fractions of the side length.
_MIN_PADDING, _PADDING_SIGMA = 0.3, 0.02


@dataclasses.dataclass(frozen=True)
class CropBox:
    """A square that may be rotated. Its local coordinates range from 0 to 1 + 1j."""

    center: complex
    side: complex
    """The vector along the top edge, from left to right."""
    height: float = 1
    """The fraction of the square's height that is image. The rest is black letterbox bars."""

    @classmethod
    def centered(cls, size: tuple[int, int], height: float = 1) -> "CropBox":
        """Return the largest axis-aligned crop box at the center of an image of `size`."""
        return cls(complex(*size) / 2, complex(min(size[0], size[1] / height)), height)

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        return self.center + self.side * (points - (0.5 + 0.5j))

    def get_bounds(self, size: tuple[int, int], margin: float = 0) -> tuple[int, int, int, int]:
        """Return the axis-aligned bounding box plus `margin`, clipped to an image of `size`."""
        radius = (abs(self.side.real) + abs(self.side.imag)) / 2 + margin
        center = np.array([self.center.real, self.center.imag])
        corners = np.clip([np.floor(center - radius), np.ceil(center + radius)], 0, size)
        left, top, right, bottom = corners.astype(int).ravel().tolist()
        return left, top, right, bottom

    def get_open_sides(self, size: tuple[int, int]) -> np.ndarray:
        """Return whether an image of `size` extends past the top, bottom, left and right sides."""
        fractions, pixel_size = np.linspace(0, 1, 9), 1 / abs(self.side)
        outside = np.array([[-pixel_size], [1 + pixel_size]])
        points = self.to_photo(np.concatenate([fractions + 1j * outside, outside + 1j * fractions]))
        normalized = np.stack([points.real / size[0], points.imag / size[1]])
        return np.any(np.all((normalized > 0) & (normalized < 1), 0), 1)

    def cut(self, image: Image.Image, size: int) -> Image.Image:
        """Resample the box as a square of `size` px, padded where it extends past `image`."""
        if self == CropBox.centered(image.size) and image.width == image.height:
            return image.resize((size, size), Image.Resampling.LANCZOS)
        # The affine warp does not antialias, so downscale to about `2 * size` before it, and to
        # `size` after it.
        stride = abs(self.side) / (2 * size)
        left, top, right, bottom = box = self.get_bounds(image.size, margin=4 * stride)
        shape = [max(1, round(length / max(stride, 1))) for length in (right - left, bottom - top)]
        patch = np.asarray(image.resize((shape[0], shape[1]), Image.Resampling.LANCZOS, box, 3))
        scale = np.array([[shape[0] / (right - left)], [shape[1] / (bottom - top)]])
        origin = self.center - self.side * (0.5 + 0.5j) - complex(left, top)
        coefficients = make_affine_coefficients(self.side / (2 * size), origin)
        matrix = scale * np.reshape(coefficients, (2, 3))
        corners = matrix @ [[0, 0, 2 * size, 2 * size], [0, 2 * size, 0, 2 * size], [1] * 4]
        padding = math.ceil(max(0, -corners.min(), (corners.T - shape).max())) + 2
        patch = np.pad(patch, ((padding, padding), (padding, padding), (0, 0)), "symmetric")
        matrix[:, 2] += padding
        crop = warp_affine(Image.fromarray(patch), (2 * size, 2 * size), matrix.ravel().tolist())
        crop = crop.resize((size, size), Image.Resampling.LANCZOS)
        if bar_height := round(size * (1 - self.height) / 2):
            crop.paste("black", (0, 0, size, bar_height))
            crop.paste("black", (0, size - bar_height, size, size))
            return crop
        return self._fade_padding(crop, image.size, np.median(patch[::4, ::4], (0, 1)))

    def _fade_padding(
        self, crop: Image.Image, size: tuple[int, int], color: np.ndarray
    ) -> Image.Image:
        """Blur the reflection padding outside the photo and fade it to `color`, as FFHQ does.

        The official encoders were trained on such padding. The blur starts just inside the edge.
        """
        fractions = (np.arange(crop.width) + 0.5) / crop.width
        points = self.to_photo(fractions + 1j * fractions[:, None])
        x, y = points.real, points.imag
        overshoot = np.max([-x, -y, x - size[0], y - size[1]], 0)[..., None] / abs(self.side)
        if overshoot.max() <= 0:
            return crop
        fade = overshoot / max(_MIN_PADDING, overshoot.max() + _MIN_PADDING / 3)
        pixels = np.asarray(crop, np.float32)
        blurred = np.asarray(crop.filter(ImageFilter.GaussianBlur(_PADDING_SIGMA * crop.width)))
        pixels += (blurred - pixels) * np.clip(3 * fade + 1, 0, 1)
        pixels += (color[None, None] - pixels) * np.clip(fade, 0, 1)
        return Image.fromarray(np.rint(pixels).astype(np.uint8))


CELEBA_SIZE = (178, 218)
CELEBA_CROP_BOX = CropBox(89 + 117j, 156)
"""The mean of `compute_face_box` over CelebA's aligned images, which all have `CELEBA_SIZE`."""


def make_affine_coefficients(factor: complex, shift: complex) -> list[float]:
    """Return Pillow's six coefficients for the map from p to `factor * p + shift`."""
    return [factor.real, -factor.imag, shift.real, factor.imag, factor.real, shift.imag]


def warp_affine(
    image: Image.Image, size: tuple[int, int], coefficients: list[float]
) -> Image.Image:
    """Resample `image` at the points that `coefficients` gives for each output pixel."""
    left, top = round(coefficients[2]), round(coefficients[5])
    # An integer translation, as for an aligned photo at the model's resolution, is a plain crop.
    if coefficients == make_affine_coefficients(1, complex(left, top)):
        return image.crop((left, top, left + size[0], top + size[1]))
    return image.transform(size, Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC)


def compute_face_box(landmarks: np.ndarray) -> CropBox:
    """Compute FFHQ's crop box (Karras et al. 2018, appendix C) from dlib's 68 landmarks."""
    left_eye, right_eye = landmarks[36:42].mean(), landmarks[42:48].mean()
    eye_center, eye_to_eye = (left_eye + right_eye) / 2, right_eye - left_eye
    eye_to_mouth = (landmarks[48] + landmarks[54]) / 2 - eye_center
    x_axis = eye_to_eye - 1j * eye_to_mouth
    side = x_axis / abs(x_axis) * max(4 * abs(eye_to_eye), 3.6 * abs(eye_to_mouth))
    return CropBox(complex(eye_center + 0.1 * eye_to_mouth), complex(side))


def estimate_yaw(landmarks: np.ndarray) -> float:
    """Estimate the yaw towards the image's right, from the nose's position between the cheeks.

    The result is 0 for a frontal face, and about 0.01 per degree.
    """
    left, right = landmarks[:3].mean(), landmarks[14:17].mean()
    return float(((landmarks[28:31].mean() - left) / (right - left)).real - 0.5)

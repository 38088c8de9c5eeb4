"""The compositor's thresholds. They were chosen by visual inspection of large portraits."""

import dataclasses

import jax

from flamejax.imaging.filters import blur, smoothstep


@dataclasses.dataclass(frozen=True)
class Threshold:
    """A soft threshold: 0 below `low` and 1 above `high`, after a Gaussian blur of `sigma`."""

    low: float
    high: float
    sigma: float = 0

    def __call__(self, x: jax.Array) -> jax.Array:
        return smoothstep(blur(x, self.sigma) if self.sigma else x, self.low, self.high)


@dataclasses.dataclass(frozen=True)
class CompositeConfig:
    """Lengths are in pixels of the parser's output, or without a region, of `grid_resolution`."""

    tone_range: tuple[float, float] = (-0.85, 0.55)
    """Black and white on the axis of atanh. Closer to -1 and 1, misalignment causes halos."""

    # Edits without a region.
    grid_resolution: int = 64
    grid_border: float = 5
    changed_pixel: Threshold = Threshold(0.03, 0.1, 1.5)
    shading_sigma: float = 5
    unexplained_change: Threshold = Threshold(0.06, 0.2, 1)
    """Of the change that is neither flow nor smooth shading."""

    # The region's mask.
    face_border: float = 9
    class_probability: Threshold = Threshold(0.3, 0.7)
    feather: Threshold = Threshold(0.02, 0.5, 2.5)
    head_outline: Threshold = Threshold(0.3, 0.9, 1.5)
    neck_fade: tuple[float, float] = (0.82, 1)
    """The rows over which an edit fades on the neck, as fractions of an aligned face's side."""
    protected_lips: Threshold = Threshold(0.1, 0.6, 1.5)
    segmentation_sigma: float = 0.7
    """Removes the checkerboard pattern from the parser's output."""

    # Optical flow.
    flow_pixel_weight: float = 1.5
    flow_class_weight: float = 3
    flow_sigma: float = 1.5
    flow_region_sigma: float = 4
    head_flow_sigma: float = 10
    face_interior: Threshold = Threshold(0.4, 1, 5)
    static_glasses: Threshold = Threshold(0.05, 0.25, 8)
    max_flow_fraction: float = 0.65
    """Of a pixel's distance to the mask's boundary."""

    # Tone offsets.
    agreed_class: Threshold = Threshold(0.6, 0.95, 1.5)
    large_new_area: Threshold = Threshold(0.3, 0.55)
    large_new_area_sigma: float = 4
    surroundings_penalty: float = 0.25
    class_tone_sigma: float = 2
    class_tone_regularizer: float = 0.02
    protected_tone_fraction: float = 0.7
    """Withheld from teeth. At 1, teeth in shadow look like gaps."""
    teeth: Threshold = Threshold(0.05, 0.5)

    # Generated pixels.
    new_class: Threshold = Threshold(0.45, 0.95, 2)
    visible_change: Threshold = Threshold(0.08, 0.25, 1.5)
    """A new class with a smaller change in the pixels is a segmentation error."""
    class_interior: Threshold = Threshold(0.3, 0.8, 1)
    near_uncovered_skin: Threshold = Threshold(0.01, 0.12, 4)
    near_new_bangs: Threshold = Threshold(0.02, 0.25, 7)
    mouth_area_change: Threshold = Threshold(0.45, 0.65)
    """As a fraction of the larger of the two areas."""
    closed_mouth_area: float = 15
    near_mouth: Threshold = Threshold(0.03, 0.4, 2)

    # Glasses.
    near_eyes: Threshold = Threshold(0.08, 0.3, 2)
    behind_lenses: Threshold = Threshold(0.1, 0.4, 3)
    transparent_lens_tone: Threshold = Threshold(-0.48, -0.36)
    """Of the mean tone offset under new glasses. Darker lenses hide the eyes."""
    glasses_area: Threshold = Threshold(50, 200)
    """A smaller area is a segmentation error."""
    near_new_glasses: Threshold = Threshold(0.02, 0.4, 2)

    # Removed glasses.
    inpainting_sigma: float = 6
    near_removed_glasses: Threshold = Threshold(0.01, 0.15, 3)
    clear_lens_brightness: Threshold = Threshold(0.4, 0.55)
    """As a fraction of the skin's brightness."""
    eye_center: tuple[float, float] = (0.48, 0.125)
    """From the top and from the vertical midline, as fractions of an aligned face's side."""
    eye_radii: tuple[float, float] = (0.035, 0.065)
    eye_ellipse: Threshold = Threshold(-1.4, -0.8)
    """Of the negated distance from `eye_center`, in `eye_radii`."""

    # Hair beyond the crop box.
    hair_box_scale: float = 1.5
    """The parser still segments hair in a box this much wider than its training images."""
    hair_border: float = 22
    hair_downsampling: int = 8
    hair_color_sigma: float = 2
    hair_probability: Threshold = Threshold(0.5, 0.9)
    connected_hair: Threshold = Threshold(0.05, 0.4)

    # Video.
    max_noise_amplitude: int = 4
    """In 8-bit levels. Larger high-frequency detail is image content."""


CONFIG = CompositeConfig()

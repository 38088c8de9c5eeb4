"""Represent an edit as fields that apply to a photo with more detail than the renderings."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.compositing.config import CONFIG
from flamejax.imaging.filters import blur, compute_absolute_difference, make_border_mask, resize
from flamejax.imaging.optical_flow import estimate_optical_flow, warp_image
from flamejax.networks.resample import resize_area


class CompositeFields(NamedTuple):
    """The result at p is `(1 - alpha) * add_tone(photo(p + flow), tone_offset) + foreground`."""

    flow: jax.Array
    """`(size, size, 2)`: down and right, as a fraction of the crop box's side."""
    alpha: jax.Array
    """`(size, size, 1)`: 0 where the photo's detail is preserved, 1 where it is replaced."""
    foreground: jax.Array
    """`(size, size, 3)`: generated pixels, premultiplied by `alpha`."""
    tone_offset: jax.Array
    """`(size, size, 3)`: added on the scale of `to_tone`."""


def to_tone(image: Any) -> Any:
    """Map pixel values in [-1, 1] to a scale that expands shadows and, less, highlights.

    Addition on this scale preserves texture that linear addition would clip.
    """
    black, white = CONFIG.tone_range
    return image.__array_namespace__().atanh(black + (white - black) * (image + 1) / 2)


def add_tone(image: np.ndarray, tone_offset: np.ndarray) -> np.ndarray:
    """Add `tone_offset` to pixel values in [-1, 1] on the scale of `to_tone`."""
    black, white = CONFIG.tone_range
    return 2 * (np.tanh(to_tone(image) + tone_offset) - black) / (white - black) - 1


@jax.jit
def estimate_fields(before: jax.Array, after: jax.Array, height: float = 1) -> CompositeFields:
    """Decompose the change between two renderings into optical flow and new content.

    The flow moves the photo's detail, so the previous outline leaves no ghost. All fields are zero
    where the renderings are equal, and at the border.

    Args:
        before: The unedited rendering, `(size, size, 3)`.
        after: The edited rendering.
        height: The fraction of the square between letterbox bars.
    """
    size, grid = len(before), CONFIG.grid_resolution
    before, after = jnp.clip(before, -1, 1), jnp.clip(after, -1, 1)
    source, edited = (resize_area(image[None], grid, grid)[0] for image in (before, after))
    changed = CONFIG.changed_pixel(compute_absolute_difference(source, edited))
    changed *= make_border_mask(grid, CONFIG.grid_border, height)
    flow = estimate_optical_flow(source, edited) * changed
    residual = edited - warp_image(source, flow)
    detail = compute_absolute_difference(residual, blur(residual, CONFIG.shading_sigma))
    alpha = changed * CONFIG.unexplained_change(detail)

    flow, changed, alpha = (resize(field, size) for field in (flow, changed, alpha))
    warped = warp_image(before, flow * size / grid)
    foreground = changed * (after - warped) + alpha * warped
    return CompositeFields(flow / grid, alpha, foreground, jnp.zeros_like(foreground))

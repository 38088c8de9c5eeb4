"""Latent-space operations on arrays, without file I/O: directions, styles and inversion."""

from flamejax.latent.directions import (
    Direction,
    Layers,
    agreement,
    apply_direction,
    choose_pairs,
    estimate_direction,
    hold_fixed,
    stack_directions,
)
from flamejax.latent.encoding import encode_for
from flamejax.latent.inversion import Distance, invert, tune
from flamejax.latent.losses import feature_distance, image_distance
from flamejax.latent.styles import (
    SamplingMethod,
    StyleManifold,
    fit_style_manifold,
    interpolate_styles,
    sample_styles,
)

__all__ = [
    "Direction",
    "Distance",
    "Layers",
    "SamplingMethod",
    "StyleManifold",
    "agreement",
    "apply_direction",
    "choose_pairs",
    "encode_for",
    "estimate_direction",
    "feature_distance",
    "fit_style_manifold",
    "hold_fixed",
    "image_distance",
    "interpolate_styles",
    "invert",
    "sample_styles",
    "stack_directions",
    "tune",
]

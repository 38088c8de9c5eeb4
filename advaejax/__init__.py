"""AD-VAE (Guo et al. 2017) in JAX: a VAE with one latent dimension for each face attribute.

Images are NHWC floats in [-1, 1], drawings have lines of -1 on +1, and models are pytrees.
"""

from advaejax.drawings import read_drawing
from advaejax.editing import edit_photo, edit_photos
from advaejax.evaluation import measure
from advaejax.files import load, save
from advaejax.lines import line_drawing
from advaejax.losses import loss
from advaejax.model import (
    VAE,
    Code,
    VAEConfig,
    classify,
    decode,
    encode,
    encode_drawing,
    sample,
    set_attributes,
)
from advaejax.sketching import draw_photos, read_style, sketch_photo, sketch_photos
from advaejax.training import VAERecipe, train_vae

__all__ = [
    "VAE",
    "Code",
    "VAEConfig",
    "VAERecipe",
    "classify",
    "decode",
    "draw_photos",
    "edit_photo",
    "edit_photos",
    "encode",
    "encode_drawing",
    "line_drawing",
    "load",
    "loss",
    "measure",
    "read_drawing",
    "read_style",
    "sample",
    "save",
    "set_attributes",
    "sketch_photo",
    "sketch_photos",
    "train_vae",
]

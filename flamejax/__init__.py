"""Few-shot StyleGAN2 editing (FLAME) in pure-functional JAX.

Images are NHWC floats in [-1, 1], latent codes are W+ `(..., layers, dim)`, and models are pytrees.
"""

from flamejax.alignment.align import align_photo, find_frames
from flamejax.alignment.crop_box import CropBox
from flamejax.compositing.photos import put_back
from flamejax.compositing.regions import parts_of, region_of
from flamejax.editing.photos import edit_photo
from flamejax.editing.video import edit_clip, edit_frames
from flamejax.errors import InputError
from flamejax.files.latents import load_codes, load_direction, save_direction
from flamejax.files.models import load, save
from flamejax.files.networks import load_parser
from flamejax.fitting.fit import Fit
from flamejax.fitting.photos import fit_photo
from flamejax.fitting.storage import load_fit, save_fit
from flamejax.imaging.grid import make_image_grid
from flamejax.imaging.photos import Photo, read_photo, to_array, to_image
from flamejax.latent.directions import (
    Direction,
    agreement,
    apply_direction,
    choose_pairs,
    estimate_direction,
    hold_fixed,
    stack_directions,
)
from flamejax.latent.encoding import encode_for
from flamejax.latent.inversion import invert, tune
from flamejax.latent.styles import (
    StyleManifold,
    fit_style_manifold,
    interpolate_styles,
    sample_styles,
)
from flamejax.learning.directions import learn_direction, learn_from_text
from flamejax.learning.pairs.reference import ReferenceImage, read_example
from flamejax.model import Model
from flamejax.networks.discriminator import Discriminator, discriminate
from flamejax.networks.encoder import Encoder, encode
from flamejax.networks.generator import (
    Generator,
    feature_maps,
    map_latents,
    prepare,
    synthesize,
    to_stylespace,
)
from flamejax.networks.parser import PARTS, Parser, parse

__version__ = "0.6.0"

__all__ = [
    "PARTS",
    "CropBox",
    "Direction",
    "Discriminator",
    "Encoder",
    "Fit",
    "Generator",
    "InputError",
    "Model",
    "Parser",
    "Photo",
    "ReferenceImage",
    "StyleManifold",
    "agreement",
    "align_photo",
    "apply_direction",
    "choose_pairs",
    "discriminate",
    "edit_clip",
    "edit_frames",
    "edit_photo",
    "encode",
    "encode_for",
    "estimate_direction",
    "feature_maps",
    "find_frames",
    "fit_photo",
    "fit_style_manifold",
    "hold_fixed",
    "interpolate_styles",
    "invert",
    "learn_direction",
    "learn_from_text",
    "load",
    "load_codes",
    "load_direction",
    "load_fit",
    "load_parser",
    "make_image_grid",
    "map_latents",
    "parse",
    "parts_of",
    "prepare",
    "put_back",
    "read_example",
    "read_photo",
    "region_of",
    "sample_styles",
    "save",
    "save_direction",
    "save_fit",
    "stack_directions",
    "synthesize",
    "to_array",
    "to_image",
    "to_stylespace",
    "tune",
]

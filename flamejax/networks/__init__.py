"""Networks as pure functions of arrays. They depend only on JAX and Flax, and do no file I/O."""

from flamejax.networks.checks import (
    broadcast_batch_shapes,
    require_count,
    require_images,
    require_shape,
)
from flamejax.networks.discriminator import (
    Discriminator,
    DiscriminatorConfig,
    discriminate,
    init_discriminator,
)
from flamejax.networks.encoder import Encoder, encode, init_encoder
from flamejax.networks.generator import (
    Generator,
    GeneratorConfig,
    PreparedGenerator,
    feature_maps,
    init_generator,
    map_latents,
    prepare,
    synthesize,
    to_stylespace,
)
from flamejax.networks.layers import Conv, Params, apply_module
from flamejax.networks.parser import Parser, ParserConfig, parse
from flamejax.networks.pyramid import PyramidConfig
from flamejax.networks.resample import (
    depth_to_space,
    get_shifted_views,
    resize_area,
    space_to_depth,
)
from flamejax.networks.resnet import ResNetConfig
from flamejax.networks.sharding import broadcast_batch_axes, map_batch_axes, on_any_mesh
from flamejax.networks.summary import summarize_network
from flamejax.networks.synthesis import StyleSpaceCode

__all__ = [
    "Conv",
    "Discriminator",
    "DiscriminatorConfig",
    "Encoder",
    "Generator",
    "GeneratorConfig",
    "Params",
    "Parser",
    "ParserConfig",
    "PreparedGenerator",
    "PyramidConfig",
    "ResNetConfig",
    "StyleSpaceCode",
    "apply_module",
    "broadcast_batch_axes",
    "broadcast_batch_shapes",
    "depth_to_space",
    "discriminate",
    "encode",
    "feature_maps",
    "get_shifted_views",
    "init_discriminator",
    "init_encoder",
    "init_generator",
    "map_batch_axes",
    "map_latents",
    "on_any_mesh",
    "parse",
    "prepare",
    "require_count",
    "require_images",
    "require_shape",
    "resize_area",
    "space_to_depth",
    "summarize_network",
    "synthesize",
    "to_stylespace",
]

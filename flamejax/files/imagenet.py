"""ImageNet ResNet-18 from the Hugging Face Hub, as the backbone of a masked encoder."""

import re
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from flamejax.files.arrays import flatten_tree, restore_tree
from flamejax.files.hub import HubFile, download_hub_file
from flamejax.networks.encoder import Encoder, init_encoder
from flamejax.networks.resnet import IMAGENET_MEAN, IMAGENET_STD, ResNetConfig

_WEIGHTS_FILE = HubFile(
    "timm/resnet18.tv_in1k", "model.safetensors", "bbd144b3e5565108aad885f145491d11bc6ce807"
)
_STAGE_COUNT = 3  # The fourth stage has three quarters of the weights.
_BATCH_NORM_EPSILON = 1e-5
_LAYER_NAMES = {"stem": "conv1", "stem_norm": "bn1", "norm1": "bn1", "norm2": "bn2"} | {
    "skip": "downsample.0",
    "skip_norm": "downsample.1",
}


def load_imagenet_resnet(resolution: int) -> Encoder:
    """Load the first three stages for images of `resolution`. The first use downloads 47 MB."""
    path = download_hub_file(_WEIGHTS_FILE)
    return port_imagenet_resnet(safetensors.numpy.load_file(path), resolution, path)


def port_imagenet_resnet(
    tensors: Mapping[str, np.ndarray], resolution: int, source: Path
) -> Encoder:
    """Convert torchvision's layout. The result has a head of zeros, with one output."""
    stages = [f"layer{stage + 1}" for stage in range(_STAGE_COUNT)]
    widths = tuple(len(tensors[f"{stage}.0.conv1.weight"]) for stage in stages)
    depths = tuple(
        sum(f"{stage}.{i}.conv1.weight" in tensors for i in range(9)) for stage in stages
    )
    config = ResNetConfig((1, 1), widths, depths, resolution)
    target = jax.eval_shape(lambda: init_encoder(jax.random.key(0), config))
    arrays = {
        name: np.zeros(leaf.shape) if name.startswith("head.") else _convert_array(tensors, name)
        for name, leaf in flatten_tree(target.params).items()
    }
    # The encoder reads pixels in [-1, 1] and a mask of ones, which carries the constant term.
    kernel, (mean, std) = arrays["stem.kernel"], np.array([IMAGENET_MEAN, IMAGENET_STD])[..., None]
    constant = np.sum(kernel * ((0.5 - mean) / std)[None, None], 2, keepdims=True)
    arrays["stem.kernel"] = np.concatenate([kernel * (0.5 / std)[None, None], constant], 2)
    return target.replace(params=restore_tree(arrays, target.params, source))


def _convert_array(tensors: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """Return the encoder's array `name`. Batch normalization is folded into a scale and a bias."""
    *block, layer, kind = name.split(".")
    block = [re.sub(r"block(\d)_", lambda match: f"layer{int(match[1]) + 1}.", x) for x in block]
    prefix = ".".join([*block, _LAYER_NAMES.get(layer, layer)])
    if kind == "kernel":
        return tensors[f"{prefix}.weight"].transpose(2, 3, 1, 0)
    std = np.sqrt(tensors[f"{prefix}.running_var"] + _BATCH_NORM_EPSILON)
    scale = tensors[f"{prefix}.weight"] / std
    if kind == "scale":
        return scale
    return tensors[f"{prefix}.bias"] - scale * tensors[f"{prefix}.running_mean"]

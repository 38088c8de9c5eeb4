"""Install VGG16 with the LPIPS weights."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from flamejax.files.external.pickles import read_pickle
from flamejax.files.hub import HubFile
from flamejax.files.networks import VGG_FORMAT, get_vgg_directory
from flamejax.networks.vgg import VGG, make_vgg_shapes
from ports.downloads import RemoteFile, download_file
from ports.tensors import convert_tensors, map_conv_kernel, map_tensor

BACKBONE_FILE = RemoteFile(
    HubFile("timm/vgg16.tv_in1k", "model.safetensors", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"),
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
HEADS_FILE = RemoteFile(
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/master/lpips/weights/v0.1/vgg.pth",
    "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
)
_CONV_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


def install_lpips() -> Path:
    """Download and convert the VGG16 and LPIPS weights, unless they are installed.

    Returns:
        The directory that they are installed in.

    Raises:
        InputError: If a download fails or has the wrong SHA-256 digest.
    """
    if not get_vgg_directory().exists():
        files = (
            download_file(remote, "Try again later.") for remote in (BACKBONE_FILE, HEADS_FILE)
        )
        VGG_FORMAT.save(get_vgg_directory(), port_vgg(*files))
    return get_vgg_directory()


def port_vgg(backbone_path: Path, heads_path: Path) -> VGG:
    """Convert timm's `vgg16.tv_in1k` and the `vgg.pth` of the `lpips` package."""
    tensors = load_file(backbone_path) | read_pickle(heads_path)
    names = [f"lin{stage}.model.1.weight" for stage in range(5)]
    table = {f"heads.{stage}": map_tensor(name, np.ravel) for stage, name in enumerate(names)}
    for target_index, source_index in enumerate(_CONV_INDICES):
        table[f"kernels.{target_index}"] = map_conv_kernel(f"features.{source_index}.weight")
        table[f"biases.{target_index}"] = map_tensor(f"features.{source_index}.bias")
    abstract_tree = make_vgg_shapes(tuple(tensors[name].size for name in names))
    return convert_tensors(tensors, table, abstract_tree, ignore_pattern=r"(pre_logits|head)\..*")

"""The official models: their download locations and installation."""

import logging
from pathlib import Path
from typing import NamedTuple

from flamejax.attributes import get_attribute
from flamejax.compositing.regions import region_of
from flamejax.errors import InputError, match_name
from flamejax.files.atomic import require_empty_directory
from flamejax.files.checkpoints import get_model_directory
from flamejax.files.hub import HubFile
from flamejax.files.images import write_image
from flamejax.files.latents import load_direction
from flamejax.files.models import load, save_model
from flamejax.model import Domain, Model
from flamejax.typechecks import check_types
from ports.check import check_model
from ports.checkpoints import port
from ports.downloads import RemoteFile, download_file, get_download_directory

_log = logging.getLogger(__name__)


class OfficialModel(NamedTuple):
    files: tuple[RemoteFile, ...]
    """The generator's checkpoint, then the encoder's if it is a separate file."""
    domain: Domain
    offsets: RemoteFile | None = None


def _make_composition_files(name: str) -> tuple[RemoteFile, RemoteFile]:
    """Return the FLAME paper's files. Their host has no HTTPS, and publishes no digests."""
    base_url = "http://latent-composition.csail.mit.edu/pretrained_models"
    return (
        RemoteFile(f"{base_url}/sgans_stylegan2-{name}-config-f.pt"),
        RemoteFile(f"{base_url}/sgan_encoders_{name}_RGBM_model_final.pth"),
    )


# The digest is that of the authors' file on Google Drive, which has a download quota. The Hub's
# copy is a third party's, and is used only if it has the same digest.
_E4E_FILE = RemoteFile(
    HubFile(
        "AIRI-Institute/HairFastGAN", "pretrained_models/encoder4editing/e4e_ffhq_encode.pt", "main"
    ),
    "2ace1d9a8c05c10a399bcd500b8dda118f759ff1aac89dbdab7435f2136a0999",
    fallbacks=(
        "https://drive.usercontent.google.com/download"
        "?id=1cUv_reLE6k3604or78EranS7XzuVMWeO&export=download&confirm=t",
    ),
)
_METFACES_FILE = RemoteFile(
    "https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained/metfaces.pkl"
)
_OFFSETS_FILE = RemoteFile(
    "https://raw.githubusercontent.com/rishubhpar/PreciseControl"
    "/4d249e25abc1fcc5e943df32f480243cab244758/all_delta_w_dict.json",
    "727825c3e3f712b95149a549d083bffdb0f1e7659e37a9a1091b23d05a718050",
)
_OFFSET_KEYS = {
    **{name: name for name in ("bald", "beard", "eyeglasses", "pose", "smile")},
    "age": "age70",
    "bangs": "bang",
    "closed_eyes": "eyesclose",
    "hat": "hats",
    "lighting": "lights",
}
_NEGATED_OFFSETS = ("bald",)  # As published it adds hair: its cosine with "bang" is 0.79.

MODELS = {
    "ffhq": OfficialModel(_make_composition_files("ffhq"), "faces", _OFFSETS_FILE),
    "ffhq-e4e": OfficialModel((_E4E_FILE,), "faces", _OFFSETS_FILE),
    "car": OfficialModel(_make_composition_files("car"), "cars"),
    "church": OfficialModel(_make_composition_files("church"), "other"),
    "horse": OfficialModel(_make_composition_files("horse"), "other"),
    "metfaces": OfficialModel((_METFACES_FILE,), "faces"),
}


@check_types
def install(name: str, folder: str | Path | None = None, *, check: bool = True) -> Model:
    """Download and convert an official model, unless it is already installed.

    Args:
        name: "ffhq", "ffhq-e4e", "car", "church", "horse" or "metfaces".
        folder: A new output directory. By default, the one where `flamejax.load(name)` finds it.
        check: Install it only if `check_model` passes, and save the image grid as check.png.

    Returns:
        The installed model.

    Raises:
        InputError: If `name` is unknown, `folder` is not empty, or the download, the conversion or
            the check fails.
    """
    name = match_name(name, MODELS, "official model")
    if folder is None and (get_model_directory() / name / "config.json").exists():
        return load(get_model_directory() / name)
    directory = Path(folder or get_model_directory() / name)
    require_empty_directory(directory)
    model = _download_model(MODELS[name])
    if not check:
        save_model(directory, model)
        return model
    _log.info("Checking %s on a few seeds. At 1024 px, that takes a minute or two on a CPU.", name)
    grid, faults = check_model(model)
    if faults:
        write_image(path := get_download_directory() / f"{name}-check.png", grid)
        raise InputError(
            f"{name} was not installed, because {', and '.join(faults)}. Inspect {path}, and "
            "please report it. If the images are correct, install it with `check=False`."
        )
    save_model(directory, model, write_extra_files=lambda x: write_image(x / "check.png", grid))
    _log.info("The check passed. Its image grid is %s.", directory / "check.png")
    return model


def _download_model(official: OfficialModel) -> Model:
    _log.warning("The generator derives from NVIDIA's StyleGAN2, for non-commercial use only.")
    noun = "files" if official.files[1:] else "file"
    advice = (
        f"Try again, or get the {noun} elsewhere and port your own copy, "
        f'with `domain="{official.domain}"`.'
    )
    paths = [download_file(remote, advice) for remote in official.files]
    try:
        model = port(paths[0], paths[1] if paths[1:] else None, official.domain)
    except InputError as error:
        for remote, path in zip(official.files, paths, strict=True):
            if remote.sha256 is None:  # It is unverified, so it must not stay cached.
                path.unlink()
        raise InputError(f"{error} {advice}") from None
    if official.offsets is None:
        return model
    _log.info("Its directions are from PreciseControl, by Rishubh Parihar et al. (MIT license).")
    offsets_path = download_file(official.offsets, "Try again: the model's checkpoints are cached.")
    directions = {}
    for name, key in _OFFSET_KEYS.items():
        direction = load_direction(offsets_path, model.generator, key, any_model=True)
        direction = -direction if name in _NEGATED_OFFSETS else direction
        spec = get_attribute(name)
        region = region_of((*(spec.region or ()), *spec.official_extra_region))
        directions[name] = direction.replace(region=region)
    return model.replace(directions=directions)

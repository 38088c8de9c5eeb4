"""Identify the networks in a checkpoint by their tensor names, and convert them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.files.external.containers import read_contents
from flamejax.latent.spaces import sample_w
from flamejax.model import Domain, Model, hash_mapping_network
from flamejax.networks.discriminator import Discriminator
from flamejax.networks.encoder import Encoder
from flamejax.networks.generator import Generator
from flamejax.typechecks import check_types
from ports import discriminators, generators
from ports.encoders import from_composition, from_pyramid
from ports.search import Checkpoint, choose_network, flatten_checkpoint

_log = logging.getLogger(__name__)

# Each layout is identified by a tensor name that is unique to it.
_GENERATOR_LAYOUTS = {
    "input.input": generators.from_rosinality,
    "synthesis.b4.const": generators.from_nvidia,
    "synthesis.4x4/Const/const": generators.from_tensorflow,
    "constant_input.weight": generators.from_basicsr,
    "synthesis.early_layer.const": generators.from_genforce,
}
_DISCRIMINATOR_LAYOUTS = {
    "final_linear.1.weight": discriminators.from_rosinality,
    "b4.fc.weight": discriminators.from_nvidia,
    "4x4/Dense0/weight": discriminators.from_tensorflow,
}
_ENCODER_TENSORS = ("layer5.conv5.weight", "styles.0.linear.weight")
_UNSUPPORTED_LAYOUTS = {
    "synthesis.input.freqs": "StyleGAN3",
    "ToRGB_lod0/weight": "StyleGAN1 or ProGAN",
    "4x4.const": "StyleGAN1",
    "progression.0.conv1.input": "StyleGAN1",
    "synthesis.layer0.const": "StyleGAN1",
    "style_conv1.bias": 'GFPGAN "clean" (bilinear)',
}
_PYRAMID_OPTIONS = ("encoder_type", "dataset_type", "start_from_latent_avg", "n_iters_per_batch")


@check_types
def port(
    generator: str | Path,
    encoder: str | Path | None = None,
    domain: Domain | None = None,
    *,
    key: str | None = None,
    any_model: bool = False,
) -> Model:
    """Convert a generator checkpoint, with its discriminator and encoder if it contains them.

    Args:
        generator: A checkpoint. A pSp, e4e or ReStyle file also contains an encoder.
        encoder: The checkpoint of an encoder for that generator.
        domain: Selects how photos are aligned and cropped. Without it, they must be pre-aligned.
        key: Convert the generator that is stored under this key, and no encoder from its file.
        any_model: Accept an encoder that was trained for another generator, such as its parent.

    Returns:
        The model, without directions. An unsupported discriminator is skipped with a warning.

    Raises:
        InputError: If a file is corrupt, has no supported network, has several generators that
            `key` does not select between, or contains an encoder for another generator.
        OSError: If a file cannot be opened.
    """
    with _open_checkpoint(generator) as checkpoint:
        network = _extract_generator(checkpoint, key)
        model = Model(network, domain=domain, discriminator=_extract_discriminator(checkpoint))
        if encoder is None and key is None and _has_encoder(checkpoint):
            model = model.replace(encoder=_extract_encoder(checkpoint, network))
    if encoder is not None:
        with _open_checkpoint(encoder) as checkpoint:
            model = model.replace(encoder=_extract_encoder(checkpoint, network))
            if not (any_model or _is_trained_for(checkpoint, network)):
                raise InputError(
                    f"contains an encoder for another generator than {generator}. Use the "
                    "matching one, or pass `any_model=True` if this one was fine-tuned from it."
                )
    return jax.device_put(model)


def convert_generator(contents: Any) -> Generator:
    """Convert the generator in a checkpoint's `contents`, preferring the EMA weights."""
    return _extract_generator(flatten_checkpoint(contents))


def convert_encoder(contents: Any, generator: Generator) -> Encoder:
    """Convert the encoder in `contents`, whose latent codes must have `generator`'s shape."""
    return _extract_encoder(flatten_checkpoint(contents), generator)


def convert_discriminator(contents: Any) -> Discriminator | None:
    """Convert the discriminator in `contents`, or return `None` if there is no supported one."""
    return _extract_discriminator(flatten_checkpoint(contents))


def _find_networks(checkpoint: Checkpoint, layouts: Mapping[str, Callable]) -> dict[str, Callable]:
    """Map the prefix of each network in one of `layouts` to its conversion function."""
    return {
        prefix: convert
        for tensor_name, convert in layouts.items()
        for prefix in checkpoint.find_prefixes(tensor_name)
    }


def _extract_generator(checkpoint: Checkpoint, key: str | None = None) -> Generator:
    for tensor_name, architecture in _UNSUPPORTED_LAYOUTS.items():
        if checkpoint.find_prefixes(tensor_name):
            raise InputError(f"contains a {architecture} generator. Only StyleGAN2 is supported.")
    if not (converters := _find_networks(checkpoint, _GENERATOR_LAYOUTS)):
        if _has_encoder(checkpoint):
            raise InputError("contains only an encoder. Pass the generator's file before it.")
        if _find_networks(checkpoint, _DISCRIMINATOR_LAYOUTS):
            raise InputError("contains only a discriminator. Pass the generator's file.")
        raise InputError(
            "contains no StyleGAN2 generator in rosinality's, NVIDIA's, BasicSR's or GenForce's "
            "layouts."
        )
    prefix = choose_network(checkpoint, list(converters), "generator", key)
    tensors, options = checkpoint.select(prefix)
    if (mean := checkpoint.find_nearest("latent_avg", prefix)) is not None:
        tensors = {**tensors, "latent_avg": mean}
    return converters[prefix](tensors, options)


def _extract_discriminator(checkpoint: Checkpoint) -> Discriminator | None:
    """Return `None` with a warning if conversion fails, because only fine-tuning needs it."""
    if not (converters := _find_networks(checkpoint, _DISCRIMINATOR_LAYOUTS)):
        return None
    try:
        with _convert_errors():
            prefix = choose_network(checkpoint, list(converters), "discriminator")
            return converters[prefix](*checkpoint.select(prefix))
    except InputError as error:
        _log.warning("Skipping the discriminator, so fine-tuning will create one: it %s", error)
        return None


def _has_encoder(checkpoint: Checkpoint) -> bool:
    return any(map(checkpoint.find_prefixes, (*_ENCODER_TENSORS, "encoder.input_layer.0.weight")))


def _extract_encoder(checkpoint: Checkpoint, generator: Generator) -> Encoder:
    resnet_prefixes, pyramid_prefixes = map(checkpoint.find_prefixes, _ENCODER_TENSORS)
    if resnet_prefixes:
        tensors = checkpoint.select(choose_network(checkpoint, resnet_prefixes, "encoder")).tensors
        return from_composition(tensors, generator.config.code_shape)
    if not (prefixes := pyramid_prefixes or checkpoint.find_prefixes("input_layer.0.weight")):
        raise InputError("contains no encoder in Chai's, pSp's, e4e's or ReStyle's layouts.")
    prefix = choose_network(checkpoint, prefixes, "encoder")
    options = {name: checkpoint.find_nearest(f"opts.{name}", prefix) for name in _PYRAMID_OPTIONS}
    mean = checkpoint.find_nearest("latent_avg", prefix)
    encoder = from_pyramid(checkpoint.select(prefix).tensors, options, mean, generator)
    if prefix.endswith(".encoder."):  # A derived method, such as HFGI, adds networks beside it.
        siblings = checkpoint.select(prefix.removesuffix("encoder.")).tensors
        networks = {name.partition(".")[0] for name in siblings}
        if skipped := ", ".join(sorted(networks - {"encoder", "decoder", "latent_avg"})):
            _log.warning("Skipping %s: only the encoder and the generator are converted.", skipped)
    return encoder


def _is_trained_for(checkpoint: Checkpoint, generator: Generator) -> bool:
    """Compare the checkpoint's generator or else its mean latent code. Chai's has neither."""
    if _find_networks(checkpoint, _GENERATOR_LAYOUTS):
        stored_generator = _extract_generator(checkpoint)
        return hash_mapping_network(stored_generator) == hash_mapping_network(generator)
    means = [checkpoint.tensors[f"{p}latent_avg"] for p in checkpoint.find_prefixes("latent_avg")]
    if not means:
        return True
    w = sample_w(generator)
    centers = np.stack([w.mean(0), generator.w_mean])
    distance = np.linalg.norm(centers - means[0].ravel()[: w.shape[1]], axis=1).min()
    return bool(distance < 0.2 * np.linalg.norm(w.std(0)))  # Sampling error is about 0.03.


@contextmanager
def _open_checkpoint(path: str | Path) -> Iterator[Checkpoint]:
    """Yield the flattened checkpoint at `path`, and prefix `InputError` messages with `path`."""
    contents = read_contents(Path(path))
    try:
        with _convert_errors():
            yield flatten_checkpoint(contents)
    except InputError as error:
        raise InputError(f"{path} {error}") from error.__cause__


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Convert the exceptions that malformed checkpoint contents cause to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"is not a supported network: it lacks {error}.") from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"is not a supported network ({error}).") from error

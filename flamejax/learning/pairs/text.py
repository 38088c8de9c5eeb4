"""Make pairs from a phrase, by optimizing generated images for their SigLIP similarity to it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from flamejax.attributes import ATTRIBUTES, SKIN
from flamejax.compositing.regions import region_of
from flamejax.errors import InputError
from flamejax.files.networks import load_parser
from flamejax.files.siglip import load_siglip, tokenize
from flamejax.imaging.photos import to_image
from flamejax.latent.directions import Layers, make_layer_mask
from flamejax.latent.spaces import sample_w
from flamejax.learning.pairs.generated import sample_latents
from flamejax.learning.pairs.images import PAIR_RESOLUTION, Pair, resize_to_array
from flamejax.model import Model
from flamejax.networks.generator import Generator, synthesize
from flamejax.networks.parser import Parser, parse
from flamejax.networks.resample import resize_area
from flamejax.networks.siglip import SigLIP, embed_images, embed_texts
from flamejax.typechecks import check_types

_PROMPT_TEMPLATES = ("a photo of {}", "{}", "a close-up portrait of {}")
_IMAGE_COUNT, _BATCH_SIZE, _STEPS = 12, 3, 24
_TRUNCATION = 0.5
_COMPONENT_COUNT = 128
_PIXEL_PENALTY, _OUTSIDE_REGION_PENALTY, _LATENT_PENALTY = 0.1, 0.3, 0.01
_MIN_COSINE = 0.045  # Two meaningless phrases stayed below 0.03, and weak edits exceeded 0.07.
_MAX_ZOOM = 1.7
_OPTIMIZER = optax.adam(0.08, b1=0.7, b2=0.95)  # In standard deviations of each component.
_DEFAULT_REGION = (*SKIN, "nose", "eyes", "brows", "glasses", "mouth", "lips")


class _TextObjective(NamedTuple):
    generator: Generator
    siglip: SigLIP
    text_direction: jax.Array
    """The unit vector from the neutral prompt's embedding to the phrase's."""
    basis: jax.Array
    """The principal components of W, each scaled to one standard deviation."""
    layer_mask: jax.Array


class _Batch(NamedTuple):
    w: np.ndarray
    images: np.ndarray
    mask: np.ndarray
    """Where the images may change."""


@check_types
def text_pairs(
    model: Model,
    text: str,
    neutral: str | None = None,
    *,
    layers: Layers = None,
    seed: int = 0,
    progress: Callable[[range], Iterable[int]] = iter,
    parser: Parser | None = None,
) -> Iterator[Pair]:
    """Make generated images with and without what a phrase describes.

    Args:
        model: The model.
        text: What the positive images should show.
        neutral: The prompt for the negative images. By default "a person", or "a photo".
        layers: The layers that may change. By default, all.
        seed: Selects the images.
        progress: Wraps the range of optimization steps, as `tqdm` does.
        parser: Segments the classes that `text` names. By default, the bundled one.

    Yields:
        Twelve pairs of images `(256, 256, 3)`.

    Raises:
        InputError: If the extra [text] is missing, or the images do not approach `text`.
    """
    objective = _make_objective(model, text, neutral, layers)
    rng = np.random.default_rng(seed)
    w = sample_latents(model.generator, rng, _IMAGE_COUNT, _TRUNCATION)
    region = find_text_region(text) if model.domain == "faces" else None
    chunks = np.split(w, _IMAGE_COUNT // _BATCH_SIZE)
    batches = [_make_batch(model.generator, chunk, region, parser) for chunk in chunks]
    coefficients = jnp.zeros((len(objective.layer_mask), len(objective.basis)))
    state = _OPTIMIZER.init(coefficients)
    for step in progress(range(_STEPS)):
        batch, uniforms = batches[step % len(batches)], rng.random((_BATCH_SIZE, 4), np.float32)
        coefficients, state = _update(objective, coefficients, state, batch, uniforms)
        coefficients.block_until_ready()

    changes = (_compute_change(objective, coefficients, batch) for batch in batches)
    edited = [np.asarray(x.images + x.mask * dx) for x, dx in zip(batches, changes, strict=True)]
    after, before = (embed_images(objective.siglip, x) for x in (edited[0], batches[0].images))
    cosine = min(np.mean(x @ objective.text_direction) for x in (after, after - before))
    if not cosine >= _MIN_COSINE:
        raise InputError(
            f"Optimization for `text` {text!r} reached a SigLIP cosine similarity of {cosine:.3f}; "
            f"the minimum is {_MIN_COSINE}. Describe a visible attribute, or set `neutral` to a "
            "prompt for the unedited images."
        )
    originals = np.concatenate([batch.images for batch in batches])
    for positive, negative in zip(np.concatenate(edited), originals, strict=True):
        yield resize_to_array(to_image(positive)), resize_to_array(to_image(negative))


def find_text_region(text: str) -> np.ndarray:
    """Return the classes that `text` names, or by default the face without its hair.

    Without a region, SigLIP satisfies "green hair" by recoloring the eyes.
    """
    classes = [
        name
        for spec in ATTRIBUTES.values()
        if spec.keywords and re.search(rf"\b({spec.keywords})\b", text.casefold())
        for name in spec.region or ()
    ]
    return region_of(classes or _DEFAULT_REGION)


def _make_objective(model: Model, text: str, neutral: str | None, layers: Layers) -> _TextObjective:
    generator = model.generator
    if generator.config.channels != 3:
        raise InputError("`text` needs a generator that renders RGB images.")
    if neutral is None:
        neutral = "a person" if model.domain == "faces" else "a photo"
    layer_mask = make_layer_mask(layers, generator.config.code_shape[0])
    tokenize([text, neutral])  # Validates each phrase alone.
    phrases = f"{neutral} with {text}", neutral
    tokens = tokenize([template.format(x) for x in phrases for template in _PROMPT_TEMPLATES])
    siglip = jax.device_put(load_siglip())
    embeddings = np.asarray(embed_texts(siglip, tokens)).reshape(2, len(_PROMPT_TEMPLATES), -1)
    difference = np.subtract(*embeddings.mean(1))
    w = sample_w(generator)
    _, stds, components = np.linalg.svd((w - w.mean(0)[None]) / np.sqrt(len(w)), False)
    basis = jnp.asarray((stds[:, None] * components)[:_COMPONENT_COUNT])
    text_direction = difference / (np.linalg.norm(difference) + 1e-6)
    return _TextObjective(generator, siglip, text_direction, basis, layer_mask)


def _make_batch(
    generator: Generator, w: np.ndarray, region: np.ndarray | None, parser: Parser | None
) -> _Batch:
    images = np.asarray(_render(generator, w))
    if region is None:
        return _Batch(w, images, np.ones_like(images[..., :1]))
    masks = parse(parser or load_parser(), images) @ region[:, None]
    return _Batch(w, images, np.asarray(resize_area(masks, *images.shape[1:3])))


@jax.jit
def _render(generator: Generator, w: jax.Array) -> jax.Array:
    resolution = min(generator.config.size, PAIR_RESOLUTION)
    return resize_area(synthesize(generator, w), resolution, resolution)


@jax.jit
def _compute_change(objective: _TextObjective, coefficients: jax.Array, batch: _Batch) -> jax.Array:
    offset = objective.layer_mask * (coefficients @ objective.basis)
    return _render(objective.generator, batch.w + offset[None]) - batch.images


@jax.jit
def _update(
    objective: _TextObjective,
    coefficients: jax.Array,
    state: optax.OptState,
    batch: _Batch,
    uniforms: jax.Array,
) -> tuple[jax.Array, optax.OptState]:
    """Take one optimizer step on the offset that all images share."""

    def compute_loss(coefficients: jax.Array) -> jax.Array:
        change = _compute_change(objective, coefficients, batch)
        edited, resolution = batch.images + batch.mask * change, objective.siglip.config.size
        crops = jax.vmap(_crop_and_flip, (0, 0, None))(edited, uniforms, resolution)
        similarity = jnp.mean(embed_images(objective.siglip, crops) @ objective.text_direction)
        weights = _PIXEL_PENALTY + _OUTSIDE_REGION_PENALTY * (1 - batch.mask)
        penalty = jnp.mean(weights * change**2) + _LATENT_PENALTY * jnp.mean(coefficients**2)
        return penalty - similarity

    updates, state = _OPTIMIZER.update(jax.grad(compute_loss)(coefficients), state)
    return coefficients + updates, state


def _crop_and_flip(image: jax.Array, uniforms: jax.Array, resolution: int) -> jax.Array:
    """Augment by four uniform samples. Adversarial patterns do not survive the augmentation."""
    zoom = 1 + (_MAX_ZOOM - 1) * uniforms[0]
    scale = jnp.full(2, zoom * resolution / len(image))
    translation = (1 - zoom) * resolution * (0.25 + uniforms[1:3] / 2)
    image = jnp.where(uniforms[3] < 0.5, image, image[:, ::-1])
    shape = resolution, resolution, 3
    return jax.image.scale_and_translate(image, shape, (0, 1), scale, translation, "cubic")

"""Train an encoder for a frozen generator, with penalties that keep its latent codes editable."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from flamejax.errors import InputError, require_between
from flamejax.files.gcs import as_path
from flamejax.files.imagenet import load_imagenet_resnet
from flamejax.files.migrations import is_v1_checkpoint
from flamejax.files.models import load, save
from flamejax.latent.encoding import require_rgb
from flamejax.latent.inversion import compute_latent_std
from flamejax.latent.losses import compare_feature_maps, feature_distance, image_distance
from flamejax.model import Model, hash_mapping_network
from flamejax.networks.discriminator import Discriminator
from flamejax.networks.encoder import Encoder, encode, get_iteration_count, init_encoder
from flamejax.networks.generator import Generator, map_latents, synthesize
from flamejax.networks.resample import resize_area
from flamejax.networks.resnet import ResNetConfig, SpatialResNetConfig, extract_resnet_features
from flamejax.training.batches import Data, hash_arrays, make_image_batches
from flamejax.training.loop import train
from flamejax.training.runs import list_checkpoints
from flamejax.training.tasks import SHORT_HALF_LIFE, Metrics, Run, StepContext, Task, adam
from flamejax.training.transfer import transfer_encoder
from flamejax.typechecks import check_types

_MASKED_FRACTION = 0.2  # The fraction of images in which a rectangle is masked.
_MAX_BLUR_SIGMA = 0.015  # As a fraction of the side.


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderRecipe:
    """Encoder training options."""

    new: bool = False
    """Initialize a new encoder even if the model has one."""
    imagenet: bool = False
    """Initialize a new encoder from ResNet-18's ImageNet weights, a 47 MB download. It needs far
    fewer steps, at a learning rate near 0.0003."""
    widths: tuple[int, ...] = (32, 64, 128, 256)
    """A new encoder's channels at each stage. The official one has 64 128 256 512."""
    depths: tuple[int, ...] = (2, 2, 2, 2)
    """A new encoder's blocks at each stage. The official one has 3 4 6 3."""
    size: int | None = None
    """A new encoder's input resolution. By default twice the generator's, up to 256."""
    learning_rate: float = 0.002
    pull: float = 0.005
    """The weight of the penalty on the distance from the mean latent code. Higher values improve
    editability and increase the reconstruction error."""
    offsets: float = 0.5
    """The weight of the penalty on the variance between a latent code's layers, which keeps it near
    W."""
    features: float = 1.0
    """The weight of the feature loss, which uses the model's discriminator if it has one."""
    samples: float = 1.0
    """The weight of the latent loss: the error in the known latent codes of generated images."""
    perceptual: float = 0.0
    """The weight of the perceptual loss on the features of ImageNet's ResNet-18."""
    blurred: float = 0.0
    """The fraction of inputs that are blurred, as small faces are. Their targets stay sharp."""

    def __post_init__(self) -> None:
        require_between(1, 4096, widths=self.widths, depths=self.depths)
        require_between(0, 10**9, pull=self.pull, offsets=self.offsets)
        require_between(0, 10**9, features=self.features, samples=self.samples)
        require_between(0, 10**9, perceptual=self.perceptual)
        require_between(0, 1, blurred=self.blurred)
        require_between(4, 4096, size=() if self.size is None else self.size)
        if not self.widths or len(self.widths) != len(self.depths):
            raise InputError("`widths` and `depths` must have the same length.")


class _FrozenNetworks(NamedTuple):
    generator: Generator
    discriminator: Discriminator | None
    resnet: Any
    """An `Encoder` with ImageNet's weights, for the perceptual loss."""


@check_types
def train_encoder(
    model: Model,
    data: Data,
    run: Run = Run(),
    recipe: EncoderRecipe = EncoderRecipe(),
    *,
    encoder_from: Model | None = None,
) -> Model:
    """Train an encoder with which the model's generator reconstructs photos, even masked ones.

    Args:
        model: Its encoder is fine-tuned, if it has one.
        data: Aligned images. They are read at the larger of the two networks' resolutions.
        run: The step count, the batch size and the output directory.
        recipe: The architecture, the learning rate and the loss weights.
        encoder_from: Start from this model's encoder instead. Its generator may differ.

    Returns:
        A copy of `model` with the trained encoder.

    Raises:
        InputError: If the generator is not RGB, the initial encoder is ReStyle, or `encoder_from`
            has no masked ResNet encoder or is combined with `recipe.new`, and as
            `make_image_batches` and `train` do.
    """
    generator, size, dtype = model.generator, model.generator.config.size, run.dtype
    require_rgb(generator)
    pretrained = None if recipe.new or recipe.imagenet else (encoder_from or model).encoder
    if encoder_from and not pretrained:
        raise InputError(
            "`encoder_from` needs a model with an encoder, and excludes `new` and `imagenet`."
        )
    if pretrained and get_iteration_count(pretrained.config):
        raise InputError("A ReStyle encoder cannot be fine-tuned. Train one with `new=True`.")
    input_size = recipe.size or min(2 * size, 256)
    resnet = load_imagenet_resnet(min(size, 256)) if recipe.imagenet or recipe.perceptual else None
    if resnet and recipe.imagenet:
        fields: dict[str, Any] = vars(resnet.config) | {"size": input_size}
        encoder = resnet.replace(config=SpatialResNetConfig(**fields))
    else:
        config = ResNetConfig(
            generator.config.code_shape, tuple(recipe.widths), tuple(recipe.depths), input_size
        )
        encoder = pretrained or _init_encoder_at_mean(jax.random.key(run.seed), generator, config)
    batches = make_image_batches(data, max(size, encoder.config.size), run, labelled=False)
    if (pretrained or recipe.imagenet) and (resumed := _load_resumed_encoder(run)):
        encoder = resumed  # The architecture of the encoder that it started from may differ now.
    elif encoder_from or recipe.imagenet:
        encoder = transfer_encoder(encoder, generator)
    variance = float(compute_latent_std(generator)) ** 2

    def compute_loss(
        params: Encoder, frozen: _FrozenNetworks, batch: Any, step: StepContext
    ) -> tuple[jax.Array, Metrics]:
        generator, images = frozen.generator, batch["images"]
        inputs = images
        if recipe.blurred:
            inputs = jax.vmap(partial(_blur_randomly, probability=recipe.blurred))(
                step.keys, images
            )
        w = encode(params, inputs, jax.vmap(_sample_mask, (0, None))(step.keys, images.shape[1]))
        outputs, images = synthesize(generator, w, dtype=dtype), resize_area(images, size, size)
        metrics = {
            "squared_error": jnp.mean((outputs - images) ** 2, (1, 2, 3)),
            "stray": jnp.mean((w - generator.w_mean[None, None]) ** 2, (1, 2)),
            "offsets": w.var(1).mean(1) / variance,
        }
        losses = image_distance(outputs, images) + recipe.pull * metrics["stray"]
        losses += recipe.offsets * metrics["offsets"]
        if recipe.features and frozen.discriminator:
            metrics["features"] = feature_distance(frozen.discriminator, outputs, images, dtype)
            losses += recipe.features * metrics["features"]
        if recipe.perceptual and frozen.resnet:
            extract = partial(extract_resnet_features, frozen.resnet.config, frozen.resnet.params)
            maps = (extract(x.astype(dtype)) for x in (outputs, images))
            metrics["perceptual"] = compare_feature_maps(*maps)
            losses += recipe.perceptual * metrics["perceptual"]
        if recipe.samples:
            latent_loss = _compute_latent_loss(params, generator, step.keys, dtype)
            metrics["samples"] = latent_loss / variance
            losses += recipe.samples * metrics["samples"]
        return losses, metrics

    def render_preview(params: Encoder, frozen: _FrozenNetworks, images: jax.Array) -> jax.Array:
        outputs = synthesize(frozen.generator, encode(params, images), dtype=dtype)
        return jnp.stack([resize_area(images, size, size), outputs], 1)

    settings = {"network": "encoder", "model": hash_mapping_network(generator)}
    settings["start_weights"] = hash_arrays([generator, pretrained])
    task = Task(
        encoder,
        compute_loss,
        adam(recipe.learning_rate, run.length),
        frozen_params=_FrozenNetworks(generator, model.discriminator, resnet),
        half_life=SHORT_HALF_LIFE,
        save=lambda directory, params: save(directory, model.replace(encoder=params)),
        preview=render_preview,
        examples=batches.first["images"][:8],
        settings=settings | vars(recipe),
    )
    return model.replace(encoder=jax.device_put(train(task, batches, run)))


def _load_resumed_encoder(run: Run) -> Encoder | None:
    """Load the encoder of the run's latest checkpoint, if that is a model directory."""
    checkpoints = list_checkpoints(as_path(run.out)) if run.out else []
    if not checkpoints or is_v1_checkpoint(checkpoints[-1]):
        return None
    return load(checkpoints[-1]).encoder


def _compute_latent_loss(
    encoder: Encoder, generator: Generator, keys: jax.Array, dtype: jax.typing.DTypeLike
) -> jax.Array:
    """Compute, for each key, the squared error in the latent code of a generated image.

    This loss keeps the components that the image does not determine at their mean. Pixel losses
    alone would select a latent code that renders a blurred image.
    """
    config = generator.config
    z_keys, label_keys, noise_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
    z = jax.vmap(lambda key: jax.random.normal(key, (config.z_dim,)))(z_keys)
    labels = jax.vmap(lambda key: jax.random.randint(key, (), 0, config.classes))(label_keys)
    w = map_latents(generator, z, 1.0, labels if config.classes else None)
    images = synthesize(generator, w, noise_keys, dtype=dtype).clip(-1, 1)
    return jnp.mean((encode(encoder, images) - w) ** 2, (1, 2))


def _init_encoder_at_mean(key: jax.Array, generator: Generator, config: ResNetConfig) -> Encoder:
    """Initialize an encoder whose outputs are near the mean latent code."""
    encoder = init_encoder(key, config)
    head = encoder.params["head"] | {"bias": jnp.tile(generator.w_mean, config.code_shape[0])}
    return encoder.replace(params=encoder.params | {"head": head})


def _sample_mask(key: jax.Array, size: int) -> jax.Array:
    """Sample a mask of ones that may have a rectangle of zeros, with sides of up to `size / 2`."""
    gate, *box = jax.random.uniform(key, (5,))
    position = (jnp.arange(size) + 0.5) / size
    rows, columns = (jnp.abs(position - box[axis]) < box[axis + 2] / 4 for axis in (0, 1))
    return 1.0 - (rows[:, None] & columns[None] & (gate < _MASKED_FRACTION))[..., None]


def _blur_randomly(key: jax.Array, image: jax.Array, probability: float) -> jax.Array:
    """With `probability`, blur `image` by a Gaussian with a random sigma."""
    gate, amount = jax.random.uniform(jax.random.fold_in(key, 1), (2,))
    sigma = 1e-3 + (gate < probability) * amount * _MAX_BLUR_SIGMA * len(image)
    position = jnp.arange(len(image))
    weights = jax.nn.softmax(-0.5 * ((position[:, None] - position[None]) / sigma) ** 2)
    return jnp.einsum("yi,ijc,xj->yxc", weights, image, weights)

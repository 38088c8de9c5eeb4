"""Train a generator from scratch, continue its training, grow it, or fine-tune it."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Literal

import jax

from flamejax.errors import InputError, require_between
from flamejax.files.gcs import as_path
from flamejax.files.migrations import is_v1_checkpoint, load_v1_discriminator
from flamejax.files.models import load, save
from flamejax.model import Domain, Model, hash_mapping_network
from flamejax.networks.discriminator import Discriminator, DiscriminatorConfig, init_discriminator
from flamejax.networks.generator import GeneratorConfig, estimate_mean_latent, init_generator
from flamejax.training.adversarial import make_generator_task
from flamejax.training.batches import Data, hash_arrays, make_image_batches
from flamejax.training.growing import grow_model
from flamejax.training.loop import train
from flamejax.training.runs import list_checkpoints
from flamejax.training.tasks import Run
from flamejax.typechecks import check_types

_DEFAULT_WIDTHS = (256, 192, 128, 64, 32)
_DISCRIMINATOR_WARMUP_STEPS = 500
_AUGMENT_BELOW_IMAGES = 20_000  # ADA's benefit ends at about this count (its figure 7).
# Fine-tuned on 200 drawings, `faces` lost diversity in these levels: see docs/training.md.
_FREEZE_BELOW_IMAGES, _FROZEN_LEVELS = 1000, 3
_FINE_TUNING_EPOCHS = 80
_FINE_TUNING_IMAGE_RANGE = 16_000, 320_000  # Bounds on the default `steps * batch`.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneratorRecipe:
    """Generator training options."""

    continue_training: bool = False
    """Train the starting model like a new one, instead of fine-tuning it. The mapping network is
    trained too, so the latent space changes and the edits are dropped."""
    widths: tuple[int, ...] | None = None
    """Channels at 4 px, 8 px and so on, by default 256 192 128 64 32. Their count sets the
    resolution. Append one to the starting model's widths to double its resolution."""
    discriminator_widths: tuple[int, ...] | None = None
    """The discriminator's channels. A new one has the generator's by default."""
    learning_rate: float | None = None
    """By default 0.002, or a quarter of that to fine-tune against a new discriminator."""
    discriminator_rate: float = 0.002
    r1: float | None = None
    """The weight of the gradient penalty. By default size^2 / batch / 5000, but at least 1."""
    path_length: float = 2.0
    """The weight of the path-length penalty, which makes the latent space smooth."""
    half_life: int = 10_000
    """The half-life of the moving average of the weights, in images."""
    head_start: int | None = None
    """Warmup steps in which only the discriminator is updated. By default 0, or with a new
    discriminator and a pretrained generator, the minimum of 500 and a quarter of the steps."""
    frozen_levels: int | None = None
    """The number of generator resolutions, from 4 px up, whose feature layers are frozen. By
    default 0, or those up to 16 px when fine-tuning on fewer than 1,000 images."""
    augment: Literal["auto", "on", "off"] = "auto"
    """Adaptive discriminator augmentation. "auto" is on for fewer than 20,000 images."""
    domain: Domain | None = None
    """Selects how photos are aligned for the trained model. By default, the starting model's."""

    def __post_init__(self) -> None:
        require_between(0, 10**9, r1=self.r1 or 0, head_start=self.head_start or 0)
        require_between(0, 10**9, path_length=self.path_length, half_life=self.half_life)
        require_between(0, 1, learning_rate=self.learning_rate or 0)
        require_between(0, 1, discriminator_rate=self.discriminator_rate)
        require_between(1, 4096, widths=self.widths or ())
        require_between(1, 4096, discriminator_widths=self.discriminator_widths or ())
        if self.widths is not None and not 1 <= len(self.widths) <= 10:
            raise InputError("`widths` takes from 1 to 10 values: for 4 px, 8 px, and so on.")
        if self.augment not in ("auto", "on", "off"):
            raise InputError(f'`augment` must be "auto", "on" or "off", but is {self.augment!r}.')


@check_types
def train_generator(
    data: Data,
    run: Run = Run(),
    recipe: GeneratorRecipe = GeneratorRecipe(),
    *,
    start: Model | None = None,
    discriminator: Discriminator | None = None,
) -> Model:
    """Train a StyleGAN2 generator.

    Args:
        data: Aligned images.
        run: The step count, the batch size and the output directory.
        recipe: The architecture, the learning rates and the penalty weights.
        start: A model to fine-tune, against its discriminator if it has one. The mapping network is
            frozen, so the result keeps its latent space, edits and encoder.
        discriminator: The initial discriminator, instead of `start`'s or a new one.

    Returns:
        A model with the trained generator and discriminator.

    Raises:
        InputError: If `start` is conditional or not RGB, `recipe` is inconsistent with `start`,
            `discriminator` or `run`, or the microbatch cannot be split into the discriminator's
            groups, and as `make_image_batches` and `train` do.
    """
    if recipe.continue_training and start is None:
        raise InputError("`continue_training=True` needs a pretrained model. Set `start`.")
    *keys, mean_key = jax.random.split(jax.random.key(run.seed), 3)
    start_hash = hash_arrays(
        [start and start.generator, discriminator or (start and start.discriminator)]
    )
    model, discriminator, is_new_discriminator = _init_networks(keys, recipe, start, discriminator)
    generator, fine_tuning = model.generator, start is not None and not recipe.continue_training
    batches = make_image_batches(data, generator.config.size, run, labelled=False)
    needs_warmup = start is not None and is_new_discriminator
    run, options = _resolve_defaults(
        run, recipe, generator.config.size, batches.count, fine_tuning, needs_warmup
    )
    group_size = discriminator.config.get_group_size(run.part)
    if group_size == 1 < discriminator.config.group:
        raise InputError(
            f"The microbatch size is {run.part}, which cannot be split into the discriminator's "
            "groups. Make `batch` a multiple of 4 times the device count times `accumulate`."
        )
    model = model.replace(domain=recipe.domain or model.domain)

    def build_model(params: Any) -> Model:
        trained = generator.replace(params=params["generator"])
        base_model = model
        if hash_mapping_network(trained) != hash_mapping_network(generator) or start is None:
            trained = trained.replace(w_mean=estimate_mean_latent(trained, mean_key))
            base_model = model.replace(directions={}, styles={})
        trained_discriminator = discriminator.replace(params=params["discriminator"])
        return base_model.replace(generator=trained, discriminator=trained_discriminator)

    settings = {
        "network": "generator",
        "start": start and hash_mapping_network(start.generator),
        "start_weights": start_hash,
        "widths": generator.config.widths,
        "discriminator_widths": discriminator.config.widths,
        "group": group_size,
        "domain": model.domain,
    }
    stored_options = dict(options)
    if recipe.head_start is None:  # Its default depends on `steps`, which may be increased.
        del stored_options["head_start"]
    has_grown = start is not None and start.generator.config != generator.config
    task = dataclasses.replace(
        make_generator_task(generator, discriminator, run, **options),
        forget_start=not recipe.continue_training or has_grown,
        save=lambda directory, params: save(directory, build_model(params)),
        settings=settings | stored_options,
    )
    return jax.device_put(build_model(train(task, batches, run)))


def _init_networks(
    keys: list[jax.Array],
    recipe: GeneratorRecipe,
    start: Model | None,
    discriminator: Discriminator | None,
) -> tuple[Model, Discriminator, bool]:
    """Return the initial model, the initial discriminator, and whether the latter is new."""
    if start is None:
        config = GeneratorConfig(tuple(recipe.widths or _DEFAULT_WIDTHS), mapping_widths=(512,) * 4)
        start = Model(init_generator(keys[0], config))
    config, requested = start.generator.config, tuple(recipe.discriminator_widths or ())
    if config.classes or config.channels != 3:
        raise InputError("`start` has class labels or is not RGB, which training does not support.")
    model = start.replace(discriminator=discriminator or start.discriminator)
    widths = tuple(recipe.widths or config.widths)
    if requested and len(requested) != len(widths):
        raise InputError(f"`discriminator_widths` must have {len(widths)} values.")
    if widths[:-1] == config.widths:
        model = grow_model(keys[0], model, widths[-1], requested[-1] if requested else None)
    elif widths != config.widths:
        raise InputError(
            f"`widths` must be those of `start`, {_format_widths(config.widths)}, "
            "with at most one value appended."
        )
    if model.discriminator:
        actual = model.discriminator.config.widths
        if len(actual) == len(widths) and actual == (requested or actual):
            return model, model.discriminator, False
        mismatch = (
            f"The discriminator has the widths {_format_widths(actual)}, "
            "which do not match `discriminator_widths`"
        )
        if discriminator or recipe.continue_training:
            raise InputError(f"{mismatch} or the generator's resolution.")
        _log.warning("%s, so a new one is initialized.", mismatch)
    return model, init_discriminator(keys[1], DiscriminatorConfig(requested or widths)), True


def _format_widths(widths: tuple[int, ...]) -> str:
    return " ".join(map(str, widths))


def _resolve_defaults(
    run: Run,
    recipe: GeneratorRecipe,
    resolution: int,
    image_count: int | None,
    fine_tuning: bool,
    needs_warmup: bool,
) -> tuple[Run, dict[str, Any]]:
    """Return `run` and the task's options, with their defaults filled in.

    `needs_warmup` means that the generator is pretrained and the discriminator is new.
    """
    warmup_steps = recipe.head_start
    if warmup_steps is None:
        warmup_steps = min(_DISCRIMINATOR_WARMUP_STEPS, run.length // 4) if needs_warmup else 0
    if run.steps is None and fine_tuning and image_count:
        min_images, max_images = _FINE_TUNING_IMAGE_RANGE
        total_images = min(max(_FINE_TUNING_EPOCHS * image_count, min_images), max_images)
        run = dataclasses.replace(run, steps=warmup_steps + -(-total_images // run.batch))
    if warmup_steps >= run.length:
        raise InputError(f"`head_start` must be less than `steps`, {run.length}.")
    is_small_dataset = image_count is not None and image_count < _AUGMENT_BELOW_IMAGES
    level_count, frozen_levels = resolution.bit_length() - 2, recipe.frozen_levels
    if frozen_levels is None:  # At least two levels remain trainable.
        should_freeze = (
            fine_tuning and image_count is not None and image_count < _FREEZE_BELOW_IMAGES
        )
        frozen_levels = min(_FROZEN_LEVELS, max(level_count - 2, 0)) if should_freeze else 0
    require_between(0, level_count, frozen_levels=frozen_levels)
    default_rate = 0.0005 if fine_tuning and needs_warmup else 0.002
    default_r1 = max(1, resolution**2 / run.batch / 5000)  # ADA's heuristic.
    options = {
        "learning_rate": default_rate if recipe.learning_rate is None else recipe.learning_rate,
        "discriminator_rate": recipe.discriminator_rate,
        "r1": default_r1 if recipe.r1 is None else recipe.r1,
        "path_length": recipe.path_length,
        "half_life": recipe.half_life,
        "head_start": warmup_steps,
        "freeze_mapping": fine_tuning,
        "frozen_levels": frozen_levels,
        "augmented": is_small_dataset if recipe.augment == "auto" else recipe.augment == "on",
    }
    _log.info(
        "%s at %d px for %d steps of %d images, with %d warmup steps and augmentation %s.",
        "Fine-tuning" if fine_tuning else "Training",
        *(resolution, run.length, run.batch, warmup_steps, "on" if options["augmented"] else "off"),
    )
    return run, options


@check_types
def load_discriminator(source: str | Path) -> Discriminator:
    """Load a trained discriminator.

    Args:
        source: A model name, a model directory, or a run directory, whose latest checkpoint is
            used.

    Returns:
        The discriminator.

    Raises:
        InputError: If `source` cannot be loaded or has no discriminator.
    """
    for latest in list_checkpoints(as_path(source))[-1:]:
        if is_v1_checkpoint(latest):
            return load_v1_discriminator(latest)
        source = latest
    if discriminator := load(source).discriminator:
        return discriminator
    raise InputError(f"{source} has no discriminator.")

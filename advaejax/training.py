"""Train AD-VAE with flamejax's training loop."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advaejax import losses
from advaejax.files import save
from advaejax.lines import sample_drawing
from advaejax.model import VAE, VAEConfig, Variant, decode, encode, init_vae
from flamejax.errors import InputError, match_name, require_between
from flamejax.training import Data, Metrics, Run, StepContext, Task, make_image_batches, muon, train
from flamejax.typechecks import check_types

_EXCLUDED_ATTRIBUTES = ("wearing_necklace", "wearing_necktie")  # They are outside the crop box.


@dataclasses.dataclass(frozen=True, kw_only=True)
class VAERecipe:
    """AD-VAE training options."""

    variant: Variant = "plain"
    """The variant "drawing" adds the drawing branch, and "baseline" is AC-VAE."""
    widths: tuple[int, ...] = VAEConfig.widths
    """Channels at 4 px, 8 px and so on, up to half the image resolution."""
    other_dim: int | None = None
    """The dimension of z_o. By default 64, or 8 for the drawing variant."""
    learning_rate: float = 0.003
    beta: float = losses.BETA
    """The weight of z_o's KL term."""
    features: float = losses.FEATURES
    """The weight of the feature loss. 0 gives the paper's loss."""

    def __post_init__(self) -> None:
        require_between(0, 10**9, beta=self.beta, features=self.features)
        require_between(1, 4096, widths=self.widths)
        require_between(1, 4096, other_dim=() if self.other_dim is None else self.other_dim)
        if not 1 <= len(self.widths) <= 8:
            raise InputError("`widths` takes from 1 to 8 values: for 4 px, 8 px, and so on.")


@check_types
def train_vae(
    data: Data,
    run: Run = Run(),
    recipe: VAERecipe = VAERecipe(),
    *,
    alpha: float | Mapping[str, float] = losses.ALPHA,
    sigma: float | Mapping[str, float] = losses.SIGMA,
) -> VAE:
    """Train an AD-VAE, with a latent dimension for each label.

    Args:
        data: Aligned faces with labels.
        run: The step count, the batch size and the output directory.
        recipe: The architecture and the loss.
        alpha: The weight of z_y's KL terms: a scalar, or values by attribute name, in which the key
            "" sets the default.
        sigma: The standard deviation of z_y's prior, in the same form as `alpha`.

    Returns:
        The model, with the moving average of its weights.

    Raises:
        InputError: If `data` has no face labels, or `alpha` or `sigma` is out of range or has an
            unknown attribute, and as `make_image_batches` and `train` in `flamejax.training` do.
    """
    batches = make_image_batches(data, 4 << len(recipe.widths), run)
    if not (names := tuple(name for name in batches.labels if name not in _EXCLUDED_ATTRIBUTES)):
        raise InputError("AD-VAE needs `data` with face attribute labels.")
    other_dim = recipe.other_dim or (8 if recipe.variant == "drawing" else VAEConfig.other_dim)
    config = VAEConfig(names, recipe.variant, tuple(recipe.widths), other_dim)
    alphas = _resolve_per_attribute(names, alpha, losses.ALPHA)
    sigmas = _resolve_per_attribute(names, sigma, losses.SIGMA)
    require_between(0, 10**9, alpha=alphas)
    require_between(1e-3, 10, sigma=sigmas)
    loss_options: dict[str, Any] = {"alpha": np.array(alphas), "sigma": np.array(sigmas)}
    loss_options |= {"beta": recipe.beta, "features": recipe.features}
    label_means = np.array([2 * np.mean(np.greater(batches.labels[name], 0)) - 1 for name in names])
    vae = init_vae(jax.random.key(run.seed), config, label_means)

    def sample_drawings(keys: jax.Array, images: Any) -> jax.Array | None:
        return jax.vmap(sample_drawing)(keys, images) if config.variant == "drawing" else None

    def compute_loss(
        params: Any, frozen_vae: VAE, batch: Any, step: StepContext
    ) -> tuple[jax.Array, Metrics]:
        latent_keys, drawing_keys = jax.vmap(jax.random.split, out_axes=1)(step.keys)
        images, labels = batch["images"], jnp.stack([batch["labels"][name] for name in names], 1)
        current = frozen_vae.replace(params=params)
        drawings = sample_drawings(drawing_keys, images)
        return losses.loss(latent_keys, current, images, labels, drawings, **loss_options)

    def render_preview(params: Any, frozen_vae: VAE, images: jax.Array) -> jax.Array:
        current = frozen_vae.replace(params=params)
        drawings = sample_drawings(jax.random.split(jax.random.key(0), len(images)), images)
        rows = [images, decode(current, encode(current, images), drawings)]
        return jnp.stack(rows if drawings is None else [*rows, drawings.repeat(3, -1)], 1)

    task = Task(
        vae.params,
        compute_loss,
        muon(recipe.learning_rate, run.length),
        frozen_params=vae.replace(params={}),
        half_life=50,
        save=lambda directory, params: save(directory, vae.replace(params=params)),
        preview=render_preview,
        examples=batches.first["images"][:8],
        settings={"network": "vae", **vars(recipe), **vars(config), **loss_options},
    )
    return vae.replace(params=jax.device_put(train(task, batches, run)))


def _resolve_per_attribute(
    names: Sequence[str], values: float | Mapping[str, float], default: float
) -> list[float]:
    overrides = values if isinstance(values, Mapping) else {"": values}
    resolved = {name and match_name(name, names, "attribute"): x for name, x in overrides.items()}
    return [resolved.get(name, resolved.get("", default)) for name in names]

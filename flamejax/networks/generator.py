"""The StyleGAN2 generator: a frozen pytree, and the pure functions that run it."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from flamejax.errors import InputError
from flamejax.networks import checks
from flamejax.networks.cpu import convolution as cpu
from flamejax.networks.cpu import tiling
from flamejax.networks.cpu.dispatch import with_jvp_fallback
from flamejax.networks.layers import Params, apply_module
from flamejax.networks.mapping import MappingNetwork
from flamejax.networks.sharding import broadcast_batch_axes, map_batch_axes, on_any_mesh
from flamejax.networks.summary import summarize_network
from flamejax.networks.synthesis import StyleSpaceCode, Synthesis, init_synthesis
from flamejax.typechecks import check_types


@dataclasses.dataclass(frozen=True)
class GeneratorConfig:
    """A generator's architecture. The defaults are the official 1024 px "config-f"."""

    widths: tuple[int, ...] = (512, 512, 512, 512, 512, 256, 128, 64, 32)
    """Channels at 4 px, 8 px and so on, up to the image resolution."""
    mapping_widths: tuple[int, ...] = (512,) * 8
    z_dim: int = 512
    classes: int = 0
    label_dim: int = 0
    """The width of a class label's embedding."""
    channels: int = 3
    clamp: float | None = None

    @property
    def size(self) -> int:
        return 2 << len(self.widths)

    @property
    def code_shape(self) -> tuple[int, int]:
        """`(layers, dim)` of a W+ latent code."""
        return 2 * len(self.widths), self.mapping_widths[-1]

    @property
    def noise_sizes(self) -> list[int]:
        return [4 << (layer + 1) // 2 for layer in range(self.code_shape[0] - 1)]


class Generator(struct.PyTreeNode):
    """A generator's arrays, with its architecture as static data."""

    config: GeneratorConfig = struct.field(pytree_node=False)
    params: Params
    """The trainable parameters: "mapping" and "synthesis"."""
    noise: list[jax.Array]
    """The stored noise, one square map for each convolution."""
    w_mean: jax.Array
    """The mean of W, `(dim,)`, which is the center of truncation."""

    __repr__ = summarize_network


class PreparedGenerator(struct.PyTreeNode):
    """The result of `prepare`. It renders as its generator does, but cannot be trained or saved."""

    config: GeneratorConfig = struct.field(pytree_node=False)
    synthesis: Synthesis
    noise: list[jax.Array]

    __repr__ = summarize_network


def _build_mapping(config: GeneratorConfig) -> MappingNetwork:
    return MappingNetwork(config.mapping_widths, config.classes, config.label_dim)


def _build_synthesis(generator: Generator | PreparedGenerator) -> Synthesis:
    if isinstance(generator, PreparedGenerator):
        return generator.synthesis
    return Synthesis.from_params(generator.params["synthesis"], generator.config.clamp)


@check_types
@partial(jax.jit, static_argnames="config")
def init_generator(key: jax.Array, config: GeneratorConfig) -> Generator:
    """Initialize a generator for training.

    Args:
        key: A random key.
        config: The architecture.

    Returns:
        A generator with random weights and noise, and a `w_mean` of zero.
    """
    mapping_key, synthesis_key, noise_key = jax.random.split(key, 3)
    label = jnp.zeros((), int) if config.classes else None
    dim = config.code_shape[1]
    mapping = _build_mapping(config).init(mapping_key, jnp.zeros(config.z_dim), label)
    params = {
        "mapping": mapping["params"],
        "synthesis": init_synthesis(synthesis_key, config.widths, dim, config.channels),
    }
    return Generator(config, params, sample_noise(noise_key, config), jnp.zeros(dim))


def sample_noise(key: jax.Array, config: GeneratorConfig) -> list[jax.Array]:
    """Sample the noise maps for one image."""
    keys = jax.random.split(key, len(config.noise_sizes))
    return [jax.random.normal(k, (n, n)) for k, n in zip(keys, config.noise_sizes, strict=True)]


@jax.jit
def estimate_mean_latent(generator: Generator, key: jax.Array) -> jax.Array:
    """Estimate the mean of W, `(dim,)`, from 10,000 samples, uniformly over the classes."""
    config, count = generator.config, 10_000
    label = jnp.arange(count) % config.classes if config.classes else None
    z = jax.random.normal(key, (count, config.z_dim))
    return apply_module(_build_mapping(config), generator.params["mapping"], z, label).mean(0)


@check_types
def map_latents(
    generator: Generator,
    z: ArrayLike,
    truncation: ArrayLike = 1.0,
    label: ArrayLike | None = None,
) -> jax.Array:
    """Map standard normal vectors to W+ latent codes.

    Args:
        generator: The generator.
        z: Standard normal samples `(..., z_dim)`.
        truncation: 1 disables truncation and 0 gives the mean of W. Broadcasts against `...`.
        label: Class indices, for a conditional generator only. Broadcasts against `...`.

    Returns:
        Latent codes `(..., layers, dim)`.

    Raises:
        InputError: If `z` has another shape, `truncation` is not finite, `label` is missing,
            unexpected or out of range, or the leading axes do not broadcast.
    """
    class_count = generator.config.classes
    if (label is None) != (class_count == 0):
        if class_count:
            raise InputError(f"This generator needs a `label` from 0 to {class_count - 1}.")
        raise InputError("This generator takes no `label`.")
    if label is not None:
        checks.require_indices("label", label, class_count)
        label = jnp.asarray(label)
    checks.require_finite(truncation=truncation)
    return _map_latents(generator, z, truncation, label)


@jax.jit
@on_any_mesh
def _map_latents(
    generator: Generator, z: jax.Array, truncation: jax.Array, label: jax.Array | None
) -> jax.Array:
    config, truncation = generator.config, jnp.asarray(truncation)
    z = checks.require_shape("z", z, config.z_dim)
    shapes = {"z": z.shape[:-1], "label": () if label is None else label.shape}
    checks.broadcast_batch_shapes(**shapes, truncation=truncation.shape)
    if label is not None:
        batch_shape = checks.broadcast_batch_shapes(**shapes)
        z = broadcast_batch_axes(z, batch_shape, 1)
        label = broadcast_batch_axes(label, batch_shape, 0)
    w = apply_module(_build_mapping(config), generator.params["mapping"], z, label)
    w, mean, psi = jnp.broadcast_arrays(w, generator.w_mean, truncation[..., None])
    return jnp.repeat((mean + psi * (w - mean))[..., None, :], config.code_shape[0], -2)


@check_types
@partial(jax.jit, static_argnames="gradient")
@partial(on_any_mesh, batched=False)
def prepare(generator: Generator, *, gradient: bool = False) -> PreparedGenerator:
    """Precompute the terms of synthesis that depend only on the weights.

    Args:
        generator: The generator.
        gradient: Also precompute the kernels for gradients with respect to latent codes, as in a
            custom optimization loop.

    Returns:
        A substitute for `generator` in `synthesize`, `to_stylespace` and `feature_maps`.
    """
    config, network = generator.config, _build_synthesis(generator)
    if jax.default_backend() == "cpu":
        convs = [
            layer.replace(kernel=cpu.prepare_kernel(layer.kernel.taps, layer.up, size, gradient))
            for layer, size in zip(network.convs, config.noise_sizes, strict=True)
        ]
        network = network.replace(convs=convs)
    return PreparedGenerator(config, network, generator.noise)


@check_types
@jax.jit
@on_any_mesh
def to_stylespace(generator: Generator | PreparedGenerator, w: ArrayLike) -> StyleSpaceCode:
    """Convert W+ latent codes to StyleSpace (Wu et al. 2021).

    `synthesize` and `feature_maps` accept the result as `w`. The leading axes of its entries
    broadcast, so a sweep of one channel needs an axis on only that layer's entry.

    Args:
        generator: The generator, or `prepare`'s result.
        w: Latent codes `(..., layers, dim)`.

    Returns:
        For each layer's name, the scales `(..., channels)` of its input channels.

    Raises:
        InputError: If `w` does not have the generator's latent shape.
    """
    w = checks.require_latents("w", w, generator.config.code_shape)
    return _build_synthesis(generator).to_stylespace(w)


@check_types
@partial(jax.jit, static_argnames="dtype")
@on_any_mesh
def synthesize(
    generator: Generator | PreparedGenerator,
    w: ArrayLike | StyleSpaceCode,
    key: jax.Array | None = None,
    *,
    features: Mapping[int, ArrayLike] | None = None,
    dtype: DTypeLike = jnp.float32,
) -> jax.Array:
    """Render latent codes as images.

    Args:
        generator: The generator, or `prepare`'s result.
        w: W+ latent codes `(..., layers, dim)`, or the result of `to_stylespace`.
        key: Samples new noise instead of using the stored noise. Pass one key, or one per image,
            which makes each image independent of the rest of the batch.
        features: Replacements for `feature_maps` by layer index, as with a forward hook. The
            RGB outputs of coarser resolutions still contribute to the image.
        dtype: The dtype of the activations, such as `jnp.bfloat16`.

    Returns:
        Images `(..., size, size, channels)`, approximately in [-1, 1].

    Raises:
        InputError: If `w` or `features` does not match the generator, their leading axes do not
            broadcast, or `key` is neither one random key nor one per image.
    """
    network = _build_synthesis(generator)

    def run_untiled(
        network: Synthesis, s: StyleSpaceCode, noise: list, features: dict
    ) -> jax.Array:
        return network(s, noise, features, dtype)[0]

    def run_tiled(network: Synthesis, s: StyleSpaceCode, noise: list, _: dict) -> jax.Array:
        return tiling.synthesize_tiled(network, s, noise, dtype)

    def render_batch(s: StyleSpaceCode, keys: jax.Array | None, features: dict) -> jax.Array:
        inputs = network, s, _make_batch_noise(generator, keys), features
        if features or generator.config.size < tiling.MIN_TILED_RESOLUTION:
            return run_untiled(*inputs)
        run_on_cpu = with_jvp_fallback(run_tiled, run_untiled)
        return lax.platform_dependent(*inputs, cpu=run_on_cpu, default=run_untiled)

    return map_batch_axes(render_batch, *_broadcast_inputs(generator, w, key, features or {}))


@check_types
@partial(jax.jit, static_argnames="layer")
@on_any_mesh
def feature_maps(
    generator: Generator | PreparedGenerator,
    w: ArrayLike | StyleSpaceCode,
    layer: int,
    key: jax.Array | None = None,
) -> jax.Array:
    """Compute a layer's output, after its activation.

    Args:
        generator: The generator, or `prepare`'s result.
        w: As for `synthesize`.
        layer: The index of the convolution, which reads that row of a W+ latent code. Layer 0 is at
            4 px, 1 and 2 are at 8 px, and so on. It determines the shape, so is static under `jit`.
        key: As for `synthesize`.

    Returns:
        Feature maps `(..., size, size, channels)`, which `synthesize` accepts in `features`.

    Raises:
        InputError: If `layer` is out of range, or as for `synthesize`.
    """
    checks.require_indices("layer", layer, len(generator.noise))

    def render_batch(s: StyleSpaceCode, keys: jax.Array | None, features: dict) -> jax.Array:
        noise = _make_batch_noise(generator, keys)
        return _build_synthesis(generator)(s, noise, features, jnp.float32)[1][layer]

    return map_batch_axes(render_batch, *_broadcast_inputs(generator, w, key, {}))


def _make_batch_noise(
    generator: Generator | PreparedGenerator, keys: jax.Array | None
) -> list[jax.Array]:
    if keys is None:
        return [stored[None] for stored in generator.noise]
    return jax.vmap(partial(sample_noise, config=generator.config))(keys)


def _broadcast_inputs(
    generator: Generator | PreparedGenerator, w: Any, key: Any, features: Mapping[int, ArrayLike]
) -> tuple[tuple[int, ...], StyleSpaceCode, jax.Array | None, dict[int, jax.Array]]:
    """Return the batch shape, and the StyleSpace code, keys and feature maps broadcast to it."""
    config, network = generator.config, _build_synthesis(generator)
    if isinstance(w, Mapping):
        if mismatched := w.keys() ^ network.affines.keys():
            raise InputError(
                f"`w` needs to_stylespace's entries, but differs in {sorted(mismatched)}."
            )
        widths = {name: len(affine["bias"]) for name, affine in network.affines.items()}
        s = {name: checks.require_shape(f"w[{name!r}]", w[name], widths[name]) for name in w}
        shapes = {f"w[{name!r}]": x.shape[:-1] for name, x in s.items()}
    else:
        w = checks.require_latents("w", w, config.code_shape)
        s, shapes = network.to_stylespace(w), {"w": w.shape[:-2]}
    maps = {}
    for layer, x in features.items():
        checks.require_indices("features", layer, len(network.convs))
        size, name = config.noise_sizes[layer], f"features[{layer}]"
        maps[layer] = checks.require_shape(name, x, size, size, len(network.convs[layer].bias))
        shapes[name] = maps[layer].shape[:-3]
    batch_shape = checks.broadcast_batch_shapes(**shapes)
    s = {name: broadcast_batch_axes(x, batch_shape, 1) for name, x in s.items()}
    maps = {layer: broadcast_batch_axes(x, batch_shape, 3) for layer, x in maps.items()}
    return batch_shape, s, None if key is None else checks.require_keys(key, batch_shape), maps

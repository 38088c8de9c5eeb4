"""Checks of array arguments, whose error messages say how to convert an invalid one.

Shapes and dtypes are checked during tracing. Values are checked only if they are concrete, so no
check is ever part of a compiled program.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.typechecks import check_types


def get_concrete_value(value: Any) -> np.ndarray | None:
    """Return `value` as a NumPy array, or `None` if it is traced or sharded over several hosts."""
    for leaf in jax.tree.leaves(value):
        if isinstance(leaf, jax.core.Tracer) or not getattr(leaf, "is_fully_addressable", True):
            return None
    return np.asarray(value)


@check_types
def require_shape(name: str, x: ArrayLike, *trailing: int | str, fix: str = "") -> jax.Array:
    """Check the trailing axes of an array.

    Args:
        name: The parameter's name, for the error message.
        x: The argument.
        *trailing: The expected size of each trailing axis. A string matches any size.
        fix: A hint to append to the error message.

    Returns:
        `x` as a JAX array.

    Raises:
        InputError: If `x` has too few axes or a size differs.
    """
    x = jnp.asarray(x)
    sizes = zip(x.shape[::-1], trailing[::-1], strict=False)
    mismatches = (isinstance(expected, int) and actual != expected for actual, expected in sizes)
    if x.ndim < len(trailing) or any(mismatches):
        pattern = ", ".join(map(str, ("...", *trailing)))
        raise InputError(f"`{name}` must have shape ({pattern}), but has {x.shape}. {fix}".strip())
    return x


def require_images(name: str, images: Any, channels: int = 3) -> jax.Array:
    """Check that an argument is floating-point images `(..., height, width, channels)`.

    Args:
        name: The parameter's name, for the error message.
        images: The argument.
        channels: The expected number of channels.

    Returns:
        `images` as a JAX array.

    Raises:
        InputError: If `images` is not a floating-point array of that shape, or has no pixels.
    """
    if not isinstance(images, jax.Array | np.ndarray | list | tuple):
        type_name = type(images).__name__
        raise InputError(
            f"`{name}` must be an array, not {type_name}. Use flamejax.to_array(image)."
        )
    images, hint = jnp.asarray(images), ""
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(
            f"`{name}` must be floats in [-1, 1], but are {images.dtype}. "
            f"Convert 0 to 255 with {name} / 127.5 - 1."
        )
    if images.shape[-3:-2] == (channels,):
        hint = f"Move the channel axis last with jnp.moveaxis({name}, -3, -1)."
    elif channels == 1:
        hint = f"Add a channel axis to grayscale images with {name}[..., None]."
    images = require_shape(name, images, "height", "width", channels, fix=hint)
    if 0 in images.shape[-3:]:
        raise InputError(f"`{name}` have no pixels: their shape is {images.shape}.")
    return images


def require_mask(mask: ArrayLike | None, images: jax.Array) -> jax.Array:
    """Return `mask` as floats in [0, 1] that broadcast to one channel of `images`. `None` is 1."""
    mask = 1.0 if mask is None else mask
    values, shape, target = get_concrete_value(mask), jnp.shape(mask), (*images.shape[:-1], 1)
    sizes = zip(shape[::-1], target[::-1], strict=False)
    if len(shape) > len(target) or any(actual not in (1, expected) for actual, expected in sizes):
        hint = "" if shape[-1] == 1 else " Add a channel axis with mask[..., None]."
        raise InputError(f"`mask` must broadcast to {target}, but has shape {shape}.{hint}")
    if values is not None and not ((values >= 0) & (values <= 1)).all():
        raise InputError("`mask` must be from 0 to 1. Convert 0 to 255 with mask / 255.")
    return jnp.asarray(mask, jnp.float32)


def require_latents(name: str, w: ArrayLike, latent_shape: tuple[int, ...]) -> jax.Array:
    """Return `w` as W+ latent codes `(..., layers, dim)`, or raise `InputError`."""
    w, (layers, dim) = jnp.asarray(w), latent_shape
    hint = "It may be another model's latent code."
    if w.shape[-1:] == (dim,):
        expression = name if w.shape[-2:-1] == (1,) else f"{name}[..., None, :]"
        hint = f"Convert a W latent code to W+ with jnp.repeat({expression}, {layers}, -2)."
    return require_shape(name, w, layers, dim, fix=hint)


def require_indices(name: str, indices: Any, count: int) -> None:
    """Raise `InputError` unless `indices` are integers from 0 to `count - 1`."""
    values, message = get_concrete_value(indices), f"`{name}` takes integers from 0 to {count - 1}"
    dtype = (jnp.asarray(indices) if values is None else values).dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise InputError(f"{message}, not {dtype} values.")
    if values is not None and len(invalid := values[(values < 0) | (values >= count)]):
        raise InputError(f"{message}, not {invalid[0]}.")


def require_count(name: str, count: Any) -> None:
    """Check that an argument is a non-negative integer. A traced value is not checked.

    Args:
        name: The parameter's name, for the error message.
        count: The argument.

    Raises:
        InputError: If `count` is negative or not an integer.
    """
    value = get_concrete_value(count)
    if value is not None and (value.dtype.kind not in "iu" or (value < 0).any()):
        raise InputError(f"`{name}` must be an integer of at least 0, but is {count}.")


def require_finite(**arrays: Any) -> None:
    """Raise `InputError` for NaN or infinity, with the index of the first occurrence."""
    for name, array in arrays.items():
        values = get_concrete_value(array)
        if values is not None and not (is_finite := np.isfinite(values)).all():
            index = np.argwhere(~is_finite)[0].tolist()
            location = f" at {index}" if index else ""
            raise InputError(f"`{name}` must be finite, but has {values[~is_finite][0]}{location}.")


def require_keys(key: Any, batch_shape: tuple[int, ...]) -> jax.Array:
    """Return keys of `batch_shape`, by reshaping that many keys or splitting a single one."""
    key, count = jnp.asarray(key), math.prod(batch_shape)
    if key.ndim and key.dtype == jnp.uint32:
        key = jax.random.wrap_key_data(key)
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        raise InputError(f"`key` must come from jax.random.key(seed), but is {key.dtype}.")
    if key.ndim and key.size != count:
        raise InputError(
            f"`key` must be one key or one for each of {batch_shape}, not {key.shape}."
        )
    return (key if key.ndim else jax.random.split(key, count)).reshape(batch_shape)


def broadcast_batch_shapes(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the leading axes of several arguments.

    Args:
        **shapes: The shape of the leading axes, for each parameter name.

    Returns:
        The broadcast shape.

    Raises:
        InputError: If the shapes do not broadcast.
    """
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        summary = ", ".join(f"{shape} of `{name}`" for name, shape in shapes.items() if shape)
        raise InputError(f"These leading axes do not broadcast: {summary}.") from None

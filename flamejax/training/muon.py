"""Muon (Jordan et al. 2024), with which small convolutional networks converge in fewer steps."""

import jax
import jax.numpy as jnp
import optax

from flamejax.training.tasks import adam, make_schedule


def muon(learning_rate: float, steps: int) -> optax.GradientTransformation:
    """Build an optimizer that uses Muon for convolution kernels and `adam` for other parameters.

    Optax's Muon is in `contrib`, so its state layout may change and invalidate checkpoints.

    Args:
        learning_rate: The peak of `make_schedule`.
        steps: The total number of steps.

    Returns:
        The optimizer.

    Raises:
        InputError: If `learning_rate` is outside [0, 1].
    """
    kernel_optimizer = optax.chain(
        optax.trace(0.9, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: _orthogonalize_kernel(update)),
        optax.scale_by_learning_rate(make_schedule(learning_rate, steps)),
    )
    return optax.partition(
        {"muon": kernel_optimizer, "adam": adam(learning_rate, steps)},
        lambda params: jax.tree.map(lambda x: "muon" if x.ndim == 4 else "adam", params),
    )


def _orthogonalize_kernel(kernel: jax.Array) -> jax.Array:
    """Approximately equalize the singular values, and scale the update to about Adam's norm."""
    x = kernel.reshape(-1, kernel.shape[-1])
    x /= jnp.linalg.norm(x) + 1e-12
    for _ in range(4):
        gram = x.T @ x
        x = 3.4445 * x + x @ (2.0315 * gram @ gram - 4.775 * gram)
    return 0.6 * max(x.shape) ** 0.5 * x.reshape(kernel.shape)

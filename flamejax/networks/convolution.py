"""3x3 convolutions of NHWC arrays by HWIO kernels. `cpu` has equivalent CPU implementations."""

import jax
from jax import lax

from flamejax.networks.cpu import convolution as cpu
from flamejax.networks.cpu.convolution import Kernel
from flamejax.networks.resample import LAYOUT, blur, pad_zeros


def conv(x: jax.Array, kernel: jax.Array | Kernel) -> jax.Array:
    """Convolve with stride 1 and zero padding, which preserves the resolution."""
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    return lax.platform_dependent(x, kernel, cpu=cpu.conv, default=plain_conv)


def conv_up(x: jax.Array, kernel: Kernel) -> jax.Array:
    """Apply StyleGAN2's 2x upsampling convolution: transposed with stride 2, then blurred."""
    return lax.platform_dependent(x, kernel, cpu=cpu.conv_up, default=plain_conv_up)


def plain_conv(x: jax.Array, kernel: Kernel) -> jax.Array:
    taps = kernel.taps.astype(x.dtype)
    return lax.conv_general_dilated(x, taps, (1, 1), "SAME", dimension_numbers=LAYOUT)


def plain_conv_up(x: jax.Array, kernel: Kernel) -> jax.Array:
    taps = kernel.taps[::-1, ::-1].astype(x.dtype)
    return blur(pad_zeros(lax.conv_transpose(x, taps, (2, 2), "VALID", dimension_numbers=LAYOUT)))

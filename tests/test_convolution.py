"""Every implementation of an operation matches its definition."""

from functools import partial

import chex
import jax
import numpy as np
import pytest
from scipy import signal

from flamejax.networks import convolution, resample
from flamejax.networks.cpu import convolution as cpu
from flamejax.networks.cpu import dispatch, winograd
from flamejax.networks.cpu.convolution import Kernel
from flamejax.networks.cpu.dispatch import map_chunks_on_cpu
from tests.helpers import assert_close, compute_relative_error, sample_normal


def filter_channels(x, kernel, filter_plane):
    inputs, outputs = kernel.shape[2:]
    planes = [
        [sum(filter_plane(image[..., i], kernel[..., i, o]) for i in range(inputs)) for image in x]
        for o in range(outputs)
    ]
    return np.moveaxis(planes, 0, -1)


def with_padding(implementation):
    return lambda x, taps: implementation(resample.pad_zeros(x), taps)


CONVOLUTIONS = {
    "plain": lambda x, taps: convolution.plain_conv(x, Kernel(taps)),
    "direct": with_padding(cpu._conv_direct),
    "widened": with_padding(cpu._conv_widened),
    "im2col": with_padding(cpu._conv_im2col),
    "winograd": with_padding(winograd.conv),
    "prepared": with_padding(
        lambda x, taps: winograd.conv(x, taps, winograd.transform_kernel(taps))
    ),
}
UPSAMPLING_CONVOLUTIONS = {
    "plain": lambda x, taps: convolution.plain_conv_up(x, Kernel(taps)),
    "folded": with_padding(cpu._conv_up_folded),
    "polyphase": with_padding(
        lambda x, taps: cpu._conv_up_polyphase(cpu._conv_direct, x, cpu._split_phases(taps))
    ),
    "per_tap": with_padding(
        lambda x, taps: cpu._conv_up_polyphase(cpu._conv_per_tap, x, cpu._split_phases(taps))
    ),
}


@pytest.mark.parametrize("implementation", CONVOLUTIONS)
def test_convolution_matches_scipy(implementation):
    x, kernel = sample_normal(2, 8, 5, 3), sample_normal(3, 3, 3, 4)
    expected = filter_channels(x, kernel, partial(signal.correlate2d, mode="same"))
    assert_close(jax.jit(CONVOLUTIONS[implementation])(x, kernel), expected, 1e-5)


def test_chunked_winograd_transform_matches_direct_convolution():
    x, kernel = sample_normal(1, 6, 7, 256), sample_normal(3, 3, 256, 256)
    assert_close(jax.jit(winograd.conv)(x, kernel), cpu._conv_direct(x, kernel), 1e-5)


@pytest.mark.parametrize("up", [False, True])
def test_prepared_kernel_derivatives_match_plain_convolution(up, monkeypatch):
    monkeypatch.setattr(cpu, "_MAX_CACHED_ELEMENTS", 1 << 13)  # Splits the transpose into chunks.
    x, taps = sample_normal(2, 4, 6, 40), sample_normal(3, 3, 40, 17)

    @partial(jax.jit, static_argnums=0)
    def compute_derivatives(implementation):
        def convolve(x, taps):
            return implementation(x, cpu.prepare_kernel(taps, up, 16, gradient=True))

        y, vjp = jax.vjp(lambda x: convolve(x, taps), x)
        forward = jax.jvp(lambda x: convolve(x, taps), (x,), (x[::-1],))[1]
        return y, *vjp(y), forward, *jax.vjp(convolve, x, taps)[1](y)

    plain = convolution.plain_conv_up if up else convolution.plain_conv
    pairs = zip(
        compute_derivatives(cpu.conv_up if up else cpu.conv),
        compute_derivatives(plain),
        strict=True,
    )
    assert max(compute_relative_error(actual, expected) for actual, expected in pairs) < 1e-5


def test_chunked_map_matches_value_and_gradient():
    def compute_rows(weights, x):
        return jax.numpy.tanh(x @ weights).sum(1)

    def compute_value_and_gradient(function):
        return function(weights, x), jax.grad(lambda *a: function(*a).sum(), (0, 1))(weights, x)

    weights, x = sample_normal(3, 2), sample_normal(7, 3)
    for chunk_size in (1, 3):
        chunked = jax.jit(
            partial(
                compute_value_and_gradient, partial(map_chunks_on_cpu, compute_rows, chunk_size)
            )
        )
        chex.assert_trees_all_close(chunked(), compute_value_and_gradient(compute_rows), atol=1e-6)


@pytest.mark.parametrize("implementation", UPSAMPLING_CONVOLUTIONS)
def test_upsampling_convolution_matches_scipy(implementation):
    def transpose_then_blur(plane, taps):
        dilated = np.kron(plane, [[1, 0], [0, 0]])[:-1, :-1]
        blur = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16
        return signal.convolve2d(np.pad(signal.convolve2d(dilated, taps), 1), blur, "valid")

    x, kernel = sample_normal(2, 6, 5, 3), sample_normal(3, 3, 3, 4)
    expected = filter_channels(x, kernel, transpose_then_blur)
    assert_close(jax.jit(UPSAMPLING_CONVOLUTIONS[implementation])(x, kernel), expected, 1e-5)


@pytest.mark.parametrize(("input_size", "output_size"), [(12, 4), (4, 12), (10, 4), (5, 8), (6, 6)])
def test_resize_area_matches_pytorch_adaptive_pooling(input_size, output_size):
    x = sample_normal(1, input_size, 2, 1)
    windows = [
        slice(i * input_size // output_size, -(-(i + 1) * input_size // output_size))
        for i in range(output_size)
    ]
    expected = np.stack([x[:, window].mean(1) for window in windows], 1)
    assert_close(resample.resize_area(x, output_size, 2), expected, 1e-6)


def test_huge_page_product_requires_large_concrete_arrays(monkeypatch):
    a, b = jax.device_put((sample_normal(5, 3), sample_normal(3, 2, 7)))
    assert dispatch.multiply_with_huge_pages(a, b) is None
    monkeypatch.setattr(dispatch, "_MIN_HUGE_PAGE_ELEMENTS", 70)
    assert_close(dispatch.multiply_with_huge_pages(a, b), np.tensordot(a, b, 1), 1e-6)
    assert jax.eval_shape(dispatch.multiply_with_huge_pages, a, b) is None

"""The peers' workloads. Each function returns one, with the weights and inputs for `ours`."""

import argparse
import copy
import functools
import importlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.race import LEARNING_RATE, Workload

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _import_from_checkout(checkout: Path, name: str) -> Any:
    sys.path.insert(0, str(checkout))
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True  # As in NVIDIA's training loop.
    return importlib.import_module(name)


def _synchronize_device(result: torch.Tensor) -> torch.Tensor:
    if result.is_cuda:
        torch.cuda.synchronize()
    return result


def _sample_normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _is_stylegan3(checkout: Path) -> bool:
    return (checkout / "training" / "networks_stylegan2.py").exists()


def _init_networks(
    checkout: Path, resolution: int, use_float16: bool = False, **widths: int
) -> tuple[Any, Any]:
    """Return NVIDIA's generator with random weights, and a constructor for the discriminator."""
    options: dict[str, Any] = {
        "num_fp16_res": 4 * use_float16,
        "conv_clamp": 256 if use_float16 else None,
        **widths,
    }
    if _is_stylegan3(checkout):
        networks = _import_from_checkout(checkout, "training.networks_stylegan2")
        generator_options = options
    else:
        networks = _import_from_checkout(checkout, "training.networks")
        generator_options = {"synthesis_kwargs": options}
    generator = networks.Generator(512, 0, 512, resolution, 3, **generator_options)
    return generator, functools.partial(networks.Discriminator, 0, resolution, 3, **options)


def _to_nested_dict(module: Any) -> dict[str, Any]:
    """Convert `module` to the nested dict that the pickle reader in `ports` would return."""
    state = copy.copy(module.__dict__)
    for kind in ("_parameters", "_buffers"):
        state[kind] = {k: x.detach().numpy() for k, x in state[kind].items() if x is not None}
    return state | {"_modules": {name: _to_nested_dict(x) for name, x in module.named_children()}}


def _init_synthesis(
    checkout: Path, resolution: int, batch_size: int, use_float16: bool
) -> tuple[Any, torch.Tensor, Any]:
    generator = _init_networks(checkout, resolution, use_float16)[0].eval().requires_grad_(False)
    shared = _to_nested_dict(generator), _sample_normal(batch_size, generator.num_ws, 512)
    return generator.synthesis.to(DEVICE), torch.tensor(shared[1]).to(DEVICE), shared


def prepare_synthesis(
    checkout: Path, resolution: int, batch_size: int, use_float16: bool
) -> tuple[Workload, Any]:
    network, w, shared = _init_synthesis(checkout, resolution, batch_size, use_float16)
    return lambda: _synchronize_device(network(w, noise_mode="const").permute(0, 2, 3, 1)), shared


def prepare_openvino(checkout: Path, resolution: int, precision: str) -> tuple[Workload, Any]:
    """Build a static OpenVINO graph of NVIDIA's weights. Their module has dynamic filter shapes."""
    runtime, ops = map(importlib.import_module, ("openvino", "openvino.opset13"))
    generator = _init_networks(checkout, resolution)[0].eval().requires_grad_(False)
    shared = _to_nested_dict(generator), _sample_normal(1, generator.num_ws, 512)
    w, taps = ops.parameter(shared[1].shape, np.float32), np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16

    def make_constant(x: Any, *shape: int) -> Any:
        return ops.constant(np.array(x, np.float32).reshape(shape or np.shape(x)))

    def make_blur_filters(x: Any) -> Any:
        return make_constant(np.tile(taps, (x.shape[1], 1, 1, 1, 1)))

    def make_conv_args(stride: int, padding: int) -> tuple:
        return [stride] * 2, [padding] * 2, [padding] * 2, [1, 1]

    def to_per_channel(x: Any) -> Any:
        return ops.reshape(x, [1, -1, 1, 1], False)

    def compute_style(layer: Any, layer_index: int) -> Any:
        kernel = make_constant(layer.affine.weight * layer.affine.weight_gain)
        bias = make_constant(layer.affine.bias)
        return ops.matmul(ops.gather(w, layer_index, 1), kernel, False, True) + bias

    def apply_modulated_conv(x: Any, layer: Any, layer_index: int) -> Any:
        s = compute_style(layer, layer_index)
        squared_norm = ops.matmul(
            s * s, make_constant(layer.weight.square().sum((2, 3))), False, True
        )
        x = x * to_per_channel(s)
        if layer.up == 2:
            strides, *conv_args = make_conv_args(2, 0)
            x = ops.convolution_backprop_data(
                x, make_constant(layer.weight.transpose(0, 1)), strides, None, *conv_args
            )
            x = ops.group_convolution(x, make_blur_filters(x), *make_conv_args(1, 1))
        else:
            x = ops.convolution(x, make_constant(layer.weight), *make_conv_args(1, 1))
        x = x * to_per_channel(ops.power(squared_norm + make_constant(1e-8), make_constant(-0.5)))
        noise = make_constant(layer.noise_const * layer.noise_strength)
        x = x + noise + make_constant(layer.bias, 1, -1, 1, 1)
        return ops.prelu(x, make_constant([0.2])) * make_constant(2**0.5)

    x, image = make_constant(generator.synthesis.b4.const[None]), None
    for level, block in enumerate(generator.synthesis.children()):
        x = apply_modulated_conv(x, block.conv0, 2 * level - 1) if level else x
        x = apply_modulated_conv(x, block.conv1, 2 * level)
        kernel = make_constant(block.torgb.weight * block.torgb.weight_gain)
        style = to_per_channel(compute_style(block.torgb, 2 * level + 1))
        rgb = ops.convolution(x * style, kernel, *make_conv_args(1, 0))
        rgb = rgb + make_constant(block.torgb.bias, 1, -1, 1, 1)
        if image is not None:
            strides, *conv_args = make_conv_args(2, 1)
            rgb = rgb + ops.group_convolution_backprop_data(
                image, make_blur_filters(image), strides, None, *conv_args
            )
        image = rgb
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    compiled = runtime.Core().compile_model(runtime.Model([image], [w]), "CPU", settings)
    return lambda: compiled(shared[1], share_outputs=True)[0].transpose(0, 2, 3, 1), shared


def prepare_inversion(
    checkout: Path, resolution: int, batch_size: int, use_float16: bool, steps: int
) -> tuple[Workload, Any]:
    """Prepare gradient descent on a squared error. The workload returns the latent offset."""
    network, w, shared = _init_synthesis(checkout, resolution, batch_size, use_float16)

    def run_workload() -> torch.Tensor:
        offset = torch.zeros_like(w, requires_grad=True)
        for _ in range(steps):
            loss = network(w + offset, noise_mode="const").square().mean()
            offset = offset - LEARNING_RATE * torch.autograd.grad(loss, offset)[0]
        return _synchronize_device(offset.detach())

    return run_workload, shared


def prepare_encoding(checkout: Path, batch_size: int) -> tuple[Workload, Any]:
    """Prepare Chai's encoder or e4e, whichever `checkout` contains."""
    images = np.tanh(_sample_normal(batch_size, 256, 256, 3))
    is_pyramid = (checkout / "models").exists()
    inputs = torch.tensor(images).permute(0, 3, 1, 2)
    with mock.patch("torch.utils.cpp_extension.load"):  # The encoders use no custom CUDA kernels.
        if is_pyramid:
            encoders = _import_from_checkout(checkout, "models.encoders.psp_encoders")
            network = encoders.Encoder4Editing(50, "ir_se", argparse.Namespace(stylegan_size=1024))
        else:
            alexnet = _import_from_checkout(checkout, "torchvision.models.alexnet")
            alexnet.model_urls = {}  # torchvision has removed it.
            encoders = _import_from_checkout(checkout, "networks.stylegan_networks")
            network = encoders.get_stylegan_encoder(18 * 512, halfsize=False, channels_in=4)
            inputs = torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1)
    tensors = {name: x.numpy() for name, x in network.state_dict().items()}
    network = network.eval().requires_grad_(False).to(DEVICE)
    inputs = inputs.contiguous().to(DEVICE)
    return lambda: _synchronize_device(network(inputs)), (is_pyramid, tensors, images)


def prepare_directions() -> tuple[Workload, Any]:
    pairs = _sample_normal(2, 256, 10, 18, 512)
    pairs[0] += 1
    w_positive, w_negative = torch.tensor(pairs).to(DEVICE)

    def run_workload() -> torch.Tensor:
        differences = torch.nn.functional.normalize((w_positive - w_negative).flatten(2), dim=2)
        vectors = torch.linalg.svd(differences, full_matrices=False).Vh[:, 0]
        return _synchronize_device(vectors * vectors.sum(1, keepdim=True).sign())

    return run_workload, pairs


def prepare_styles(count: int) -> tuple[Workload, Any]:
    """Prepare FLAME's equation 4 in NumPy, for 15 styles."""
    offsets, rng = _sample_normal(15, 18, 512) + 1, np.random.default_rng(0)
    tangents, center = offsets.reshape(15, -1), offsets.mean(0).ravel()

    def run_workload() -> np.ndarray:
        points = rng.uniform(-0.35, 0.35, (count, 15)).astype(np.float32) @ tangents
        points += center
        points /= np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
        return points

    return run_workload, offsets


def prepare_training(checkout: Path, batch_size: int) -> tuple[Workload, Any]:
    """Prepare a step of both networks at 64 px, with Adam and the EMA but no regularizers."""
    generator, make_discriminator = _init_networks(checkout, 64, channel_base=2048, channel_max=256)
    shared = _to_nested_dict(generator), np.tanh(_sample_normal(batch_size, 64, 64, 3))
    generator, discriminator = generator.to(DEVICE), make_discriminator().to(DEVICE)
    ema_generator = copy.deepcopy(generator).requires_grad_(False)
    is_stylegan3 = _is_stylegan3(checkout)
    generator_modules = [generator] if is_stylegan3 else [generator.mapping, generator.synthesis]
    loss = _import_from_checkout(checkout, "training.loss").StyleGAN2Loss(
        DEVICE, *generator_modules, discriminator, pl_weight=0
    )
    phases = {
        "Gmain": generator.requires_grad_(False),
        "Dmain": discriminator.requires_grad_(False),
    }
    optimizers = {
        k: torch.optim.Adam(x.parameters(), 0.002, (0.0, 0.99)) for k, x in phases.items()
    }
    reals = torch.tensor(shared[1]).permute(0, 3, 1, 2).contiguous().to(DEVICE)
    labels, options = reals[:, :0, 0, 0], {"cur_nimg": 0} if is_stylegan3 else {"sync": True}

    def run_workload() -> torch.Tensor:
        for phase, network in phases.items():
            optimizers[phase].zero_grad()
            network.requires_grad_(True)
            z = torch.randn(batch_size, 512, device=DEVICE)
            loss.accumulate_gradients(phase, reals, labels, z, labels, gain=1, **options)
            network.requires_grad_(False)
            optimizers[phase].step()
        for ema, weights in zip(ema_generator.parameters(), generator.parameters(), strict=True):
            ema.lerp_(weights, 0.01)
        return _synchronize_device(generator.mapping.w_avg)

    return run_workload, shared

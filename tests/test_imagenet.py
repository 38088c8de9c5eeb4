"""Encoders that start from a ResNet in torchvision's layout."""

import numpy as np
import pytest
import safetensors.numpy
import scipy

import flamejax
from flamejax.files import imagenet
from flamejax.networks.resnet import IMAGENET_MEAN, IMAGENET_STD, extract_resnet_features
from flamejax.training import EncoderRecipe, Run, train_encoder
from tests.helpers import assert_close, init_random_weights, sample_normal


def make_resnet_tensors():
    rng, tensors = np.random.default_rng(0), {}

    def add_layer(conv, norm, *shape):
        tensors[f"{conv}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{name}"] = rng.uniform(0.5, 1, shape[0])

    add_layer("conv1", "bn1", 4, 3, 7, 7)
    for stage, (inputs, outputs) in enumerate([(4, 4), (4, 6), (6, 8)], 1):
        block = f"layer{stage}.0"
        add_layer(f"{block}.conv1", f"{block}.bn1", outputs, inputs, 3, 3)
        add_layer(f"{block}.conv2", f"{block}.bn2", outputs, outputs, 3, 3)
        if stage > 1:
            add_layer(f"{block}.downsample.0", f"{block}.downsample.1", outputs, inputs, 1, 1)
    return {name: np.float32(x) for name, x in tensors.items()}


def compute_reference_features(tensors, image):
    """Compute torchvision's first three stages in NumPy, for one image `(3, size, size)`."""

    def get_windows(x, size, stride):
        padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
        return windows[:, ::stride, ::stride]

    def apply_layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = np.einsum("cyxij,ocij->yxo", get_windows(x, kernel.shape[-1], stride), kernel)
        x = (x - tensors[f"{norm}.running_mean"]) / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return np.moveaxis(x * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"], -1, 0)

    x = get_windows(apply_layer(image, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for stage, stride in ((1, 1), (2, 2), (3, 2)):
        block = f"layer{stage}.0"
        y = apply_layer(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        if stage > 1:
            x = apply_layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + apply_layer(y, f"{block}.conv2", f"{block}.bn2")).clip(0)
    return np.moveaxis(x, 0, -1)


def test_port_matches_reference_implementation(tmp_path):
    tensors, images = make_resnet_tensors(), np.tanh(sample_normal(1, 32, 32, 3))
    resnet = imagenet.port_imagenet_resnet(tensors, 32, tmp_path)
    normalized = ((images[0] + 1) / 2 - IMAGENET_MEAN) / IMAGENET_STD
    expected = compute_reference_features(tensors, np.moveaxis(normalized, -1, 0))
    actual = extract_resnet_features(resnet.config, resnet.params, images)[-1][0]
    assert_close(actual, expected, 1e-4)


@pytest.mark.slow
def test_imagenet_encoder_trains_saves_and_resumes(model_8px, tmp_path, monkeypatch):
    safetensors.numpy.save_file(make_resnet_tensors(), path := tmp_path / "resnet.safetensors")
    monkeypatch.setattr(imagenet, "download_hub_file", lambda file: path)
    w = flamejax.map_latents(model_8px.generator, sample_normal(32, 6))
    images = flamejax.synthesize(model_8px.generator, w).clip(-1, 1)
    data = flamejax.data.Dataset(list(map(flamejax.to_image, images)))
    recipe = EncoderRecipe(imagenet=True, size=64, perceptual=1, blurred=0.5, learning_rate=1e-5)
    run = Run(out=tmp_path / "run", steps=2, batch=4)
    trained = train_encoder(model_8px, data, run, recipe)
    predicted = flamejax.encode(flamejax.load(tmp_path / "run/model").encoder, images)
    assert scipy.stats.pearsonr(*((x - x.mean(0)[None]).ravel() for x in (predicted, w)))[0] > 0.3

    monkeypatch.setattr("flamejax.training.encoders.transfer_encoder", None)
    resumed = train_encoder(model_8px, data, run, recipe)
    assert_close(*(flamejax.encode(x.encoder, images) for x in (resumed, trained)), 1e-6)


@pytest.mark.slow
def test_run_resumes_after_model_gets_another_encoder(model_8px, tmp_path):
    data = flamejax.data.Dataset(list(map(flamejax.to_image, sample_normal(4, 16, 16, 3))))
    first = train_encoder(model_8px, data, Run(out=tmp_path, steps=1, batch=4))
    (tmp_path / "model").rename(tmp_path / "previous")
    config = flamejax.networks.ResNetConfig(model_8px.generator.config.code_shape, (4,), (1,), 16)
    updated = model_8px.replace(encoder=init_random_weights(flamejax.networks.init_encoder, config))
    resumed = train_encoder(updated, data, Run(out=tmp_path, steps=2, batch=4, accept_changes=True))
    assert resumed.encoder.config == first.encoder.config

"""Training commands: bit-exact resuming, independence of sharding, and convergence."""

import csv
import os
import socket
import subprocess
import sys
import time

import chex
import numpy as np
import pytest

import flamejax
from flamejax.cli.train import main
from flamejax.data.datasets import open_dataset
from flamejax.files.migrations import load_state_arrays
from flamejax.metrics import classify, load_judge
from flamejax.model import hash_mapping_network
from flamejax.training import EncoderRecipe, Run, load_discriminator, train_encoder
from flamejax.training.transfer import transfer_encoder
from tests.helpers import (
    assert_cli_error,
    compute_relative_error,
    run_cli,
    sample_normal,
    write_photos,
)


@pytest.fixture(scope="module")
def dataset_directory(model_4px, tmp_path_factory):
    directory = write_photos(tmp_path_factory.mktemp("data"), 6)
    (directory / "labels.csv").write_text(
        "file,odd\n" + "\n".join(f"{n}.png,{n % 2}" for n in range(6))
    )
    flamejax.save(directory / "parent", model_4px)
    return directory


def make_generator_arguments(dataset_directory, output_directory):
    options = (
        "--start",
        dataset_directory / "parent",
        "--batch",
        32,
        "--save-every",
        2,
        "--head-start",
        2,
        "--frozen-levels",
        1,
    )
    return (
        "generator",
        "--data",
        dataset_directory,
        "--out",
        output_directory,
        "--steps",
        6,
        *options,
    )


def launch_training(*args, devices=1):
    command = [sys.executable, "-m", "flamejax.train", *map(str, args)]
    environment = {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "no_proxy": "127.0.0.1",
    }
    return subprocess.Popen(command, env=os.environ | environment)


def read_metrics(directory):
    with (directory / "metrics.csv").open() as file:
        return np.array([list(row.values()) for row in csv.DictReader(file)], float)


@pytest.fixture(scope="module")
def reference_run(dataset_directory, tmp_path_factory):
    """An uninterrupted run on one device."""
    output_directory = tmp_path_factory.mktemp("reference")
    run_cli(main, *make_generator_arguments(dataset_directory, output_directory))
    return output_directory


@pytest.mark.slow
def test_killed_run_resumes_to_identical_weights(dataset_directory, reference_run, tmp_path):
    process = launch_training(*make_generator_arguments(dataset_directory, tmp_path))
    while process.poll() is None and not any(tmp_path.glob("checkpoint-*")):
        time.sleep(0.002)
    process.kill()
    process.wait()
    assert not (tmp_path / "model").exists()
    run_cli(main, *make_generator_arguments(dataset_directory, tmp_path))
    chex.assert_trees_all_equal(
        flamejax.load(tmp_path / "model"), flamejax.load(reference_run / "model")
    )
    np.testing.assert_array_equal(read_metrics(tmp_path), read_metrics(reference_run))


@pytest.mark.slow
def test_two_hosts_with_accumulation_match_single_device(
    dataset_directory, reference_run, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = (
        *make_generator_arguments(dataset_directory, tmp_path),
        "--accumulate",
        2,
        "--coordinator",
        address,
        2,
    )
    hosts = [launch_training(*options, n, devices=2) for n in (0, 1)]
    try:
        assert [host.wait(200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    actual, expected = (
        load_state_arrays(directory / "checkpoint-000000006")
        for directory in (tmp_path, reference_run)
    )
    chex.assert_trees_all_close(actual, expected, atol=1e-4, rtol=1e-3)
    np.testing.assert_allclose(read_metrics(tmp_path), read_metrics(reference_run), rtol=1e-3)


def test_resume_with_changed_options_lists_each_change(dataset_directory, reference_run):
    changes = "--r1", 5, "--learning-rate", 0.1, "--emphasise", "odd=2", "--domain", "cars"
    error = assert_cli_error(
        main, *make_generator_arguments(dataset_directory, reference_run), *changes
    )
    for message in ("r1 = 1, not 5", "rate = 0.002, not 0.1", "{'odd': 2", "not cars", "--out"):
        assert message in error


def test_fine_tuning_preserves_latent_space_and_checkpoints_load_as_models(
    model_4px, reference_run
):
    checkpoints = [
        flamejax.load(directory) for directory in sorted(reference_run.glob("checkpoint-*"))
    ]
    before, after_warmup, later, _ = (
        x.generator.params["synthesis"] for x in (model_4px, *checkpoints)
    )
    chex.assert_trees_all_equal(after_warmup, before)  # The warmup is 2 of 6 steps.
    assert compute_relative_error(later["rgb0"]["kernel"], before["rgb0"]["kernel"]) > 1e-4
    chex.assert_trees_all_equal(later | {"rgb0": None}, before | {"rgb0": None})
    assert hash_mapping_network(checkpoints[-1].generator) == hash_mapping_network(
        model_4px.generator
    )
    chex.assert_trees_all_equal(checkpoints[-1].directions, model_4px.directions)
    assert list(checkpoints[-1].styles) == ["hat"]
    chex.assert_trees_all_equal(checkpoints[-1], flamejax.load(reference_run / "model"))
    chex.assert_trees_all_equal(load_discriminator(reference_run), checkpoints[-1].discriminator)


@pytest.mark.slow
def test_encoder_training_reduces_error_and_freezes_generator(
    dataset_directory, model_8px, model_directory, tmp_path
):
    options = "--new", "--widths", 16, "--depths", 1, "--batch", 8, "--learning-rate", 0.01
    arguments = (
        "--model",
        model_directory,
        "--data",
        dataset_directory,
        "--out",
        tmp_path,
        "--steps",
        60,
    )
    run_cli(
        main, "encoder", *arguments, *options, "--samples", 0, "--offsets", 0
    )  # The photos are noise.
    trained = flamejax.load(tmp_path / "model")
    chex.assert_trees_all_equal(trained.replace(encoder=None), model_8px.replace(encoder=None))
    images = open_dataset([dataset_directory]).images(range(6), 8)
    reconstructed = flamejax.synthesize(
        model_8px.generator, flamejax.encode(trained.encoder, images)
    )
    mean = flamejax.synthesize(
        model_8px.generator, np.broadcast_to(model_8px.generator.w_mean, (6, 4, 12))
    )
    assert compute_relative_error(reconstructed, images) < 0.9 * compute_relative_error(
        mean, images
    )


@pytest.mark.slow
def test_encoder_recovers_sampled_latents_near_w(dataset_directory, model_with_discriminator):
    recipe = EncoderRecipe(new=True, widths=(16,), depths=(1,), size=8, learning_rate=0.02)
    history = []
    run = Run(
        steps=150,
        batch=16,
        progress=lambda completed_steps, steps, metrics: history.append(metrics),
    )
    encoder = train_encoder(
        model_with_discriminator, open_dataset([dataset_directory]), run, recipe
    ).encoder
    w = flamejax.map_latents(model_with_discriminator.generator, sample_normal(64, 6))
    predicted = flamejax.encode(
        encoder, flamejax.synthesize(model_with_discriminator.generator, w).clip(-1, 1)
    )
    assert encoder.config.size == 8
    assert np.mean((predicted - w) ** 2) < 0.6 * w.var(0).mean()
    assert predicted.var(1).mean() < 0.05 * w.var(0).mean()
    assert history[-1]["features"] < history[0]["features"]


def check_transferred_encoder(encoder, model):
    w = flamejax.map_latents(model.generator, sample_normal(256, 6))
    predicted = flamejax.encode(encoder, flamejax.synthesize(model.generator, w).clip(-1, 1))
    assert np.mean((predicted - w) ** 2) < 0.9 * w.var(0).mean()
    assert predicted.var(1).max() < 1e-10


def test_transfer_encoder_predicts_latents_of_other_generator(model_8px, model_4px):
    check_transferred_encoder(transfer_encoder(model_8px.encoder, model_4px.generator), model_4px)


@pytest.mark.slow
def test_transferred_encoder_predicts_latents_at_first_step(
    dataset_directory, model_directory, model_4px, tmp_path
):
    start = (
        "encoder",
        "--data",
        dataset_directory,
        "--model",
        dataset_directory / "parent",
        "--out",
        tmp_path,
        "--steps",
        1,
    )
    assert "with an encoder" in assert_cli_error(
        main, *start, "--encoder-from", dataset_directory / "parent"
    )
    run_cli(main, *start, "--encoder-from", model_directory, "--learning-rate", 1e-9)
    check_transferred_encoder(flamejax.load(tmp_path / "model").encoder, model_4px)


@pytest.mark.slow
def test_classifier_learns_training_labels(dataset_directory, tmp_path):
    run_cli(
        main,
        "judge",
        "--data",
        dataset_directory,
        "--out",
        tmp_path,
        "--steps",
        100,
        "--batch",
        6,
        "--no-mirror",
    )
    classifier = load_judge(tmp_path / "model")
    logits = classify(classifier, open_dataset([dataset_directory]).images(range(6), 64))
    assert (classifier.attributes, (logits[:, 0] > 0).tolist()) == (("odd",), [False, True] * 3)

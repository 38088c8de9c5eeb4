"""Adversarial training: convergence, default options, augmentation and growing."""

import dataclasses

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import flamejax
from flamejax.data import Dataset
from flamejax.networks.discriminator import DiscriminatorConfig, init_discriminator
from flamejax.networks.resample import upsample
from flamejax.training import (
    GeneratorRecipe,
    Run,
    adversarial,
    generators,
    grow_model,
    train_generator,
)
from flamejax.training.adversarial import make_generator_task
from flamejax.training.augment import augment
from flamejax.training.step import compile_step, init_train_state
from flamejax.training.tasks import StepContext
from tests.helpers import assert_close, init_random_weights, sample_normal

TASK_OPTIONS = {"learning_rate": 0.02, "discriminator_rate": 0.02, "r1": 0.1, "path_length": 2}
PHOTOS = Dataset(np.random.default_rng(0).integers(0, 256, (400, 8, 8, 3), np.uint8))


def make_single_device_mesh():
    return Mesh(jax.devices()[:1], ("data",))


@pytest.mark.slow
def test_gan_learns_color_distribution_and_fails_with_negated_loss(model_4px):
    mean, std = np.array([[0.5, -0.4, 0.2], [0.3, 0.1, 0.2]], np.float32)
    run, generator = Run(steps=500, batch=16), model_4px.generator
    task = make_generator_task(
        generator, model_4px.discriminator, run, half_life=500, **TASK_OPTIONS
    )

    def compute_loss(params, frozen_params, batch, step):
        total, metrics = task.loss(params, frozen_params, batch, step)
        return total - 2 * sum(metrics[name] * x for name, x in batch["flip"].items()), metrics

    step = compile_step(
        dataclasses.replace(task, loss=compute_loss), make_single_device_mesh(), run
    )

    def compute_color_error(negated_loss):
        """Train, and return the maximum error in the mean and std of the samples' colors."""
        state = jax.device_put(jax.tree.map(np.array, init_train_state(task)), replicated)
        flip = {
            x: np.full(16, x == negated_loss, np.float32) for x in ("generator", "discriminator")
        }
        for step_index in range(run.steps):
            images = np.tile(mean + std * sample_normal(16, 1, 1, 3, seed=step_index), (1, 4, 4, 1))
            state, _ = step(state, task.frozen_params, {"images": images, "flip": flip}, False)
        trained = generator.replace(params=jax.device_get(state.ema_params["generator"]))
        samples = flamejax.synthesize(trained, flamejax.map_latents(trained, sample_normal(200, 6)))
        colors = np.mean(np.asarray(samples), (1, 2))
        return np.abs([colors.mean(0) - mean, colors.std(0) - std]).max()

    replicated = NamedSharding(make_single_device_mesh(), PartitionSpec())
    assert compute_color_error(None) < 0.15
    assert min(compute_color_error("generator"), compute_color_error("discriminator")) > 0.5


@pytest.fixture
def plan_training(monkeypatch):
    """Return a function that records the task and options of `train_generator` without training."""

    def make_plan(data=PHOTOS, run=Run(), start=None, **recipe):
        plan = {}

        def record_task(task, batches, run):
            plan.update(task.settings, steps=run.length, task=task)
            return task.params

        def make_task(*networks, **options):
            plan.update(options)
            return make_generator_task(*networks, **options)

        monkeypatch.setattr(generators, "make_generator_task", make_task)
        monkeypatch.setattr(generators, "train", record_task)
        train_generator(data, run, GeneratorRecipe(**recipe), start=start)
        return plan

    return make_plan


def test_default_options_depend_on_start_model_and_dataset_size(
    plan_training, model_4px, model_64px
):
    def summarize_plan(**options):
        plan = plan_training(**options)
        names = "steps", "head_start", "learning_rate", "freeze_mapping", "augmented"
        return [plan[name] for name in names]

    large_dataset = Dataset([PHOTOS.photos[0]] * 28_000)
    assert summarize_plan(start=model_4px) == [1000, 0, 0.002, True, True]
    assert summarize_plan(start=model_4px.replace(discriminator=None)) == [
        1500,
        500,
        0.0005,
        True,
        True,
    ]
    assert summarize_plan(start=model_4px, data=large_dataset, continue_training=True) == [
        10_000,
        0,
        0.002,
        0,
        0,
    ]
    large = model_64px.replace(
        discriminator=init_random_weights(init_discriminator, DiscriminatorConfig((4,) * 5))
    )
    assert [
        plan_training(data, start=large)["frozen_levels"] for data in (PHOTOS, large_dataset)
    ] == [3, 0]
    weights = plan_training(start=model_4px)["task"].params["discriminator"]
    chex.assert_trees_all_equal(weights, model_4px.discriminator.params)
    for message, options in {
        "`head_start` must be less": {"head_start": 9, "run": Run(steps=9)},
        "those of `start`, 16,": {"widths": (8, 8, 8)},
        "has the widths 8,": {"discriminator_widths": (4,), "continue_training": True},
        "microbatch size is 1,": {"run": Run(accumulate=32)},
        "must be floats": {"data": lambda step: {"images": PHOTOS.photos[:32]}},
    }.items():
        with pytest.raises(flamejax.InputError, match=message):
            plan_training(start=model_4px, **options)


def test_stored_settings_are_independent_of_step_count(plan_training, model_4px):
    start = model_4px.replace(discriminator=None)
    short, long = (
        plan_training(run=Run(steps=n), start=start)["task"].settings for n in (40, 4000)
    )
    assert short == long


def test_augmentation_probability_follows_real_logit_sign(plan_training, model_4px):
    task = plan_training(start=model_4px)["task"]
    statistics = {"path_length": 1.0, "augmentation": 0.5}
    after = [
        task.update_statistics(statistics, {"real_sign": x}, False)["augmentation"]
        for x in (0.5, 0.7)
    ]
    assert after == pytest.approx([0.498, 0.502])


def test_augment_applies_transforms_with_given_probability():
    image, keys = sample_normal(8, 8, 3), jax.random.split(jax.random.key(0), 500)
    augment_batch = jax.jit(jax.vmap(augment, (0, None, None)))
    is_unchanged = [
        np.isclose(augment_batch(keys, image, p), image, atol=1e-5).all((1, 2, 3))
        for p in (0.0, 0.2)
    ]
    assert (is_unchanged[0].mean(), is_unchanged[1].mean()) == pytest.approx(
        (1, 0.9 * 0.85 * 0.8**4), abs=0.05
    )
    flat = np.asarray(
        augment_batch(keys, np.ones_like(image), 1.0)
    )  # The padding is never visible.
    assert flat.std((1, 2, 3)).max() < 1e-5 < flat.std()


def test_color_augmentation_is_disabled_in_final_steps(model_4px, monkeypatch):
    monkeypatch.setattr(adversarial, "discriminate", lambda _, x, dtype: x.mean((1, 2, 3)))
    options = {"half_life": 1, "augmented": True, **TASK_OPTIONS}
    task = make_generator_task(
        model_4px.generator, model_4px.discriminator, Run(steps=10, batch=16), **options
    )
    keys, real_images = jax.random.split(jax.random.key(0), 16), np.full((16, 4, 4, 3), 0.01, "f")

    @jax.jit
    def are_reals_positive(step_index):
        step = StepContext(step_index, keys, {"augmentation": 0.8}, False)
        return (
            task.loss(task.params, task.frozen_params, {"images": real_images}, step)[1][
                "real_sign"
            ].min()
            > 0
        )

    assert [are_reals_positive(step_index) for step_index in (0, 7, 8, 9)] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.slow
def test_grow_model_preserves_images_and_logits(model_4px, plan_training):
    grown = grow_model(jax.random.key(0), model_4px, 8)
    images = {}
    for name, model in (("old", model_4px), ("new", grown)):
        w = flamejax.map_latents(model.generator, sample_normal(4, 6))
        offsets = jax.device_get(
            [model.directions["smile"].offset, model.styles["hat"].center.offset]
        )
        images[name] = flamejax.synthesize(model.generator, np.asarray(w) + sum(offsets))
    assert_close(images["new"], jax.jit(upsample)(images["old"]), 1e-5)
    large = sample_normal(4, 8, 8, 3)
    expected = flamejax.discriminate(
        model_4px.discriminator, large.reshape(4, 4, 2, 4, 2, 3).mean((2, 4))
    )
    assert_close(flamejax.discriminate(grown.discriminator, large), expected, 1e-4)
    plan = plan_training(start=model_4px, widths=(16, 8), continue_training=True)
    assert (plan["discriminator_widths"], plan["head_start"]) == ((8, 6), 0)


@pytest.mark.slow
def test_bfloat16_train_step_lowers_for_tpu(model_4px, monkeypatch):
    monkeypatch.setattr(Run, "dtype", jnp.bfloat16)
    run, options = Run(batch=8, accumulate=2), {"half_life": 1, "augmented": True, **TASK_OPTIONS}
    task = make_generator_task(model_4px.generator, model_4px.discriminator, run, **options)
    arguments = (
        init_train_state(task),
        task.frozen_params,
        {"images": jnp.zeros((8, 4, 4, 3))},
        True,
    )
    exported = jax.export.export(
        compile_step(task, make_single_device_mesh(), run), platforms=["tpu"]
    )
    lines = exported(*arguments).mlir_module().splitlines()
    assert any("stablehlo.convolution" in line and "bf16" in line for line in lines)

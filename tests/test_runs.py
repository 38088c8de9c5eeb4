"""The training loop and the run directory, on a scalar task."""

import contextlib
import dataclasses
import errno
import os
import shutil
from types import SimpleNamespace
from unittest import mock

import chex
import fsspec
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import flamejax
from flamejax import InputError
from flamejax.cli import command, runs
from flamejax.data import open_dataset
from flamejax.files.checkpoints import save_checkpoint
from flamejax.files.gcs import as_path, list_directory
from flamejax.files.migrations import load_state_arrays
from flamejax.training import Run, Sampler, Task, distributed, make_image_batches, train
from tests.helpers import assert_cli_error, read_pixels, sample_normal, write_photos


def compute_loss(params, frozen_params, batch, step):
    """Return a loss that is minimal where `x` is the images' mean."""
    noise = jax.vmap(jax.random.normal)(step.keys) / 10
    return (params["x"] - batch["images"].mean((1, 2, 3)) + noise) ** 2, {}


TASK = Task(
    {"x": np.float32(4)},
    compute_loss,
    optax.sgd(0.1),
    save=lambda directory, params: save_checkpoint(directory, "toy", 1, {}, params),
    settings={"rate": 0.1},
)


def stop_at(last_step):
    def report_progress(completed_steps, steps, metrics):
        if completed_steps == last_step:
            raise KeyboardInterrupt

    return report_progress


def run_training(data, output_path, task=TASK, **options):
    run = Run(out=output_path, **{"steps": 4, "batch": 4, "save_every": 2} | options)
    data = data if isinstance(data, Sampler) else open_dataset(data)
    with contextlib.suppress(KeyboardInterrupt):
        return train(task, make_image_batches(data, 4, run), run)["x"]


def list_names(directory):
    return [child.name for child in list_directory(as_path(directory)) if child.name != ".lock"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 4)


@pytest.fixture(scope="module")
def reference_result(photos):
    """The result of a run in memory."""
    return run_training(photos, None)


@pytest.fixture(scope="module")
def _interrupted_run(photos, tmp_path_factory):
    run_training(photos, directory := tmp_path_factory.mktemp("interrupted"), progress=stop_at(3))
    return directory


@pytest.fixture
def interrupted_run(_interrupted_run, tmp_path):
    """A run that was stopped after its first checkpoint."""
    return shutil.copytree(_interrupted_run, tmp_path / "run")


def test_train_accepts_batch_function_and_accumulates_gradients(capsys):
    def sample_batch(step):
        return {"images": 2 + sample_normal(8, 1, 1, 1, seed=step) / 10}

    progress_calls = []
    run = Run(steps=40, batch=8, progress=lambda *args: progress_calls.append(args))
    unsplit, accumulated = (
        train(TASK, sample_batch, dataclasses.replace(run, accumulate=n)) for n in (1, 4)
    )
    assert unsplit["x"] == pytest.approx(2, abs=0.05)
    assert accumulated["x"] == pytest.approx(unsplit["x"], rel=1e-6)
    assert [args[:2] for args in progress_calls[:40]] == [
        (completed_steps, 40) for completed_steps in range(1, 41)
    ]
    assert progress_calls[40][2] == pytest.approx(progress_calls[0][2])
    assert capsys.readouterr() == ("", "")
    with pytest.raises(InputError, match="multiple of 3"):
        train(TASK, sample_batch, Run(batch=8, accumulate=3))
    with pytest.raises(InputError, match="`batch` is 32"):
        train(TASK, sample_batch, Run())


def test_resume_rejects_changed_settings_and_accepts_moved_data(
    photos, interrupted_run, reference_result, tmp_path
):
    other = write_photos(shutil.copytree(photos, tmp_path / "other"), 1, seed=9)
    changes = {
        "other data": {"data": other},
        "rate = 0.1, not 0.2": {"task": dataclasses.replace(TASK, settings={"rate": 0.2})},
        "mirror = True": {"data": Sampler(open_dataset(photos), mirror=False)},
        "seed = 0, not 1": {"seed": 1},
    }
    for message, change in changes.items():
        with pytest.raises(InputError, match=f"{message}.*accept_changes"):
            run_training(**{"data": photos, "output_path": interrupted_run} | change)
    assert (
        run_training(
            other, shutil.copytree(interrupted_run, tmp_path / "copy"), accept_changes=True
        )
        != reference_result
    )
    assert (
        run_training(shutil.make_archive(tmp_path / "moved", "zip", photos), interrupted_run)
        == reference_result
    )
    for message, change in changes.items():  # A finished run accepts no change.
        with pytest.raises(InputError, match=message):
            run_training(
                **{"data": photos, "output_path": interrupted_run} | change, accept_changes=True
            )
    with pytest.raises(InputError, match="model already exists"):
        run_training(photos, interrupted_run, steps=5)
    with pytest.raises(InputError, match="already exists"):
        run_training(photos, other)
    assert len(list(other.iterdir())) == 4


def test_run_inside_dataset_previews_microbatches_and_prunes_checkpoints(photos, tmp_path):
    def render_preview(params, frozen_params, examples):
        assert len(examples) == 2
        return examples[:, None]

    grays = np.linspace(-1, 1, 3)[:, None, None, None] * np.ones((4, 4, 3))
    task = dataclasses.replace(TASK, preview=render_preview, examples=grays)
    data, options = shutil.copytree(photos, tmp_path / "data"), {"accumulate": 2, "save_every": 1}
    run_training(data, data / "run", task, keep=2, progress=stop_at(2), **options)
    run_training(data, data / "run", task, steps=3, **options)
    assert list_names(data / "run")[:3] == [
        *(f"checkpoint-00000000{n}" for n in "23"),
        "config.json",
    ]
    assert read_pixels(data / "run/samples/000000003.png")[64, 64::132, 0].tolist() == [0, 128, 255]
    assert len(open_dataset(data)) == 4


def test_file_manager_metadata_does_not_make_directory_nonempty(photos, reference_result, tmp_path):
    for name in (".DS_Store", "Thumbs.db", ".gitkeep"):
        (tmp_path / name).touch()
    assert run_training(photos, tmp_path, progress=stop_at(3)) is None
    (tmp_path / "model").mkdir()
    (tmp_path / "model/.DS_Store").touch()
    assert run_training(photos, tmp_path) == reference_result
    assert list_names(tmp_path / "model") == ["arrays", "config.json"]


def test_run_directory_is_locked_and_temporary_files_are_removed(
    photos, interrupted_run, reference_result
):
    (interrupted_run / ".draft-0/state").mkdir(parents=True)
    errors = []

    def start_second_run(*_):
        with pytest.raises(InputError, match="Another run is using") as error:
            run_training(photos, interrupted_run)
        errors.append(error)

    assert run_training(photos, interrupted_run, progress=start_second_run) == reference_result
    assert len(errors) == 2
    assert not list(interrupted_run.glob(".draft*"))


@pytest.mark.parametrize(
    "csv_text", ["step,loss\r\n1,7\r\n2,0.5\r\n3,9\r\n", '\ufeff"step";"loss"\r1;7\r\r2;0,5']
)
def test_resume_reads_metrics_rewritten_by_spreadsheet(photos, interrupted_run, csv_text):
    (interrupted_run / "metrics.csv").write_bytes(csv_text.encode())
    run_training(photos, interrupted_run)
    table = np.loadtxt(interrupted_run / "metrics.csv", delimiter=",", skiprows=1)
    assert (table[:, 0].tolist(), table[:2, 1].tolist()) == ([1, 2, 3, 4], [7, 0.5])
    assert table[2, 1] != 9


def test_non_finite_loss_preserves_last_checkpoint(photos, tmp_path):
    def compute_diverging_loss(params, frozen_params, batch, step):
        return jnp.full(len(step.keys), params["x"] + 0 * jnp.log(params["x"])), {}

    task = Task({"x": np.float32(4.5)}, compute_diverging_loss, optax.sgd(1))
    with pytest.raises(InputError, match="finite at step 6"):
        run_training(photos, tmp_path, task, steps=9, save_every=4)
    (checkpoint,) = tmp_path.glob("checkpoint-*")
    assert load_state_arrays(checkpoint)["params.x"] == 0.5


@pytest.mark.parametrize("limit", [10, 20_000])
def test_failed_write_exits_with_single_line_error_and_leaves_no_file(tmp_path, limit, caplog):
    def save():
        save_checkpoint(tmp_path / "model", "toy", 1, {}, {"x": sample_normal(50_000)})

    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        message = assert_cli_error(lambda args: command.run_command(save, "save", args))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert message == f"error: {tmp_path / 'model'}: {os.strerror(errno.EFBIG)}."
    assert (list_names(tmp_path), caplog.text) == ([], "")


class FakeGCSFileSystem(MemoryFileSystem):
    """An in-memory fake of Google Cloud Storage."""

    protocol = "gcs"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))


def test_runs_and_models_work_on_gcs(photos, reference_result, model_8px, monkeypatch):
    monkeypatch.setenv("EPATH_USE_TF", "0")
    fsspec.register_implementation("gcs", FakeGCSFileSystem, clobber=True)
    flamejax.save("gs://bucket/model", model_8px)
    chex.assert_trees_all_equal(flamejax.load("gs://bucket/model"), model_8px)

    def start_second_run(completed_steps, *_):
        if completed_steps == 3:
            (run / "checkpoint-000000004/state/half").write_text("of an upload")
            assert run_training(photos, "gs://bucket/run", keep=1) == reference_result

    with pytest.raises(InputError, match="neither a local path"):
        flamejax.save("s3://bucket/model", model_8px)
    run = as_path("gs://bucket/run")
    with pytest.raises(InputError, match="Another run is using gs://bucket/run"):
        run_training(photos, run, progress=start_second_run)
    assert list_names(run) == ["checkpoint-000000004", "config.json", "metrics.csv", "model"]
    assert "half" not in list_names(run / "checkpoint-000000004/state")


@pytest.mark.parametrize("method", ["exists", "ls", "_open"])
def test_gcs_http_error_exits_with_single_line_error(model_8px, monkeypatch, method):
    retry = pytest.importorskip("gcsfs.retry")

    def raise_http_error(*args, **kwargs):
        raise retry.HttpError({"code": 401, "message": "Anonymous caller"})

    def save_model() -> None:
        flamejax.save("gs://denied/model", model_8px)

    monkeypatch.setenv("EPATH_USE_TF", "0")
    fsspec.register_implementation("gcs", FakeGCSFileSystem, clobber=True)
    monkeypatch.setattr(FakeGCSFileSystem, "exists", lambda *_: method == "ls")
    monkeypatch.setattr(FakeGCSFileSystem, method, raise_http_error)
    message = assert_cli_error(lambda args: command.run_command(save_model, "save", args))
    assert message.startswith("error: gs://denied/model")
    assert message.endswith(": Anonymous caller, 401.")


@pytest.mark.parametrize("coordinator", [None, ("127.0.0.1:1", 2, 1)])
def test_open_mpi_processes_partition_gpu_device_files(tmp_path, monkeypatch, coordinator):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    environment = {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}
    monkeypatch.setattr(distributed, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(distributed, "_DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    distributed.initialize_distributed(coordinator)
    assert initialize.call_args.kwargs["local_device_ids"] == [2, 3]
    initialize.side_effect = RuntimeError("Open MPI 5 or newer requires mpi4py.")
    with pytest.raises(InputError, match=r"\(Open MPI 5 or newer requires mpi4py\)"):
        distributed.initialize_distributed(coordinator)


@pytest.mark.parametrize(
    ("task_count", "overrides", "device_ids"),
    [
        (2, {}, []),
        (4, {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [2, 3]),
        (4, {"CUDA_VISIBLE_DEVICES": "5"}, []),
        (4, {"CUDA_VISIBLE_DEVICES": "6,7", "SLURM_GPUS_PER_TASK": "2"}, []),
        (4, {}, None),
        (2, {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
    ],
)
def test_slurm_processes_partition_node_gpus(
    task_count, overrides, device_ids, monkeypatch, tmp_path
):
    monkeypatch.setattr(distributed, "_DEVICE_DIRECTORY", tmp_path)
    calls = []
    slurm = {"SLURM_NTASKS": str(task_count), "SLURM_STEP_NUM_NODES": "2"}
    slurm["SLURM_LOCALID"] = str(task_count // 2 - 1)
    monkeypatch.setattr(distributed, "os", SimpleNamespace(environ=slurm | overrides))
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    distributed.initialize_distributed()
    assert calls == [{"local_device_ids": device_ids, "cluster_detection_method": None}]


@pytest.mark.parametrize("shared_directory", [None, "/seen/by/all"])
def test_distributed_run_disables_per_host_compilation_cache(photos, shared_directory, monkeypatch):
    settings = {
        "jax_compilation_cache_dir": shared_directory
        or str(command.get_cache_directory("compiled"))
    }
    config = SimpleNamespace(values=settings, update=settings.__setitem__)
    monkeypatch.setattr(runs, "jax", SimpleNamespace(config=config))
    monkeypatch.setattr(runs, "initialize_distributed", lambda coordinator: None)
    with runs.TrainingOptions(data=[photos], out="unused", distributed=True).open_run():
        assert settings["jax_compilation_cache_dir"] == shared_directory


def test_bfloat16_requires_device_support(monkeypatch):
    def get_dtype(platform, float32=False, **overrides):
        device = SimpleNamespace(platform=platform, **overrides)
        monkeypatch.setattr(jax, "local_devices", lambda: [device])
        return Run(float32=float32).dtype

    assert get_dtype("cpu") == get_dtype("gpu", compute_capability="7.5") == jnp.float32
    assert get_dtype("tpu") == get_dtype("gpu", compute_capability="10.0") == jnp.bfloat16
    assert get_dtype("tpu", float32=True) == jnp.float32

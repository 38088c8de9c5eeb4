"""Naming and replacement of files in the output directory, and parsing of options."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import flamejax
from flamejax.cli.edit import main
from flamejax.cli.inputs import EditInput
from flamejax.cli.latents import LatentStore
from flamejax.cli.plans import parse_sweep
from tests.helpers import (
    assert_cli_error,
    read_pixels,
    run_cli,
    sample_normal,
    save_latents,
    write_photos,
)


@pytest.fixture
def run_edit(model_directory, tmp_path):
    def run(*args):
        run_cli(main, "--model", model_directory, "--out", tmp_path / "out", "--refine", 0, *args)
        files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
        return {path.relative_to(tmp_path / "out").as_posix(): path.read_bytes() for path in files}

    return run


def test_output_is_replaced_only_by_same_input(run_edit, model_8px, tmp_path):
    a, b = (write_photos(tmp_path / str(seed), 1, seed=seed) / "0.png" for seed in (1, 2))
    first = run_edit(a, "--edit", "smile")
    second = run_edit(b, "--edit", "smile")
    assert second["0.png"] == first["0.png"] != second["0-2.png"]
    third = run_edit(b, a, "--edit", "pose")
    assert third.keys() == second.keys()
    assert run_edit(b, "--edit", "smile")["0-2.png"] == second["0-2.png"] != third["0-2.png"]
    (tmp_path / "out/0.png").unlink()  # Its stored latent code still reserves the name.
    run_edit(b, "--seeds", 1)
    names, latents = flamejax.load_codes(tmp_path / "out/codes.npz", model_8px.generator)
    assert names == ["0", "0-2", "seed0001"]
    for photo, w in zip((a, b), latents, strict=False):
        assert np.allclose(w, flamejax.fit_photo(model_8px, photo, refine=0).codes[0], atol=1e-4)
    assert "seed0001-2.png" in run_edit("--seeds", 1, "--truncation", 1)


def test_latents_of_earlier_release_and_other_model_are_preserved(
    run_edit, model_8px, model_64px, tmp_path
):
    path = tmp_path / "out/codes.npz"
    save_latents(path, sample_normal(1, 4, 12), ["seed0001"], model_8px.generator)
    run_edit("--seeds", 1)
    assert flamejax.load_codes(path, model_8px.generator)[0] == ["seed0001", "seed0001-2"]
    save_latents(path, sample_normal(1, 10, 512), ["anna"], model_64px.generator)
    before = path.read_bytes()
    assert run_edit("--seeds", 2)["codes.npz"] == before
    assert flamejax.load_codes(path.with_stem("codes-2"), model_8px.generator)[0] == ["seed0002"]


def test_shorter_sweep_removes_only_stale_frames(run_edit, tmp_path):
    run_edit("--seeds", 1, "--edit", "smile=0:1:4", "--animate")
    Image.new("RGB", (2, 2)).save(tmp_path / "out/seed0001/009.png")
    files = run_edit("--seeds", 1, "--edit", "smile=0:1:2")
    frames = {f"seed0001/00{index}.png" for index in (0, 1, 9)}
    assert files.keys() == {"codes.npz", "sheet.png", "seed0001.png", *frames}


def test_repeated_options_accumulate_and_inputs_may_follow(run_edit, tmp_path):
    photo = write_photos(tmp_path / "in", 1) / "0.png"
    expected = run_edit(photo, "--edit", "smile=1", "pose=1")
    assert run_edit("--edit", "smile=1", "--edit", "pose=1", photo) == expected
    assert run_edit("--edit=smile=1", "--edit", "pose=1", photo.parent) == expected
    assert run_edit("--edit", "pose=1", photo) != expected


def test_jpeg_option_skips_transparent_photos(run_edit, tmp_path, capsys):
    directory = write_photos(tmp_path / "in", 2)
    Image.open(directory / "1.png").convert("RGBA").save(directory / "1.png")
    run_edit(directory, "--edit", "smile")
    assert {"0.jpg", "1.jpg"} & run_edit(directory, "--edit", "smile", "--jpeg").keys() == {"0.jpg"}
    assert "no transparency" in capsys.readouterr().err
    assert (
        np.abs(read_pixels(tmp_path / "out/0.jpg") - read_pixels(tmp_path / "out/0.png")).mean() < 4
    )


def test_direction_file_selects_model(model_8px, model_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FLAMEJAX_HOME", str(tmp_path / "home"))
    flamejax.save_direction(
        file := tmp_path / "a.npz", model_8px.directions["pose"], model_8px.generator
    )
    args = "--seeds", 1, "--edit", f"{file}=2", "--out", tmp_path / "out"
    assert "another generator" in assert_cli_error(main, *args)
    for name in ("second", "first"):
        shutil.copytree(model_directory, tmp_path / "home" / name)
    run_cli(main, *args)
    assert read_pixels(tmp_path / "out/seed0001.png").shape == (8, 8, 3)
    assert "Using --model first" in capsys.readouterr().err


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.from_regex(r"[a-z_]{1,8}|[\w =/:]{0,8}\.npz(:\w{1,3})?", fullmatch=True),
    st.floats(-1e6, 1e6),
    st.floats(-1e6, 1e6),
    st.integers(2, 256),
)
def test_parse_sweep_round_trips(name, first, last, count):
    assert parse_sweep(name) == (name, [1])
    assert parse_sweep(f"{name}={first}") == (name, [first])
    parsed_name, values = parse_sweep(f"{name}={first}:{last}:{count}")
    assert (parsed_name, values[0], values[-1], len(values)) == (name, first, last, count)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"=::-.e²٣ \0", "1", "9" * 5000, "inf", "a.pt"]), max_size=9))
def test_parse_sweep_returns_finite_values_or_raises_input_error(pieces):
    try:
        _, values = parse_sweep("a=" + "".join(pieces))
    except flamejax.InputError:
        return
    assert 1 <= len(values) <= 256
    assert np.isfinite(np.float32(values)).all()


def test_second_face_does_not_replace_latent_of_other_input(model_8px, tmp_path):
    store, latents = LatentStore(tmp_path, model_8px.generator), sample_normal(3, 4, 12)
    store.add_latents(EditInput("a face 2", "0"), latents[:1])
    store.add_latents(EditInput("a", "1"), latents[1:])
    store.save()
    assert np.array_equal(flamejax.load_codes(store.path, model_8px.generator)[1], latents)


def test_grown_model_uses_separate_latent_file(model_8px, model_4px, tmp_path):
    save_latents(tmp_path / "codes.npz", sample_normal(1, 2, 12), ["a"], model_4px.generator)
    assert LatentStore(tmp_path, model_4px.generator).path.name == "codes.npz"
    assert LatentStore(tmp_path, model_8px.generator).path.name == "codes-2.npz"

"""Sequences of commands, and simultaneous commands, in one output directory lose nothing."""

import random
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import flamejax
from advaejax import draw
from flamejax.cli import edit
from flamejax.cli.reservations import lock_directory
from flamejax.cli.results import ResultWriter
from flamejax.files.atomic import hash_file, read_source_hash
from tests.helpers import run_cli, stub_reference_images, write_photos


class Command(NamedTuple):
    main: object
    inputs: list
    examples: list
    options: list


@pytest.fixture
def run_commands(model_8px, model_4px, tmp_path, monkeypatch):
    """Return a function that runs a second command while the first holds its reservation."""
    models = {"8px": model_8px, "4px": model_4px}
    monkeypatch.setattr(edit, "choose_model", lambda name, files: models[name])
    monkeypatch.setattr("flamejax.alignment.align.has_unaligned_face", lambda image: False)
    stub_reference_images(monkeypatch, model_8px.directions["pose"])
    write_results, pending = ResultWriter.write_results, []

    def write_interleaved(*args):
        if not pending:
            return write_results(*args)
        command, is_before_write = pending.pop()
        if is_before_write:
            run(command)
        write_results(*args)
        if not is_before_write:
            run(command)

    def run(command, second=None, is_before_write=True):
        pending.extend([(second, is_before_write)] if second else [])
        paths = [*command.inputs, *command.examples]
        if not all(path.exists() for path in paths):  # The first command removed its stale frame.
            return
        expected = {path: path.read_bytes() for path in paths}
        sources = set(map(hash_file, command.inputs))
        like = [x for path in command.examples for x in ("--like", f"hair={path}")]
        run_cli(command.main, *command.inputs, *like, *command.options, "--out", tmp_path / "out")
        assert {path: path.read_bytes() for path in paths} == expected
        completed.append((command, sources))

    def run_and_list(*args):
        completed.clear()
        run(*args)
        return list(completed)

    completed = []
    monkeypatch.setattr(ResultWriter, "write_results", write_interleaved)
    return run_and_list


def read_results(directory):
    """Return the source hash and the contents of each result."""
    paths = sorted(filter(read_source_hash, directory.rglob("*")))
    return {path: (read_source_hash(path), path.read_bytes()) for path in paths}


def read_latent_sources(directory):
    if not (directory / "codes.npz").exists():
        return {}
    with np.load(directory / "codes.npz") as arrays:
        return dict(zip(arrays["names"].tolist(), arrays["sources"].tolist(), strict=True))


def make_edit(inputs, *options, examples=()):
    return Command(edit.main, inputs, examples, ["--model", "8px", "--refine", 0, *options])


def sample_command(rng, photos, results):
    """Sample a command whose inputs and examples may be earlier results."""
    stills = [path for path in results if path.suffix != ".gif"]
    paths = [rng.choice(stills if stills and rng.random() < 0.3 else photos) for _ in range(2)]
    if rng.random() < 0.15:
        return Command(draw.main, [rng.choice(photos)], [], ["--aligned", "--size", 16])
    sweep = rng.choice([["smile=1"], ["smile=0:1:2", "--animate"], ["pose=0:1:3"]])
    flags = [flag for flag in ("--jpeg", "--forget") if rng.random() < 0.2]
    replaceable = [path for path in stills if results[path][0] == hash_file(paths[0])]
    examples = [rng.choice(replaceable or stills)] if stills and rng.random() < 0.6 else []
    inputs = paths[: rng.randint(1, 2)]
    return make_edit(inputs, "--batch", 1, "--edit", *sweep, *flags, examples=examples)


@pytest.mark.parametrize(
    ("seed", "step_count"), [(0, 5), *(pytest.param(x, 12, marks=pytest.mark.slow) for x in (1, 2))]
)
def test_command_sequences_lose_no_input_example_or_result(
    run_commands, tmp_path, seed, step_count
):
    rng, output_directory = random.Random(seed), tmp_path / "out"
    photos = []
    for index, name in enumerate(("me.png", "me.png", "ME.png", "me-2.png")):
        photo = write_photos(tmp_path / str(index), 1, size=16, seed=index) / "0.png"
        photos.append(photo.rename(photo.with_name(name)))
    Image.open(photos[1]).convert("RGBA").save(photos[1])  # `--jpeg` writes it as a PNG.
    for _ in range(step_count):
        results, latents = read_results(output_directory), read_latent_sources(output_directory)
        first, second = (sample_command(rng, photos, results) for _ in range(2))
        completed = run_commands(first, second if rng.random() < 0.7 else None, rng.random() < 0.5)

        actual_results = read_results(output_directory)
        actual_latents = read_latent_sources(output_directory)
        edited = [source for _, sources in completed for source in sources]
        for path, (source, contents) in results.items():
            assert source in edited or actual_results[path] == (source, contents)
        for source in edited:  # Simultaneous commands on one input each have a result.
            names = {
                path.stem
                for path, result in actual_results.items()
                if result[0] == source and path.parent == output_directory
            }
            assert len(names) >= edited.count(source)
        assert latents.items() <= actual_latents.items()
        for command, sources in completed:
            if command.main is edit.main and "--forget" not in command.options:
                assert sources <= set(actual_latents.values())
        assert not list(output_directory.glob(".*"))


def test_example_from_earlier_sweep_is_preserved(run_commands, tmp_path):
    photos = [write_photos(tmp_path / "in", 1) / "0.png"]
    run_commands(make_edit(photos, "--edit", "smile=0:1:3"))
    expected = read_results(tmp_path / "out")
    (link := tmp_path / "link.png").symlink_to(tmp_path / "out/0/002.png")
    run_commands(make_edit(photos, examples=[link]), make_edit(photos))
    actual = read_results(tmp_path / "out")
    assert expected.items() <= actual.items()
    assert {path.name for path in actual.keys() - expected.keys()} == {"0-2.png", "0-3.png"}


def test_simultaneous_models_use_separate_latent_files(
    run_commands, model_8px, model_4px, tmp_path
):
    run_commands(
        *(Command(edit.main, [], [], ["--seeds", 1, "--model", x]) for x in ("8px", "4px"))
    )
    assert flamejax.load_codes(tmp_path / "out/codes.npz", model_4px.generator)[0] == ["seed0001-2"]
    assert flamejax.load_codes(tmp_path / "out/codes-2.npz", model_8px.generator)[0] == ["seed0001"]


def test_reservation_of_killed_command_is_deleted(run_commands, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.draft-0.names").write_text('["0"]')
    (tmp_path / "out/.draft-0.lock").touch()
    run_commands(make_edit([write_photos(tmp_path / "in", 1) / "0.png"], "--forget"))
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"0.png", "sheet.png"}


def test_names_that_differ_in_unicode_form_get_separate_results(run_commands, tmp_path):
    names = [unicodedata.normalize(form, "Zoë.png") for form in ("NFC", "NFD")]
    photos = [write_photos(tmp_path / str(seed), 1, seed=seed) / "0.png" for seed in (0, 1)]
    run_commands(make_edit([x.rename(x.with_name(n)) for x, n in zip(photos, names, strict=True)]))
    assert len(list((tmp_path / "out").glob("Zo*-2.png"))) == 1


def test_directory_lock_is_exclusive(tmp_path):
    (counter := tmp_path / "counter").write_text("0")

    def increment_counter(_):
        with lock_directory(tmp_path):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(100)))
    assert counter.read_text() == "100"

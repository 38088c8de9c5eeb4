"""A custom face parser replaces the bundled one, and drives the search for glasses."""

import jax
import numpy as np
import pytest
from PIL import Image

import flamejax
from flamejax.cli import edit, learn
from flamejax.editing import eyewear
from flamejax.files.networks import PARSER_FORMAT
from flamejax.learning import learn_from_example
from flamejax.networks.parser import ParserConfig, init_parser
from tests.helpers import init_random_weights, read_pixels, run_cli, write_photos

FIT_OPTIONS = {"aligned": True, "refine": 0}


def make_constant_parser(class_name):
    """Return a 16 px parser that assigns every pixel to `class_name`. The bundled one is 128 px."""
    parser = init_random_weights(init_parser, ParserConfig((16, 16)), scale=0)
    parser.params["head"]["bias"] = np.tile(20 * flamejax.region_of(class_name), 4)
    return jax.device_put(parser)


@pytest.fixture(autouse=True)
def _forbid_bundled_parser(monkeypatch):
    monkeypatch.setattr(
        "flamejax.files.networks._load_bundled_parser",
        lambda: pytest.fail("The bundled parser was loaded."),
    )


@pytest.fixture(scope="module")
def photo(face):
    return face.resize((64, 64))


@pytest.mark.parametrize(("class_name", "is_changed"), [("hair", True), ("clothes", False)])
@pytest.mark.slow
def test_parser_selects_edited_pixels(model_64px, photo, tmp_path, class_name, is_changed):
    parser = make_constant_parser(class_name)
    image = flamejax.edit_photo(model_64px, photo, "red_hair", parser=parser, **FIT_OPTIONS)
    frames = flamejax.edit_frames(model_64px, [photo], "red_hair", parser=parser, **FIT_OPTIONS)
    for edited in (image, frame := next(frames)):
        change = np.abs(np.asarray(edited, int) - photo).mean()
        assert change > 3 if is_changed else change == 0

    PARSER_FORMAT.save(tmp_path / "parser", parser)
    photo.save(tmp_path / "photo.png")
    photo.save(tmp_path / "video.png", save_all=True, append_images=[photo.rotate(1)])
    inputs = tmp_path / "photo.png", tmp_path / "video.png"
    options = "--model", "faces", "--aligned", "--refine", 0, "--out", tmp_path / "out"
    run_cli(edit.main, *inputs, "--edit", "red_hair", "--parser", tmp_path / "parser", *options)
    assert np.abs(read_pixels(tmp_path / "out/photo.png") - image).max() <= 1
    assert np.abs(read_pixels(tmp_path / "out/video.png") - frame).max() <= 1


@pytest.mark.slow
def test_parser_selects_learned_region(model_8px, tmp_path):
    model, parser = model_8px.replace(domain="faces"), make_constant_parser("ears")
    halves = [
        sorted(write_photos(tmp_path / "pairs" / name, 3, seed=seed).iterdir())
        for name, seed in (("with", 1), ("without", 0))
    ]
    direction = flamejax.learn_direction(model, *halves, aligned=True, localize=0, parser=parser)
    assert flamejax.parts_of(direction.region) == ["ears"]

    flamejax.save(tmp_path / "model", model)
    PARSER_FORMAT.save(tmp_path / "parser", parser)
    options = (
        "--model",
        tmp_path / "model",
        "--aligned",
        "--localize",
        0,
        "--out",
        tmp_path / "edit.npz",
    )
    run_cli(
        learn.main, "x", "--pairs", tmp_path / "pairs", "--parser", tmp_path / "parser", *options
    )
    direction = flamejax.load_direction(tmp_path / "edit.npz", model.generator)
    assert flamejax.parts_of(direction.region) == ["ears"]


def test_parser_segments_reference_image(model_8px):
    model, parser = model_8px.replace(domain="faces"), make_constant_parser("hair")
    red_photo, gray_face = Image.new("RGB", (32, 32), "red"), np.zeros((256, 256, 3), np.float32)
    reference = flamejax.read_example(red_photo, "hair", aligned=True, parser=parser)
    direction = learn_from_example(model, reference, gray_face, parser)
    assert (flamejax.parts_of(direction.region), direction.layers) == (["hair"], [1, 2, 3])


@pytest.mark.parametrize("is_video", [False, True], ids=["photo", "video"])
def test_glasses_search_uses_tuned_generator(model_64px, photo, monkeypatch, is_video):
    tuned, searched = model_64px.generator.replace(), []

    def record_generator(generator, w):
        searched.append(generator)
        return flamejax.synthesize(generator, w)

    monkeypatch.setattr("flamejax.fitting.faces.tune", lambda *args, **options: tuned)
    monkeypatch.setattr(eyewear, "synthesize", record_generator)
    options = FIT_OPTIONS | {"tune": 1, "parser": make_constant_parser("glasses")}
    if is_video:
        list(flamejax.edit_frames(model_64px, [photo] * 2, "eyeglasses", **options))
    else:
        flamejax.edit_photo(model_64px, photo, "eyeglasses", **options)
    # The mean face classifies the edit, and then each frame is searched.
    assert [generator is tuned for generator in searched] == [False] + [True] * (1 + is_video)

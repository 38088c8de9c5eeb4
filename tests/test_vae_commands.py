"""AD-VAE's commands, on the bundled models where they can be."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import advaejax
from advaejax import draw, edit, evaluate, sketch, train
from advaejax.model import init_vae
from flamejax.data import Dataset
from flamejax.metrics import classify, load_judge
from tests.helpers import (
    assert_cli_error,
    assert_distinct_cells,
    init_random_weights,
    read_pixels,
    run_cli,
    sample_normal,
    write_photos,
)


@pytest.fixture(scope="module")
def portrait(astronaut, tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "eileen.png"
    astronaut.save(path)
    return path


@pytest.fixture(scope="module")
def drawing(portrait):
    run_cli(draw.main, portrait, "--out", portrait.parent / "drawn")
    return portrait.parent / "drawn" / "eileen.png"


def classify_file(path, label):
    classifier = load_judge()
    return classify(classifier, read_pixels(path) / 127.5 - 1)[classifier.attributes.index(label)]


@pytest.mark.slow
def test_sweep_flips_classifier_and_edit_preserves_other_pixels(portrait, tmp_path):
    run_cli(edit.main, portrait, "--set", "EyeGlasses=-1:2:2", "--crop", "--out", tmp_path / "crop")
    negative, positive = (
        classify_file(tmp_path / f"crop/eileen/00{n}.png", "eyeglasses") for n in (0, 1)
    )
    assert negative < 0 < positive
    run_cli(edit.main, portrait, "--set", "bangs", "eyeglasses", "--out", tmp_path)
    changed = (read_pixels(tmp_path / "eileen.png") != read_pixels(portrait)).any(-1)
    assert changed[90:115, 190:260].mean() > 0.9
    assert not changed[300:].any()
    image = advaejax.edit_photo(advaejax.load(), portrait, {"bangs": 2, "eyeglasses": 2})
    assert np.abs(read_pixels(tmp_path / "eileen.png") - image).max() <= 1


@pytest.mark.slow
def test_sketch_applies_hair_color_and_style(drawing, tmp_path):
    assert set(np.unique(read_pixels(drawing))) == {0, 255}
    settings = "--set", "blond_hair", "black_hair=-1:2:2"
    run_cli(sketch.main, drawing.parent, *settings, "--out", tmp_path)
    assert not (tmp_path / "sheet-2.png").exists()
    blond, black = (read_pixels(tmp_path / f"eileen/00{n}.png")[4:14, 24:40].mean() for n in (0, 1))
    assert blond > black + 40
    image = advaejax.sketch_photo(advaejax.load("faces-drawing"), drawing, {"blond_hair": 1})
    assert np.asarray(image)[4:14, 24:40].mean() > black + 40
    for name in ("black", "white"):
        Image.new("RGB", (64, 64), name).save(tmp_path / f"{name}.png")
    styles = "--style", tmp_path / "black.png", tmp_path / "white.png", "--aligned-style"
    run_cli(sketch.main, drawing, *styles, "--out", tmp_path / "lit")
    dark, light = (read_pixels(tmp_path / f"lit/eileen/00{n}.png")[:8, :8].mean() for n in (0, 1))
    assert light > dark + 80


@pytest.mark.parametrize("variant", ["jpeg", "gray scan", "transparent", "chalk", "large"])
def test_read_drawing_is_invariant_to_file_format(drawing, tmp_path, variant):
    clean = Image.open(drawing).convert("L")
    ink = Image.merge("LA", [Image.new("L", clean.size), ImageOps.invert(clean)])
    variants = {
        "jpeg": clean,
        "gray scan": clean.point(lambda value: 120 + value // 3),
        "transparent": ink,
        "chalk": ImageOps.invert(clean),
        "large": clean.resize((640, 640), Image.Resampling.NEAREST),
    }
    variants[variant].save(path := tmp_path / ("a.jpg" if variant == "jpeg" else "a.png"))
    lines = advaejax.read_drawing(path, aligned=True)
    np.testing.assert_array_equal(lines[..., 0] > 0, np.asarray(clean) > 0)


@pytest.mark.parametrize(
    ("main", "args", "message"),
    [
        (edit.main, ["--set", "smilng"], "Did you mean 'smiling'"),
        (edit.main, ["--set", "bald=0:1:2", "bangs=0:1:2"], "one sweep"),
        (edit.main, ["--set", "bald=1e5"], "exceeds 100"),
        (edit.main, ["--model", "faces-drawing"], "advaejax.sketch"),
        (sketch.main, ["--model", "faces"], "reads no drawings"),
        (sketch.main, ["--aligned-style"], "no effect without --style"),
        (edit.main, ["--set"], "--set needs a value"),
        (sketch.main, [], "shows no lines"),
        (draw.main, ["--stroke", "0"], "--stroke must be"),
    ],
)
def test_invalid_option_exits_with_single_line_error(tmp_path, main, args, message):
    Image.new("RGBA", (64, 64)).save(tmp_path / "blank.png")
    assert message in assert_cli_error(
        main, tmp_path / "blank.png", *args, "--out", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_cli_trains_on_training_split_and_evaluates(tmp_path, capsys):
    data = write_photos(tmp_path / "data", 8, 16)
    rows = "\n".join(f"{n}.png,{n % 2},{n // 2 % 2},1" for n in range(8))
    (data / "labels.csv").write_text(f"file,Smiling,Bangs,Wearing_Necktie\n{rows}")
    (data / "list_eval_partition.txt").write_text("".join(f"{n}.png {n // 3}\n" for n in range(8)))
    architecture = "--variant", "drawing", "--widths", 8, "--batch", 8, "--learning-rate", 0.03
    options = "small", "--data", data, "--out", tmp_path / "run", "--steps", 60, *architecture
    assert "Did you mean 'bangs'" in assert_cli_error(train.main, *options, "--alpha", "bang=2")
    run_cli(train.main, *options, "--no-mirror", "--alpha", 3, "bangs=4")
    assert advaejax.load(tmp_path / "run/model").attributes == ("smiling", "bangs")
    assert '"images": 6' in (tmp_path / "run/config.json").read_text()

    models = "--models", tmp_path / "run/model", "--attributes", "BANGS", "--values", 1
    run_cli(evaluate.main, "--test", f"{data}:train+validation", *models, "--out", tmp_path)
    assert "| 100.0% | 58.3% |" in capsys.readouterr().out
    input_cell = read_pixels(tmp_path / "sheet.png")[-132:-4, 4:132]
    assert np.abs(input_cell - Image.open(data / "0.png").resize((128, 128))).mean() < 10


def test_train_cli_rejects_repeated_name(tmp_path):
    options = "small", "--data", tmp_path, "--out", tmp_path / "run"
    for flag in ("--alpha", "--sigma", "--emphasise"):
        assert "would override" in assert_cli_error(
            train.main, *options, flag, "bangs=2", "Bangs=3"
        )


def make_random_vae(variant, attribute):
    config = advaejax.VAEConfig((attribute,), variant, widths=(4,), other_dim=2)
    return init_random_weights(init_vae, config, 0.3)


@pytest.mark.slow
def test_sketch_cli_matches_sketch_photo(drawing, tmp_path):
    vae = make_random_vae("drawing", "custom")  # An unknown attribute has no region.
    advaejax.save(tmp_path / "vae", vae)
    options = "--model", tmp_path / "vae", "--set", "custom=2", "--aligned", "--out", tmp_path
    run_cli(sketch.main, drawing, *options)
    positive, negative = (
        advaejax.sketch_photo(vae, drawing, {"custom": x}, aligned=True) for x in (2, -2)
    )
    assert np.abs(read_pixels(tmp_path / "eileen.png") - positive).max() <= 1
    assert positive != negative


def test_measure_reports_accuracy_and_renders_sweep():
    vae, labels = make_random_vae("plain", "smiling"), np.array([True, False, False, False])
    dataset = Dataset(np.uint8(128 + 40 * sample_normal(4, 8, 8, 3)), {"smiling": labels})
    tables, grid = advaejax.measure({"random": vae}, dataset, ["smiling"], [1])
    assert_distinct_cells(grid, column_count=8)
    (row,), _ = tables.values()
    predictions = np.asarray(advaejax.classify(vae, dataset.images(range(4), 8)))[:, 0] > 0
    assert (row["Accuracy"], row["Guessing the majority"]) == (np.mean(predictions == labels), 0.75)

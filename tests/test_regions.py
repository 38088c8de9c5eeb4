"""The face parser, and edits that are confined to regions of a photo."""

import logging

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import color

import advaejax
import flamejax
from flamejax.alignment.crop_box import CropBox
from flamejax.alignment.detection import find_aligned_landmarks
from flamejax.compositing.photos import put_back
from flamejax.compositing.regions import EditSegmentation
from flamejax.data import Segmented, make_class_map
from flamejax.data.pseudo_labelled import PseudoLabelledDataset
from flamejax.editing import FitOptions, fit_photos, render_edits
from flamejax.learning.pairs.reference import make_reference_pair
from flamejax.learning.regions import learn_region
from flamejax.metrics import Area, detail, ghosting, spill
from flamejax.networks import ParserConfig
from flamejax.training import Run, train_parser
from flamejax.training.face_parser import _AugmentedDataset
from tests.helpers import compute_class_mask, write_photos
from tests.test_pairs import write_mask_dataset

MOUTH, NOSE, CHEEKS = Area(range(48, 68), 4), Area(range(27, 31), 4), Area((3, 31, 29, 35, 13))


@pytest.fixture(scope="module")
def fit(model_64px, face):
    return flamejax.fit_photo(model_64px, face, aligned=True)


def test_parser_agrees_with_dlib_landmarks(face):
    points = 256 * find_aligned_landmarks(face)
    for class_name, indices in {
        "eyes": range(36, 42),
        "nose": [29],
        "lips": [57, 66],
        "jaw": [8, 57],
    }.items():
        position = points[list(indices)].mean()
        assert compute_class_mask(face, class_name)[round(position.imag), round(position.real)], (
            class_name
        )
    assert compute_class_mask(face, "hair")[30, 128]
    assert not compute_class_mask(face, "glasses", "hat").any()


@pytest.mark.slow
def test_train_parser_learns_synthetic_classes(tmp_path):
    data = Segmented(write_mask_dataset(tmp_path))
    run = Run(out=tmp_path / "run", steps=60, batch=8)
    train_parser(data, run, config=ParserConfig((16, 16)), learning_rate=0.02)
    parser = flamejax.load_parser(tmp_path / "run/model")
    actual = np.argmax(flamejax.parse(parser, flamejax.to_array(data.read_photo(0))), -1)
    expected = np.asarray(make_class_map(data, 0, 16))
    assert np.mean(actual == expected) > np.bincount(expected.ravel()).max() / expected.size + 0.15


def test_parser_batches_exclude_photos_without_masks(tmp_path):
    directory = write_photos(tmp_path / "face-parsing/photos", 9).parent
    (directory / "masks").mkdir()
    Image.new("L", (32, 32), 255).save(directory / "masks/4_hair.png")
    batch = _AugmentedDataset(Segmented(tmp_path), 16, Run(batch=8)).sample_batch(0)
    assert (batch["parts"][:, 8, 8] == flamejax.PARTS.index("hair")).all()


def test_edit_preserves_pixels_outside_region(model_64px, face, fit):
    for name, strength, outside_area in (
        ("smile", -1, NOSE),
        ("eyeglasses", 1, MOUTH),
        ("bangs", -1, MOUTH),
    ):
        edit = strength * model_64px.directions[name]
        confined, unconfined = (
            flamejax.edit_photo(model_64px, fit, x) for x in (edit, edit.replace(region=None))
        )
        assert spill(face, confined, outside_area) < 0.3 < spill(face, unconfined, outside_area)
        assert np.abs(np.asarray(confined, int) - face).max() > 30
    crops = [
        flamejax.edit_photo(model_64px, fit, x, crop=True)
        for x in (edit, edit.replace(region=None))
    ]
    assert crops[0] == crops[1]


@pytest.mark.parametrize(("transmittance", "is_visible"), [(0.9, True), (0.1, False)])
@pytest.mark.slow
def test_photo_eyes_are_visible_only_through_clear_lenses(face, transmittance, is_visible):
    before = flamejax.to_array(face.resize((32, 32)).resize((256, 256), Image.Resampling.BICUBIC))
    after, probabilities = (
        before.copy(),
        flamejax.parse(flamejax.load_parser(), flamejax.to_array(face)),
    )
    after[100:144, 60:196] = (after[100:144, 60:196] + 1) * transmittance - 1
    after[100:144, 60:196] += (
        0.25 * (-1) ** np.arange(136)[None, :, None]
    )  # A pattern that is uncorrelated with eyes.
    glasses = flamejax.region_of(["glasses"])
    segmentation = EditSegmentation(
        glasses, probabilities, probabilities, probabilities.at[50:72, 30:98].set(glasses)
    )
    edited = put_back(
        flamejax.read_photo(face), CropBox.centered(face.size), before, after, segmentation
    )
    eyes = compute_class_mask(face, "eyes")
    correlation = np.corrcoef([np.mean(x, -1)[eyes] for x in (face, edited)])[0, 1]
    assert correlation > 0.95 if is_visible else correlation < 0.5


def test_lighting_edit_preserves_background(model_64px, face, fit):
    change = np.abs(np.asarray(flamejax.edit_photo(model_64px, fit, "lighting"), int) - face).mean(
        -1
    )
    background = ~ndimage.binary_dilation(
        ~compute_class_mask(face, "background", "clothes"), iterations=24
    )
    assert change[background].mean() < 0.3
    assert change[compute_class_mask(face, "cheeks")].mean() > 5


def test_learn_region_selects_changed_classes(face):
    def learn_classes(change):
        images = np.uint8([[np.clip(face + change, 0, 255)], [face]])
        return flamejax.parts_of(learn_region(images, flamejax.load_parser()))

    assert learn_classes(
        compute_class_mask(face, "lips")[..., None] * np.array([[[30, -50, -40]]])
    ) == ["lips"]
    assert learn_classes(compute_class_mask(face, "hair")[..., None] * -60) == ["hair"]
    assert {"hair", "cheeks"} <= set(learn_classes(np.full((1, 1, 3), -60))) - {"background"}
    assert "background" not in learn_classes(np.full((1, 1, 3), -60))


@pytest.mark.slow
def test_learned_strength_matches_small_pair_change(model_64px, face, fit):
    lips = compute_class_mask(face, "lips")
    recolored = np.uint8(np.clip(face + lips[..., None] * np.array([[[15, -35, -25]]]), 0, 255))
    lipstick = flamejax.learn_direction(model_64px, [recolored], [face], aligned=True, localize=0)
    red, green, _ = (np.asarray(flamejax.edit_photo(model_64px, fit, lipstick), int) - face)[
        lips
    ].mean(0)
    assert 20 < red - green < 75


@pytest.mark.slow
def test_vae_separates_hair_color_from_skin_tone(face):
    blond = advaejax.edit_photo(advaejax.load(), face, {"black_hair": 2}, aligned=True)
    assert spill(face, blond, CHEEKS) < 0.3 < spill(face, blond, Area(range(68), 0, outside=True))
    drawing_vae, lines = advaejax.load("faces-drawing"), next(advaejax.draw_photos([face])).crop(0)

    def measure_lightness(**values):
        image = advaejax.sketch_photo(drawing_vae, lines, values).resize((256, 256))
        pixels = color.rgb2lab(image)[..., 0]
        return np.array([pixels[CHEEKS.make_mask(face)].mean(), pixels[15:45, 90:170].mean()])

    black = measure_lightness(black_hair=1)
    cheeks, hair = measure_lightness(blond_hair=1) - black
    assert abs(cheeks) < 3 < hair
    cheeks, hair = measure_lightness(black_hair=1, pale_skin=1) - black
    assert abs(hair) < 3 < cheeks


def test_blur_reduces_detail_metric(face):
    assert detail(face.resize((64, 64)), MOUTH) < 0.6 * detail(face, MOUTH)


def test_ghosting_is_fraction_of_removed_outlines_that_remain(face):
    blurred = face.resize((4, 4)).resize(face.size, Image.Resampling.BICUBIC)
    actual = [
        ghosting(face, Image.blend(blurred, face, weight), face, blurred, MOUTH)
        for weight in (0, 0.5, 1)
    ]
    assert actual == pytest.approx([0, 0.5, 1], abs=0.08)


@pytest.mark.slow
def test_unreliable_edit_warns_only_on_photos(model_64px, fit, caplog, tmp_path):
    flamejax.save(tmp_path / "model", model_64px.replace(unreliable_edits=("hat",)))
    model = flamejax.load(tmp_path / "model")
    for subject, edits, warning_count in (
        (fit.codes[0], "hat", 0),
        (fit, {"bangs": 1, "hat": 0}, 0),
        (fit, 0.5 * model.directions["hat"], 1),
    ):
        list(render_edits(model, [subject] * 2, [edits]))
        assert caplog.text.count("hat is unconvincing") == warning_count


def test_crop_padding_is_blurred_and_faded():
    stripes = Image.fromarray(np.uint8(np.indices((128, 256, 3))[1] // 4 % 2 * 255))
    inside, overlapping = (
        np.asarray(CropBox(x + 64j, 100).cut(stripes, 100), float) for x in (128, 20)
    )
    assert inside[:, :25].std() > 80
    assert overlapping[:, :25].std() < 25
    assert overlapping[:, 60:].std() > 80


def test_unaligned_square_raises_with_aligned_option(astronaut, face):
    with pytest.raises(flamejax.InputError, match=r"not at the aligned position.*Drop `aligned`"):
        flamejax.find_frames(astronaut, "faces", aligned=True)
    for square in (face, face.resize((64, 64)), Image.new("RGB", (300, 300))):
        assert flamejax.find_frames(square, "faces", aligned=True) == [
            CropBox.centered(square.size)
        ]


def test_low_resolution_warning_is_logged_once(model_8px, caplog):
    model, options = model_8px.replace(domain="faces"), FitOptions(aligned=True, refine=0)
    for size, warning_count in ((16, 0), (32, 1)):
        with caplog.at_level(logging.WARNING):
            list(fit_photos(model, [Image.new("RGB", (size, size))] * 2, options))
        assert caplog.text.count("python -m ports ffhq-e4e") == warning_count


@pytest.mark.slow
def test_reference_image_transfers_hair_color_only(model_64px, face, fit):
    hair = compute_class_mask(face, "hair")
    recolored = np.uint8(
        np.where(hair[..., None], np.asarray(face) * np.array([[[0.9, 0.4, 0.4]]]), face)
    )
    edited = flamejax.edit_photo(
        model_64px, fit, flamejax.read_example(recolored, "hair", aligned=True)
    )
    original_color, target_color, edited_color = (
        np.asarray(x)[hair].mean(0) for x in (face, recolored, edited)
    )
    assert np.linalg.norm(edited_color - target_color) < 0.5 * np.linalg.norm(
        original_color - target_color
    )
    assert spill(face, edited, CHEEKS) < 0.3
    for class_name in ("glasses", "hat", "beard"):
        with pytest.raises(flamejax.InputError, match=f"shows no {class_name}"):
            flamejax.read_example(face, class_name, aligned=True)


@pytest.mark.parametrize("class_name", ["hair", "lips"])
def test_reference_image_of_equal_color_changes_nothing(face, class_name):
    reference = flamejax.read_example(face, class_name, aligned=True)
    np.testing.assert_allclose(
        *make_reference_pair(reference, flamejax.to_array(face), None), atol=0.01
    )


def test_transferred_beard_matches_target_skin_tone(face):
    jaw, pale = compute_class_mask(face, "jaw"), flamejax.to_array(face)
    dark = (pale + 1) * 0.6 - 1
    reference = flamejax.ReferenceImage("beard", PseudoLabelledDataset("", [face]))
    pasted, _ = make_reference_pair(reference, dark, None)
    assert np.abs((pasted - dark)[jaw].mean(0)).max() < 0.06 < np.abs(pale - dark)[jaw].mean()


@pytest.mark.slow
def test_hair_recoloring_extends_beyond_crop_box(model_64px, astronaut, face, fit):
    def compute_redness_change(image, original):
        red, _, blue = np.moveaxis(np.asarray(image, int) - original, -1, 0)
        return red - blue

    recolored, hair = (
        flamejax.edit_photo(model_64px, fit, "red_hair"),
        compute_class_mask(face, "hair"),
    )
    assert compute_redness_change(recolored, face)[:4][hair[:4]].mean() > 30
    fringe = np.s_[30:70, 90:170]
    before, after = (ndimage.laplace(np.mean(x, -1))[fringe].std() for x in (face, recolored))
    assert after > 0.55 * before
    box = flamejax.find_frames(astronaut, "faces")[0]
    crown = box.to_photo(np.array(0.5))  # On the crop box's top edge.
    redness = compute_redness_change(
        flamejax.edit_photo(model_64px, astronaut, "red_hair"), astronaut
    )
    assert redness[round(crown.imag), round(crown.real)] > 30
    assert not redness[230:].any()


def test_smile_does_not_overexpose_teeth(model_64px, face, fit):
    smiling = flamejax.edit_photo(model_64px, fit, "smile")
    before, after = (np.mean(x, -1)[compute_class_mask(x, "mouth")].mean() for x in (face, smiling))
    assert after < before + 25
    assert (
        compute_class_mask(smiling, "mouth").sum() > 1.2 * compute_class_mask(face, "mouth").sum()
    )


def test_combined_edits_stay_in_separate_regions(model_64px, face, fit):
    single, combined = (
        np.asarray(flamejax.edit_photo(model_64px, fit, edits), int)
        for edits in ({"lighting": 1}, {"lighting": 1, "red_hair": 1})
    )
    assert np.abs(combined - single)[CHEEKS.make_mask(face)].mean() < 0.3
    assert np.abs(combined - single)[compute_class_mask(face, "hair")].mean() > 10


def test_unstacked_direction_edits_photo_as_original_does(model_64px, fit):
    confined = model_64px.directions["lipstick"]
    originals = confined, confined.replace(region=None)
    members = flamejax.stack_directions(originals)
    expected = [flamejax.edit_photo(model_64px, fit, original) for original in originals]
    assert expected[0] != expected[1]
    assert [flamejax.edit_photo(model_64px, fit, member) for member in members] == expected

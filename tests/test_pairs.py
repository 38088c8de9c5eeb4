"""Pairs from masks, on synthetic faces with a distinct color for each class."""

import shutil

import numpy as np
import pytest
from PIL import Image

from flamejax import InputError, Model
from flamejax.attributes import ATTRIBUTES
from flamejax.data.masks import Segmented
from flamejax.learning.pairs.photometric import darken, relight
from flamejax.learning.pairs.sources import make_pairs

BOXES = {  # Top, bottom, left and right, in a 32 px mask.
    "skin": (9, 29, 8, 24),
    "hair": (2, 10, 6, 26),
    "nose": (16, 20, 15, 17),
    "l_eye": (14, 16, 11, 14),
    "mouth": (23, 25, 13, 19),
    "eye_g": (13, 16, 18, 23),
    "hat": (0, 4, 4, 28),
}
CELEBAMASK_CLASS_IDS = {
    "skin": 1,
    "nose": 2,
    "eye_g": 3,
    "l_eye": 4,
    "mouth": 10,
    "hair": 13,
    "hat": 14,
}
BISENET_CLASS_IDS = {
    "skin": 1,
    "nose": 10,
    "eye_g": 6,
    "l_eye": 4,
    "mouth": 11,
    "hair": 17,
    "hat": 18,
}
ODD_ONLY = "bangs goatee gray_hair mouth_slightly_open smiling wavy_hair"
EVEN_ONLY = "no_beard young"
UNUSED_MODEL = Model(generator=None)  # Pairs from masks need no network.


def write_mask_dataset(root, class_ids=None):
    """Odd faces are bright, have every attribute and face right. Even ones are dark.

    Beards are blue, and face 3 wears sunglasses.
    """
    photos = root / "CelebAMask-HQ/CelebA-HQ-img"
    masks = root / "CelebAMask-HQ/CelebAMask-HQ-mask-anno/0"
    photos.mkdir(parents=True)
    masks.mkdir(parents=True)
    rows = ["6", f"{ODD_ONLY} {EVEN_ONLY} male bald eyeglasses receding_hairline wearing_hat"]
    for index in range(6):
        odd, class_map = index % 2, np.zeros((32, 32), np.uint8)
        photo = np.full((32, 32, 3), (20 + 10 * index, 60 + 140 * odd, 0), np.uint8)
        for mask_name, (top, bottom, left, right) in list(BOXES.items())[: 7 if odd else 5]:
            mask, extension = np.zeros((32, 32), bool), 2 * (mask_name == "nose")
            mask[top:bottom, left - extension * (not odd) : right + extension * odd] = True
            photo[mask, 2] = 18 * CELEBAMASK_CLASS_IDS[mask_name]
            if mask_name == "eye_g" and index == 3:
                photo[mask, :2] = 0
            if class_ids:
                class_map[mask] = class_ids[mask_name]
            else:
                Image.fromarray(mask).convert("RGB").save(masks / f"{index:05d}_{mask_name}.png")
        photo[26:29, 8:24, 2] += 100 * odd
        if class_ids:
            Image.fromarray(class_map).save(masks / f"{index}.png")
        Image.fromarray(photo).resize((64, 64), 0).save(
            photos / f"{index}.jpg", quality=100, subsampling=0
        )
        labels = [odd] * 6 + [1 - odd] * 2 + [1, int(index == 0), 0, 0, 0]
        rows.append(f"{index}.jpg  " + " ".join(str(2 * x - 1) for x in labels))
    (root / "CelebAMask-HQ/CelebAMask-HQ-attribute-anno.txt").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_mask_dataset(tmp_path_factory.mktemp("masks"))


def make_pair_array(path, name, count=3):
    return np.array(list(make_pairs(UNUSED_MODEL, name, masks=Segmented(path), count=count)))


def get_mask_pixel(image, y, x):
    return image[..., 8 * y + 4, 8 * x + 4, :]


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [
        ("smile", (24, 16), (14, 12)),
        ("hat", (1, 16), (14, 12)),
        ("bangs", (8, 16), (2, 6)),
    ],
)
def test_cut_paste_takes_mask_from_source_and_rest_from_target(dataset, name, inside, outside):
    positive, negative = make_pair_array(dataset, name).swapaxes(0, 1)
    assert (get_mask_pixel(positive, *inside)[:, 1] > 0.4).all()
    assert (negative[..., 1] < -0.4).all()
    np.testing.assert_allclose(
        get_mask_pixel(positive, *outside), get_mask_pixel(negative, *outside), atol=0.02
    )


@pytest.mark.parametrize(
    ("name", "inside", "skin", "outside"),
    [
        ("smile", (24, 16), (21, 16), (14, 12)),
        ("eyeglasses", (14, 20), (14, 20), (24, 16)),
        ("beard", (27, 16), (22, 10), (12, 16)),
        ("age", (27, 16), (12, 16), (3, 16)),
    ],
)
def test_pasted_skin_matches_target_tone(dataset, name, inside, skin, outside):
    change = np.subtract(*make_pair_array(dataset, name).swapaxes(0, 1))
    assert (np.abs(get_mask_pixel(change, *inside)).max(1) > 0.2).all()
    np.testing.assert_allclose(get_mask_pixel(change, *skin)[:, :2], 0, atol=0.05)
    np.testing.assert_allclose(get_mask_pixel(change, *outside), 0, atol=0.02)


def test_tone_matching_is_skipped_without_skin_masks(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / "few", ignore=shutil.ignore_patterns("*_skin.png"))
    assert (
        get_mask_pixel(make_pair_array(tmp_path / "few", "eyeglasses")[:, 0], 14, 20)[:, 1] > 0.4
    ).sum() == 2


def test_lens_brightness_separates_sunglasses_from_eyeglasses(dataset, tmp_path):
    clear, dark = (
        get_mask_pixel(make_pair_array(dataset, x)[:, 0], 14, 20)[:, 1]
        for x in ("eyeglasses", "sunglasses")
    )
    assert (clear > -0.6).tolist() == [True, True]
    assert (dark < -0.8).tolist() == [True]
    shutil.copytree(dataset, tmp_path / "few", ignore=shutil.ignore_patterns("3.jpg", "*.txt"))
    with pytest.raises(InputError, match="no photo with a mask for 'eye_g' and dark lenses"):
        make_pair_array(tmp_path / "few", "sunglasses")


def test_bangs_target_has_nearest_hair_color(dataset):
    """Red increases with a face's index, so a source's nearest targets have adjacent indices."""
    for seed in range(8):
        ((positive, negative),) = make_pairs(
            UNUSED_MODEL, "bangs", masks=Segmented(dataset), count=1, seed=seed
        )
        assert (
            abs(get_mask_pixel(positive, 8, 16)[0] - get_mask_pixel(negative, 8, 16)[0])
            < 15 / 127.5
        )


def test_bald_pairs_are_reversed(dataset):
    positive, negative = get_mask_pixel(make_pair_array(dataset, "bald"), 5, 16)[..., 1].T
    assert (positive < 0).all()
    assert negative.max() > 0


@pytest.mark.parametrize(
    "name", [name for name, spec in ATTRIBUTES.items() if spec.pairs and name != "lipstick"]
)
def test_every_attribute_yields_differing_pairs(dataset, name):
    pairs = make_pair_array(dataset, name)
    assert pairs.shape[1:] == (2, 256, 256, 3)
    assert (np.abs(pairs[:, 0] - pairs[:, 1]).max((1, 2, 3)) > 0.05).all()


def test_mirrored_pairs_face_right(dataset):
    pairs = make_pair_array(dataset, "pose", 6)
    np.testing.assert_array_equal(pairs[:, 0], pairs[:, 1, :, ::-1])
    assert (
        get_mask_pixel(pairs[:, 0], 18, 18)[:, 2] > get_mask_pixel(pairs[:, 0], 18, 13)[:, 2] + 0.05
    ).all()


def test_background_pairs_preserve_foreground(dataset):
    removed, changed = (
        make_pair_array(dataset, "background_removal"),
        make_pair_array(dataset, "background"),
    )
    assert (get_mask_pixel(removed[:, 0], 30, 1) == -1).all()
    assert np.ptp(get_mask_pixel(changed[:, 0], 30, 1), axis=0).max() < 1e-3
    np.testing.assert_allclose(
        get_mask_pixel(changed[:, 0], 20, 12), get_mask_pixel(changed[:, 1], 20, 12), atol=1e-3
    )


def test_relight_brightens_right_side_and_darken_darkens():
    gray = np.zeros((8, 8, 3), np.float32)
    assert relight(gray)[0, 0, 0] < 0 < relight(gray)[0, -1, 0]
    assert darken(gray).max() < -0.7


@pytest.mark.parametrize("class_ids", [CELEBAMASK_CLASS_IDS, BISENET_CLASS_IDS])
def test_label_maps_and_zips_yield_equal_pairs(dataset, tmp_path, class_ids):
    maps = write_mask_dataset(tmp_path / "maps", class_ids)
    archive = shutil.make_archive(tmp_path / "maps", "zip", maps)
    for name in ("eyeglasses", "hat"):  # Where two masks meet, their resized corners differ.
        np.testing.assert_allclose(
            make_pair_array(tmp_path / archive, name), make_pair_array(dataset, name), atol=1e-3
        )


def test_custom_mask_needs_no_labels(tmp_path):
    (tmp_path / "masks").mkdir()
    for name, color in (("my_anna", "white"), ("ben", "black")):
        Image.new("RGB", (16, 16), color).save(tmp_path / f"{name}.png")
    scarf = Image.new("RGBA", (16, 16))
    scarf.paste("black", (0, 12, 16, 16))
    scarf.save(tmp_path / "masks/my_anna_Red_scarf.png")
    ((positive, _),) = make_pair_array(tmp_path, "red_scarf")
    assert (positive[-1, 0, 0], positive[0, 0, 0]) == pytest.approx((1, -1))
    with pytest.raises(InputError, match="label table with 'smiling'"):
        make_pair_array(tmp_path, "smile")
    with pytest.raises(InputError, match=r"a mask for 'smiel'.*age, bald, bangs"):
        make_pair_array(tmp_path, "smiel")

"""Decoding, alignment and compositing of photos."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms
from scipy import ndimage

from flamejax import InputError, find_frames, read_photo, to_array, to_image
from flamejax.alignment import detection
from flamejax.alignment.crop_box import CropBox, compute_face_box, estimate_yaw
from flamejax.compositing.photos import put_back
from flamejax.imaging.photos import Photo
from tests.helpers import sample_normal


def make_swapped_profile():
    """Return sRGB with the red and green primaries swapped, so ignoring it gives a large error."""
    data = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return data.replace(b"rXYZ", b"TEMP").replace(b"gXYZ", b"rXYZ").replace(b"TEMP", b"gXYZ")


def swap_red_green(image):
    return Image.fromarray(np.asarray(image)[..., [1, 0, 2]])


def save_rotated(image, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(file, "JPEG", exif=exif, quality=95)


WRITERS = {
    "exif": save_rotated,
    "alpha": lambda image, file: image.convert("RGBA").save(file, "PNG"),
    "palette": lambda image, file: image.quantize().save(file, "GIF"),
    "cmyk": lambda image, file: image.convert("CMYK").save(file, "JPEG", quality=95),
    "profile": lambda image, file: swap_red_green(image).save(
        file, "PNG", icc_profile=make_swapped_profile()
    ),
    "webp": lambda image, file: image.save(file, "WEBP", quality=95),
    "tiff": lambda image, file: image.save(file, "TIFF", compression="tiff_lzw"),
    "heic": lambda image, file: pillow_heif.from_pillow(image).save(file, quality=90),
    "gray": lambda image, file: image.convert("L").save(file, "PNG"),
    "gray16": lambda image, file: Image.fromarray(np.asarray(image.convert("L"), "u2") * 257).save(
        file, "PNG"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_photo_decodes_every_format(astronaut, name):
    image, file = astronaut.crop((100, 0, 356, 200)), io.BytesIO()
    WRITERS[name](image, file)
    expected = image.convert("L").convert("RGB") if "gray" in name else image
    assert np.abs(to_array(read_photo(file).to_srgb()) - to_array(expected)).mean() < 0.03


def test_uint8_values_round_trip_through_floats():
    ramp = Image.fromarray(np.arange(256, dtype="u1").repeat(3).reshape(1, 256, 3))
    assert to_image(to_array(ramp)).tobytes() == ramp.tobytes()


@pytest.mark.parametrize("side_length", [12_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_oversized_image_is_rejected_from_header(side_length):
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "BMP")
    file.getbuffer()[18:26] = struct.pack("<ii", side_length, side_length)
    with pytest.raises(InputError, match="more than 120,000,000 pixels"):
        read_photo(file)


@pytest.fixture(scope="module")
def box(astronaut):
    (box,) = find_frames(Photo(astronaut), "faces")
    return box


def test_alignment_matches_ffhq_eye_positions(astronaut, box):
    landmarks = detection.find_aligned_landmarks(box.cut(astronaut, 256))
    assert abs(landmarks[36:42].mean() - (0.38 + 0.47j)) < 0.015
    assert abs(landmarks[42:48].mean() - (0.62 + 0.47j)) < 0.015


def test_crop_box_is_equivariant_to_similarity_transform():
    landmarks, similarity = sample_normal(68) + 1j * sample_normal(68, seed=1), 2 * np.exp(0.7j)
    before, after = compute_face_box(landmarks), compute_face_box(similarity * landmarks + 5)
    assert (after.center, after.side) == pytest.approx(
        (similarity * before.center + 5, similarity * before.side), 1e-5
    )
    assert estimate_yaw(similarity * landmarks + 5) == pytest.approx(estimate_yaw(landmarks), 1e-4)


def test_crop_is_invariant_to_rotation_and_scale(astronaut, box):
    other = astronaut.resize((1536, 1536)).rotate(20, Image.Resampling.BICUBIC, expand=True)
    (other_box,) = find_frames(Photo(other), "faces")
    assert other_box.side == pytest.approx(3 * box.side * np.exp(-1j * np.radians(20)), rel=0.03)
    crops = [
        to_array(crop_box.cut(image, 64))[8:-8, 8:-8]
        for crop_box, image in ((box, astronaut), (other_box, other))
    ]
    assert np.abs(crops[0] - crops[1]).mean() < 0.04


def test_cars_are_letterboxed_and_other_domains_center_cropped():
    photo = Photo(Image.new("RGB", (200, 120), "white"))
    (car,), (centered,) = find_frames(photo, "cars"), find_frames(photo, "other")
    assert (car.side, centered.side) == (160, 120)
    assert np.asarray(car.cut(photo.pixels, 16))[:, 0, 0].tolist() == [0] * 2 + [255] * 12 + [0] * 2


@pytest.mark.parametrize(
    ("domain", "aligned", "message"),
    [("faces", False, "no face"), (None, False, "no domain"), ("faces", True, "is square")],
)
def test_unalignable_photo_raises(domain, aligned, message):
    with pytest.raises(InputError, match=message):
        find_frames(Photo(Image.new("RGB", (90, 60))), domain, aligned)


def test_missing_dlib_error_names_extra(astronaut, monkeypatch):
    monkeypatch.setattr(detection, "_load_dlib", detection._load_dlib.__wrapped__)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"extra \[faces\].*aligned=True"):
        find_frames(Photo(astronaut), "faces")


def make_waves(shift, size=64):
    y, x = (np.mgrid[:size, :size] + 0.5) * 64 / size
    return np.repeat(0.4 * (np.cos((x - shift - 32) / 2) + np.cos((y - 32) / 2))[..., None], 3, -1)


def test_put_back_without_change_is_identity(astronaut, box):
    image = astronaut.convert("RGBA")
    image.putalpha(astronaut.convert("L"))
    result = put_back(Photo(image, make_swapped_profile()), box, make_waves(0), make_waves(0))
    assert result.tobytes() == image.tobytes()


def test_put_back_changes_only_edited_area(astronaut):
    box, before = CropBox(250 + 200j, 200 * np.exp(0.5j)), np.zeros((64, 64, 3))
    after = before.copy()
    after[20:28, 24:48] = (1, -1, -1)
    for photo in (Photo(astronaut), Photo(swap_red_green(astronaut), make_swapped_profile())):
        result = put_back(photo, box, before, after)
        assert (
            np.abs(to_array(photo.to_srgb(box.cut(result, 64))) - after)[22:26, 27:45].max() < 0.1
        )
        y, x = np.nonzero((np.asarray(result) != np.asarray(photo.pixels)).any(-1))
        assert np.abs(x + 1j * y - box.to_photo(np.array(36 / 64 + 24j / 64))).max() < 70


def test_put_back_warps_detail_and_preserves_it_under_tone_change():
    detailed = make_waves(0, 256)
    detailed[126:130, 126:130] = -1
    photo, box = Photo(to_image(detailed)), CropBox.centered((256, 256))
    for after, expected, x in (
        (make_waves(2), make_waves(2, 256), 135.5),
        (make_waves(0) - 0.2, make_waves(0, 256) - 0.2, 127.5),
    ):
        errors = (to_array(put_back(photo, box, make_waves(0), after)) - expected)[..., 0]
        spot = errors < -0.8
        assert ndimage.center_of_mass(spot) == pytest.approx((127.5, x), abs=2)
        rest = np.where(ndimage.binary_dilation(spot, iterations=3), 0, errors)
        assert np.abs(rest[48:-48, 48:-48]).max() < 0.1


def test_grayscale_photo_stays_grayscale(astronaut, box):
    gray = Photo(astronaut.convert("L").convert("RGB"))
    result = np.asarray(put_back(gray, box, make_waves(0), make_waves(0) + np.array([0.6, 0, 0])))
    assert (result != np.asarray(gray.pixels)).any()
    assert not np.ptp(result, axis=-1).any()


def test_orientation_is_applied_despite_mistyped_exif_tag():
    orientation = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_as_text = struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + orientation + resolution_as_text + bytes(4)
    Image.new("RGB", (16, 8)).save(file := io.BytesIO(), "JPEG", exif=exif)
    assert read_photo(file).pixels.size == (8, 16)


def test_to_image_accepts_uint8_and_rejects_invalid_arrays(astronaut):
    assert np.array_equal(to_image(np.asarray(astronaut)), astronaut)
    for message, array in (
        ("not finite", np.full((4, 4, 3), np.nan)),
        ("moveaxis", np.zeros((3, 8, 8))),
        ("astype", np.full((4, 4, 3), 200)),
    ):
        with pytest.raises(InputError, match=message):
            to_image(array)


def test_small_faces_are_detected_beside_large_face(astronaut):
    portrait, photo = astronaut.crop((100, 0, 356, 256)), Image.new("RGB", (1400, 300), "gray")
    photo.paste(portrait)
    for left in (500, 900):
        photo.paste(portrait.resize((150, 150)), (left, 0))
    centers = [box.center.real for box in find_frames(photo, "faces")]
    assert [centers[0], *sorted(centers[1:])] == pytest.approx([125, 573, 973], abs=8)

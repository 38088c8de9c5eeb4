"""`read_photo` interprets color tags and the value ranges of 32-bit images."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from flamejax import InputError, read_photo
from flamejax.files.images import write_image

COLOR = (200, 100, 50)
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def encode_png(**chunks):
    info = PngImagePlugin.PngInfo()
    for name, data in chunks.items():
        info.add(name.encode(), data)
    Image.new("RGB", (16, 16), COLOR).save(file := io.BytesIO(), "PNG", pnginfo=info)
    return file


def encode_tagged_image(image_format, primaries, transfer):
    if image_format == "PNG":
        return encode_png(cICP=bytes([primaries, transfer, 0, 1]))
    image, file = Image.new("RGB", (16, 16), COLOR), io.BytesIO()
    if image_format == "HEIF":
        tags = {"color_primaries": primaries, "transfer_characteristics": transfer}
        pillow_heif.from_pillow(image).save(file, quality=95, **tags)
        return file
    image.save(file, "AVIF", quality=95)
    code_points = struct.pack(">HH", primaries, transfer)
    return io.BytesIO(file.getvalue().replace(b"nclx\0\1\0\x0d", b"nclx" + code_points))


def encode_srgb(linear):
    return 255 * (1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize(("primaries", "matrix"), [(12, P3_TO_SRGB), (9, BT2020_TO_SRGB)])
def test_color_tags_survive_as_icc_profile(tmp_path, image_format, primaries, matrix):
    photo = read_photo(encode_tagged_image(image_format, primaries, 13))
    write_image(tmp_path / "a.png", photo.image())
    linear = ((np.array(photo.pixels.getpixel((8, 8))) / 255 + 0.055) / 1.055) ** 2.4
    actual = read_photo(tmp_path / "a.png").to_srgb().getpixel((8, 8))
    assert actual == pytest.approx(encode_srgb(matrix @ linear), abs=1.5)


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "PNG"])
def test_srgb_tags_give_no_profile_and_hdr_tags_raise(image_format):
    assert read_photo(encode_tagged_image(image_format, 1, 13)).profile is None
    with pytest.raises(InputError, match="HDR"):
        read_photo(encode_tagged_image(image_format, 9, 16))


def test_png_gamma_is_applied_unless_it_approximates_srgb():
    assert read_photo(encode_png(gAMA=(45455).to_bytes(4))).profile is None
    actual = read_photo(encode_png(gAMA=(100_000).to_bytes(4))).to_srgb().getpixel((8, 8))
    assert actual == pytest.approx(encode_srgb(np.array(COLOR) / 255), abs=1)


def encode_tiff(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "TIFF")
    return file


@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 1), ("f4", 255), ("f4", 65535), ("i4", 255), ("i4", 65535)]
)
def test_32_bit_tiff_is_scaled_by_its_range(dtype, white):
    expected = np.arange(200).reshape(10, 20)
    photo = read_photo(encode_tiff((expected * white / 255).astype(dtype)))
    assert np.array_equal(np.asarray(photo.pixels)[..., 0], expected)


@pytest.mark.parametrize("values", [(-1, 1), (0, 4), (0, 4095), (0, 1e6), (0, np.nan)])
def test_32_bit_tiff_with_ambiguous_range_raises(values):
    with pytest.raises(InputError, match="has pixel values from"):
        read_photo(encode_tiff(np.array([values], "f4")))

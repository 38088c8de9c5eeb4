"""Make ICC profiles from the color tags that HEIF, AVIF and PNG files can have instead."""

import functools
import re
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

_HEADER_BYTES = 1 << 16
# An AVIF's nclx box or a PNG's cICP chunk. Each starts with two code points of ITU-T H.273.
_CODE_POINTS = re.compile(rb"colrnclx\0(.)\0(.)|\0\0\0\x04cICP(.)(.)", re.DOTALL)
_D65, _ILLUMINANT_C = (0.3127, 0.329), (0.31, 0.316)
_SRGB = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3_PRIMARIES = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_CHROMATICITIES = {  # x and y of white, red, green and blue, for each `color_primaries`.
    **dict.fromkeys((0, 1, 2), _SRGB),
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3_PRIMARIES),
    12: (*_D65, *_P3_PRIMARIES),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
# For each `transfer_characteristics`. `None` is sRGB's curve, which also stands in for BT.709's.
_GAMMAS = {**dict.fromkeys((0, 1, 2, 6, 7, 11, 12, 13, 14, 15)), 4: 2.2, 5: 2.8, 8: 1.0}
_D50_XYZ = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def read_color_tags(file: IO[bytes]) -> dict[Any, Any]:
    """Read the tags that Pillow omits from an AVIF's or a PNG's `info`, in pillow-heif's layout."""
    position = file.tell()
    file.seek(0)
    match = _CODE_POINTS.search(file.read(_HEADER_BYTES))
    file.seek(position)
    if not match:
        return {}
    primaries, transfer = b"".join(match.groups(b""))
    return {"nclx_profile": {"color_primaries": primaries, "transfer_characteristics": transfer}}


def make_profile_from_tags(info: Mapping[Any, Any]) -> bytes | None:
    """Return the ICC profile that the color tags in an image's `info` describe, or `None` for sRGB.

    Raises:
        ValueError: If the tags are invalid, or describe HDR or another unsupported color space.
    """
    chromaticities, gamma = _SRGB, None
    if tags := info.get("nclx_profile"):
        primaries, transfer = tags["color_primaries"], tags["transfer_characteristics"]
        if primaries not in _CHROMATICITIES or transfer not in _GAMMAS:
            kind = "HDR" if transfer in (16, 18) else "unsupported"
            raise ValueError(f"{kind} primaries {primaries} and transfer function {transfer}")
        chromaticities, gamma = _CHROMATICITIES[primaries], _GAMMAS[transfer]
    elif "srgb" not in info:  # A PNG's cHRM and gAMA chunks. Writers approximate sRGB as 1/2.2.
        if any(info.get("chromaticity", ())):
            chromaticities = info["chromaticity"]
        if info.get("gamma") and abs(1 / info["gamma"] - 2.2) > 0.05:
            gamma = 1 / info["gamma"]
    return (
        None if (chromaticities, gamma) == (_SRGB, None) else _make_profile(chromaticities, gamma)
    )


@functools.lru_cache
def _make_profile(chromaticities: tuple[float, ...], gamma: float | None) -> bytes:
    """Serialize a matrix/TRC display profile (ICC.1:2001-04). Pillow can create only sRGB's."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    white, primaries = np.split(np.stack([x, y, 1 - x - y]), [1], axis=1)
    white = white[:, 0] / y[0]
    gains = np.diag((_BRADFORD @ _D50_XYZ) / (_BRADFORD @ white))
    to_xyz = primaries @ np.diag(np.linalg.solve(primaries, white))
    red, green, blue = np.linalg.solve(_BRADFORD, gains @ _BRADFORD @ to_xyz).T
    values = np.linspace(0, 1, 256)
    srgb_curve = np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
    curve = np.rint(65535 * (values**gamma if gamma else srgb_curve)).astype(">u2")

    def pack_xyz(xyz: np.ndarray) -> bytes:
        return np.rint(65536 * xyz).astype(">i4").tobytes()

    colorants = {b"wtpt": _D50_XYZ, b"rXYZ": red, b"gXYZ": green, b"bXYZ": blue}
    tags = {
        b"desc": struct.pack(">4s4xI4s80x", b"desc", 4, b"RGB"),
        b"cprt": struct.pack(">4s8x", b"text"),
        **{name: b"XYZ " + bytes(4) + pack_xyz(xyz) for name, xyz in colorants.items()},
        **dict.fromkeys(
            (b"rTRC", b"gTRC", b"bTRC"), struct.pack(">4s4xI", b"curv", 256) + curve.tobytes()
        ),
    }
    table, offset = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4sII", name, offset, len(data))
        offset += len(data)
    header = struct.pack(">I4xI12s12x4s28x", offset, 0x02400000, b"mntrRGB XYZ ", b"acsp")
    return (header + pack_xyz(_D50_XYZ)).ljust(128, b"\0") + table + b"".join(tags.values())

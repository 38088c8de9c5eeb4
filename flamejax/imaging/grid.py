"""Grids of images, with captions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

from flamejax.batching import split_batches
from flamejax.errors import InputError, require_between
from flamejax.imaging.photos import to_image
from flamejax.typechecks import check_types

_MARGIN, _CAPTION_HEIGHT, _MAX_CAPTION_LENGTH = 4, 20, 80
_MIN_CELL_SIZE, _MAX_CELL_SIZE = 128, 256


@check_types
def make_image_grid(
    images: Iterable[Any] | ArrayLike,
    captions: Sequence[str] = (),
    columns: int = 8,
    cell_size: int | None = None,
) -> Image.Image:
    """Lay out images in rows, under one caption for each column.

    Args:
        images: A row or a list of rows of images. An image is a PIL image, or an array
            `(height, width, channels)` in [-1, 1] or uint8. So a batch `(n, height, width, 3)`
            is one row, and `(rows, n, height, width, 3)` is several.
        captions: The text above each column.
        columns: Longer rows wrap, and each line then has its own captions.
        cell_size: The side of each square cell. By default, the images' width within 128 to 256.

    Returns:
        An RGB image with a white background.

    Raises:
        InputError: If there is no image, or an array is not an image.
    """
    require_between(1, 4096, columns=columns, cell_size=() if cell_size is None else cell_size)
    rows = _to_rows(images)
    size, row_length = cell_size or _choose_cell_size(rows[0][-1]), max(map(len, rows))
    lines = [
        (cells, captions[line * columns :] if row_length > columns or row_index == 0 else ())
        for row_index, row in enumerate(rows)
        for line, cells in enumerate(split_batches(row, columns))
    ]
    stride = size + _MARGIN
    height = sum(stride + (_CAPTION_HEIGHT if texts else 0) for _, texts in lines)
    width = min(row_length, columns) * stride
    canvas = Image.new("RGB", (width + _MARGIN, height + _MARGIN), "white")
    draw, font, top = ImageDraw.Draw(canvas), ImageFont.load_default(14), _MARGIN
    for cells, texts in lines:
        for column, text in enumerate(texts[: len(cells)]):
            text = " ".join(str(text).split())[-_MAX_CAPTION_LENGTH:]
            while text[1:] and draw.textlength(text, font) > size:  # Its end holds the strength.
                text = "…" + text[2:]
            draw.text((_MARGIN + column * stride + size / 2, top), text, "black", font, anchor="ma")
        top += _CAPTION_HEIGHT if texts else 0
        for column, cell in enumerate(cells):
            cell = ImageOps.pad(cell, (size, size), Image.Resampling.LANCZOS, "white")
            canvas.paste(cell, (_MARGIN + column * stride, top))
        top += stride
    return canvas


def resize_to_cell(image: Image.Image) -> Image.Image:
    """Resize a square image to the default cell size of `make_image_grid`."""
    return image.resize((_choose_cell_size(image),) * 2, Image.Resampling.LANCZOS)


def concatenate_images(images: Sequence[Image.Image]) -> Image.Image:
    """Join images of one height from left to right."""
    return Image.fromarray(np.hstack([np.asarray(image) for image in images]))


def _choose_cell_size(image: Image.Image) -> int:
    return min(max(image.width, _MIN_CELL_SIZE), _MAX_CELL_SIZE)


def _to_rows(images: Any) -> list[list[Image.Image]]:
    def is_image(item: object) -> bool:
        return isinstance(item, Image.Image) or getattr(item, "ndim", 4) <= 3

    items = [images] if is_image(images) else list(images)
    rows = [items] if all(map(is_image, items)) else [list(row) for row in items]
    if not all(rows):
        raise InputError("`images` must have at least one image in every row.")
    return [[x if isinstance(x, Image.Image) else to_image(x) for x in row] for row in rows]

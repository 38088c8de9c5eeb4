"""`make_image_grid`."""

import numpy as np
import pytest
from PIL import Image

from flamejax import InputError, make_image_grid, to_array

COLORS = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
PIXELS = np.broadcast_to(COLORS[:, :, None, None], (2, 3, 4, 4, 3))
PIL_ROWS = [[Image.fromarray(image) for image in row] for row in PIXELS]
CELL_SIZE, STRIDE, CAPTION_HEIGHT = 128, 132, 20


def read_cell_colors(grid):
    return np.asarray(grid)[CELL_SIZE // 2 :: STRIDE, CELL_SIZE // 2 :: STRIDE]


@pytest.mark.parametrize(
    "rows",
    [PIXELS, to_array(PIXELS), list(to_array(PIXELS)), PIL_ROWS, [PIL_ROWS[0], PIXELS[1]]],
    ids=["uint8", "float", "list of batches", "PIL", "mixed"],
)
def test_grid_accepts_rows_and_single_row(rows):
    assert make_image_grid(rows).size == (3 * STRIDE + 4, 2 * STRIDE + 4)
    np.testing.assert_array_equal(read_cell_colors(make_image_grid(rows)), COLORS)
    np.testing.assert_array_equal(read_cell_colors(make_image_grid(rows[0])), COLORS[:1])


def test_long_row_wraps_at_column_count():
    colors = read_cell_colors(make_image_grid(PIXELS[0], columns=2))
    np.testing.assert_array_equal(colors.reshape(4, 3), [*COLORS[0], [255] * 3])


def test_captions_are_drawn_above_their_columns():
    grid = np.asarray(make_image_grid(PIXELS, ["first", "", "third"]))
    np.testing.assert_array_equal(read_cell_colors(grid[CAPTION_HEIGHT:]), COLORS)
    headers = np.split(grid[:CAPTION_HEIGHT, : 3 * STRIDE], 3, 1)
    assert [header.min() < 255 for header in headers] == [True, False, True]


@pytest.mark.parametrize("images", [[], [PIL_ROWS[0], []]])
def test_empty_row_raises(images):
    with pytest.raises(InputError, match="at least one image"):
        make_image_grid(images)

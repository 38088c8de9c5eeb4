"""Each notebook runs from top to bottom in IPython, and displays the edits that it describes."""

import io
import json

import jax
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from PIL import Image

from tests.helpers import ROOT, compute_class_mask, read_pixels

pytestmark = pytest.mark.slow


def check_edit_a_photo(images, show, face):
    """Its default edits are lipstick and red hair."""
    np.testing.assert_array_equal(read_pixels("edited.png"), images[-1])
    change = np.asarray(show(face), int) - face
    red, green, blue = np.moveaxis(change, -1, 0)
    assert (red - blue)[compute_class_mask(face, "hair")].mean() > 20
    assert (red - green)[compute_class_mask(face, "lips")].mean() > 10
    assert np.abs(change)[compute_class_mask(face, "nose")].mean() < 1


def check_drawings_to_photos(images, show, face):
    """It displays the drawing and its rendering side by side."""
    drawing, rendering = split_grid(images[-1], 260)[0, :, 4:, 4:]
    assert np.mean(drawing > 127) > 0.7
    rendering = Image.fromarray(rendering)
    hair = compute_class_mask(rendering, "hair")
    assert hair.mean() > 0.1
    assert compute_class_mask(rendering, "nose").any()
    black = split_grid(show(None, hair="black_hair"), 260)[0, 1, 4:, 4:]
    assert black[hair].mean() < np.asarray(rendering)[hair].mean() - 30
    assert show(face) != images[-1]


def check_learn_and_sample(images, show, face):
    """It displays pairs, a sweep of the light's direction, tinted lights, and bundled styles."""
    pairs, sweep, lights, styles = (split_grid(image, 128).astype(float) for image in images)
    assert [x.shape[:2] for x in (pairs, sweep, lights)] == [(2, 10), (2, 5), (2, 5)]
    for cells, min_increase in ((pairs.swapaxes(0, 1), 30), (sweep, 3)):
        left, right = (half.mean((2, 3, 4)) for half in np.split(cells, 2, 3))
        assert np.diff(right - left).min() > min_increase
    for cells in (lights, styles):
        assert np.abs(np.diff(cells, axis=1)).mean((2, 3, 4)).min() > 1
    images = [Image.fromarray(np.uint8(cell)) for row in styles[:2] for cell in row]
    assert sum(compute_class_mask(image, "glasses").mean() > 0.03 for image in images) >= 2


def split_grid(image, stride):
    """Return the cells of `image` as `(rows, columns, stride, stride, 3)`."""
    rows, columns = image.height // stride, image.width // stride
    pixels = np.asarray(image)[: rows * stride, : columns * stride]
    return pixels.reshape(rows, stride, columns, stride, 3).swapaxes(1, 2)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_displays_expected_images(path, face, tmp_path, monkeypatch):
    cells = [x for x in json.loads(path.read_bytes())["cells"] if x["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    monkeypatch.chdir(tmp_path)
    outputs = []
    monkeypatch.setattr("IPython.display.display", outputs.append)
    shell = InteractiveShell(user_ns={}, ipython_dir=str(tmp_path))

    def show(upload, **overrides):
        """Call the widgets' callback directly, because a widget would suppress an exception."""
        values = {name: control.value for name, control in shell.user_ns["controls"].items()}
        if upload:
            upload.save(file := io.BytesIO(), "PNG")
            values["upload"] = ({"content": file.getbuffer()},)
        outputs.clear()
        shell.user_ns["show"](**values | overrides)
        assert len(list(tmp_path.glob("*ed.png"))) == 1
        (image,) = outputs
        return image

    with jax.numpy_rank_promotion("allow"):
        for cell in cells:
            outcome = shell.run_cell("".join(cell["source"]))
            outcome.raise_error()
            outputs.append(outcome.result)
        images = [item for item in outputs if isinstance(item, Image.Image)]
        globals()[f"check_{path.stem}"](images, show, face)

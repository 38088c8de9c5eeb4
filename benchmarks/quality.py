"""`python -m benchmarks.quality`: measure a face model's generation, inversion and editing.

`--test` is aligned faces with a label table, held out from the training of every network.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import advaejax
import flamejax
from flamejax.alignment import unwrap_result
from flamejax.attributes import get_attribute
from flamejax.batching import map_batches
from flamejax.cli import command
from flamejax.cli.tables import format_table
from flamejax.compositing import EditSegmentation, Renderings, make_region_mask
from flamejax.data import Segmented, make_class_map, open_dataset
from flamejax.editing import FitOptions, fit_photos, render_edits
from flamejax.metrics import (
    Area,
    Meter,
    Row,
    detail,
    extract_vgg_features,
    frechet_distance,
    ghosting,
    load_judge,
    load_vgg,
    spill,
)

_MODEL = "faces-128"
_RESOLUTION = 64
_BATCH_SIZE = 20
_MOUTH_LANDMARKS = range(48, 68)
_CHEEKS, _FACE = Area((3, 31, 29, 35, 13)), Area(range(68), 20)
_AREAS = {  # For each edit, the area for leakage and the area for sharpness.
    "smile": (Area(range(68), 20, outside=True), Area(_MOUTH_LANDMARKS, 2)),
    "eyeglasses": (Area(_MOUTH_LANDMARKS, 4), Area(range(36, 48), 12)),
    "bangs": (Area(_MOUTH_LANDMARKS, 4), None),
    "age": (Area(range(68), 40, outside=True), None),
    "blond_hair": (_CHEEKS, None),
}


def measure_networks(
    test: str, model: str = _MODEL, samples: int = 2000, real: str | None = None
) -> None:
    """Measure the generator's Fréchet distance to the test faces, and the encoder's error on them.

    Args:
        samples: The number of images to generate.
        real: Other real faces to measure too. Their distance is the lower bound from sampling
            error.
    """
    loaded_model = flamejax.load(model)
    extract_features = map_batches(extract_vgg_features, load_vgg(), _BATCH_SIZE)
    faces = _read_faces(test)
    error = _compute_squared_error(loaded_model, _encode_faces(loaded_model, faces), faces)
    print(f"Encoder's squared error: {error:.4f}")
    target = extract_features(_resize_images(faces))
    z = np.random.RandomState(0).randn(samples, loaded_model.generator.config.z_dim)
    generated = extract_features(
        _render_latents(loaded_model, flamejax.map_latents(loaded_model.generator, z))
    )
    print(f"Fréchet distance, generated: {frechet_distance(target, generated):.2f}")
    if real:
        others = extract_features(_resize_images(_read_faces(real, samples)))
        print(f"Fréchet distance, other real faces: {frechet_distance(target, others):.2f}")


def measure_inversion(
    test: str, model: str = _MODEL, count: int = 100, steps: tuple[int, ...] = (0, 6, 30, 60)
) -> None:
    """Measure the squared error and the time of `invert` for each step count."""
    loaded_model, faces = flamejax.load(model), _read_faces(test, count)
    initial_w = _encode_faces(loaded_model, faces)
    for step_count in steps:
        refine_latents = map_batches(_invert_batch, (loaded_model.generator, step_count), 16)
        refine_latents(faces[:1], initial_w[:1])
        start_time = time.perf_counter()
        w = refine_latents(faces, initial_w)
        seconds_per_face = (time.perf_counter() - start_time) / len(faces)
        error = _compute_squared_error(loaded_model, w, faces)
        print(f"{step_count:3} steps: error {error:.4f}, {seconds_per_face:.2f} s a face")


def measure_identity(model: str = _MODEL, count: int = 40, first_seed: int = 2000) -> None:
    """Measure success and the median identity distance on generated faces, at truncation 0.7."""
    loaded_model, meter = flamejax.load(model), Meter(load_judge(), batch=_BATCH_SIZE)
    generator, seeds = loaded_model.generator, range(first_seed, first_seed + count)
    z = np.stack([np.random.RandomState(seed).randn(generator.config.z_dim) for seed in seeds])
    w = np.asarray(flamejax.map_latents(generator, z, 0.7))
    render = map_batches(flamejax.synthesize, generator, _BATCH_SIZE)
    before, rows = meter.predict_images([render(w)], [], "embedding"), list[Row]()
    for name in ("smile", "eyeglasses", "bangs"):
        lacks = meter.is_negative(before, name)
        edited = render(w[lacks] + np.asarray(loaded_model.directions[name].offset))
        after = meter.predict_images([edited], [name], "embedding")
        distances = np.linalg.norm(after["embedding"] - before["embedding"][lacks], axis=1)
        row: Row = {
            "Edit": name,
            "Faces": str(len(edited)),
            "Distance": float(np.median(distances)),
        }
        rows.append(row | {"Success": float(np.mean(meter.compute_scores(after, name) > 0))})
    print(format_table(rows))


def measure_photos(
    test: str,
    model: str = _MODEL,
    count: int = 50,
    refine: int | None = None,
    fits: Path | None = None,
) -> None:
    """Measure success, identity, leakage, sharpness and ghosting, for several ways to composite.

    Args:
        test: Use faces of 256 px, the resolution at which leakage and sharpness are defined.
        count: The number of faces without each attribute to edit.
        refine: The inversion steps of each fit, if not the default.
        fits: A directory that caches the fits between runs.
    """
    loaded_model, dataset = flamejax.load(model), open_dataset([test], labelled=True)
    meter = Meter(load_judge(), batch=_BATCH_SIZE)

    def select_faces(name: str, is_present: bool) -> list[Image.Image]:
        spec = get_attribute(name)
        label, sign = spec.label or name, spec.label_sign
        indices = np.flatnonzero(dataset.attribute(label) == (is_present == (sign > 0)))[:count]
        return list(map(flamejax.to_image, dataset.images(indices, 256)))

    def predict_images(images: Sequence[Image.Image], name: str) -> dict[str, np.ndarray]:
        return meter.predict_images(
            [np.stack(list(map(flamejax.to_array, images)))], [name], "embedding"
        )

    rows: list[Row] = []
    for name, (leakage_area, edit_area) in _AREAS.items():
        originals = select_faces(name, False)
        before = predict_images(originals, name)
        real_detail = edit_area and np.mean(
            [detail(face, edit_area) for face in select_faces(name, True)]
        )
        options = FitOptions(aligned=True, refine=refine)
        variants, renderings = _composite_variants(loaded_model, name, originals, options, fits)
        for variant, images in variants.items():
            after = predict_images(images, name)
            row: Row = {"Edit": name, "Compositing": variant}
            row["Success"] = float(np.mean(meter.compute_scores(after, name) > 0))
            row["Distance"] = meter.compare_predictions(before, after, [name])["Distance"]
            leakages = [spill(*x, leakage_area) for x in zip(originals, images, strict=True)]
            row["Spill"] = float(np.mean(leakages))
            if edit_area and real_detail:
                row["Detail"] = float(np.mean([detail(x, edit_area) for x in images]) / real_detail)
            if renderings:
                cases = zip(originals, images, renderings, strict=True)
                row["Ghosting"] = float(np.mean([ghosting(x, y, *r, _FACE) for x, y, r in cases]))
            if name == "age":
                row["Cheeks' L*"] = float(np.mean(list(map(_compare_lightness, originals, images))))
            rows.append(row)
    print(format_table(rows))


def _composite_variants(
    model: flamejax.Model,
    name: str,
    faces: list[Image.Image],
    options: FitOptions,
    cache: Path | None,
) -> tuple[dict[str, list[Image.Image]], list[tuple[Image.Image, Image.Image]]]:
    """Return the edited faces by variant, and each face's renderings before and after the edit."""
    if name == "blond_hair":
        vae = advaejax.load()
        return {"AD-VAE": [advaejax.edit_photo(vae, x, {name: 2}, aligned=True) for x in faces]}, []
    fits = [unwrap_result([fit]) for fit in fit_photos(model, faces, options, cache)]
    rendered = list(render_edits(model, fits, [{name: 1}]))

    def add_difference(face: Image.Image, renderings: Renderings) -> Image.Image:
        before, after = renderings.sequences[0]
        change = after.clip(-1, 1) - before.clip(-1, 1)
        images = flamejax.to_array(face), before[0], after[0]
        probabilities = (flamejax.parse(flamejax.load_parser(), image) for image in images)
        segmentation = EditSegmentation(np.asarray(model.directions[name].region), *probabilities)
        mask = _resize_images(make_region_mask(segmentation)[None].repeat(3, -1), 256)
        masked_change = (mask * _resize_images(change / 2, 256))[0] * 2
        return flamejax.to_image(flamejax.to_array(face) + masked_change)

    pairs = [np.concatenate(renderings.sequences[0]) for renderings in rendered]
    return {
        "unedited": faces,
        "default": [renderings.image(0) for renderings in rendered],
        "no region": [
            dataclasses.replace(renderings, parser=None).image(0) for renderings in rendered
        ],
        "difference in the region": list(map(add_difference, faces, rendered)),
    }, [(flamejax.to_image(before), flamejax.to_image(after)) for before, after in pairs]


def _compare_lightness(face: Image.Image, edited: Image.Image) -> float:
    """Compute the absolute change in the cheeks' mean CIE L*."""
    mask = _CHEEKS.make_mask(face)
    before, after = (np.asarray(x.convert("LAB"))[..., 0][mask].mean() for x in (face, edited))
    return abs(after - before) / 2.55


def measure_parser(test: str) -> None:
    """Measure the bundled parser's IoU for each segmentation class. `test` is faces with masks."""
    data, network = Segmented(test), flamejax.load_parser()
    class_count = len(flamejax.PARTS)
    confusion = np.zeros((class_count, class_count))
    for index in range(len(data)):
        predicted = flamejax.parse(network, flamejax.to_array(data.read_photo(index))).argmax(-1)
        expected = make_class_map(data, index, len(predicted))
        np.add.at(confusion, (np.asarray(expected), np.asarray(predicted)), 1)
    intersections = confusion.diagonal()
    ious = intersections / (confusion.sum(0) + confusion.sum(1) - intersections)
    print(format_table([dict(zip(flamejax.PARTS, ious.tolist(), strict=True))]))


def _read_faces(source: str, count: int | None = None) -> np.ndarray:
    dataset = open_dataset([source])
    return dataset.images(range(len(dataset))[:count], 2 * _RESOLUTION)


def _encode_faces(model: flamejax.Model, faces: np.ndarray) -> np.ndarray:
    return map_batches(flamejax.encode, model.encoder, _BATCH_SIZE)(faces)


def _render_latents(
    model: flamejax.Model, w: jax.typing.ArrayLike, resolution: int = _RESOLUTION
) -> np.ndarray:
    def render_batch(generator: flamejax.Generator, w: jax.Array) -> jax.Array:
        return _resize_images(flamejax.synthesize(generator, w), resolution)

    return map_batches(render_batch, model.generator, _BATCH_SIZE)(w)


def _invert_batch(
    shared: tuple[flamejax.Generator, int], images: jax.Array, w: jax.Array
) -> jax.Array:
    return flamejax.invert(shared[0], images, w, shared[1])


def _resize_images(images: jax.Array | np.ndarray, resolution: int = _RESOLUTION) -> jax.Array:
    return jax.image.resize(
        images.clip(-1, 1), (len(images), resolution, resolution, 3), "lanczos3"
    )


def _compute_squared_error(model: flamejax.Model, w: np.ndarray, faces: np.ndarray) -> float:
    return float(np.mean((_render_latents(model, w) - _resize_images(faces)) ** 2))


if __name__ == "__main__":
    subcommands: dict[str, Callable] = {
        "networks": measure_networks,
        "inversion": measure_inversion,
        "identity": measure_identity,
        "photos": measure_photos,
        "parser": measure_parser,
    }
    command.run_command(subcommands, "benchmarks.quality")

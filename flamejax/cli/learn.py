"""`python -m flamejax.learn`: learn an edit, or the styles of one, from image pairs."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm
from tyro.conf import Positional

from flamejax import learning
from flamejax.attributes import get_attribute
from flamejax.cli import command
from flamejax.cli.plans import find_direction
from flamejax.data.masks import Segmented
from flamejax.errors import InputError, require_between
from flamejax.files.atomic import check_outputs
from flamejax.files.images import check_grid_path, write_image
from flamejax.files.latents import save_direction
from flamejax.files.models import DEFAULT_MODEL, load
from flamejax.files.networks import load_parser
from flamejax.imaging.photos import list_images
from flamejax.learning.layers import get_default_layers
from flamejax.learning.locality import LOCALIZATION_STEPS
from flamejax.learning.pairs.images import Pair
from flamejax.learning.pairs.photos import list_pair_files
from flamejax.model import Model

_LOW_COSINE = 0.4
_CANDIDATE_COUNT = 100


def run_learn(
    name: Positional[str],
    out: Path,
    model: str = DEFAULT_MODEL,
    parser: Path | None = None,
    pairs: Path | None = None,
    masks: Path | None = None,
    photos: Path | None = None,
    carry_from: str | None = None,
    text: str | None = None,
    neutral: str | None = None,
    styles: int = 0,
    layers: tuple[str, ...] = (),
    candidates: int | None = None,
    keep: int | None = None,
    gain: float = 1.0,
    localize: int | None = None,
    aligned: bool = False,
    seed: int = 0,
) -> None:
    """Learn an edit from image pairs, and write it with an image grid for checking the result.

    Give one of --pairs, --masks, --photos, --carry-from and --text. With none, the pairs are made
    from generated images.

    Args:
        name: The attribute. Pairs can be made for age, background, background_removal, bald, bangs,
            beard, black_hair, blond_hair, closed_eyes, eyeglasses, gray_hair, hair, hat, lighting,
            lipstick, night, pose, red_hair, smile and sunglasses, and with --masks for a custom
            segmentation class.
        out: The .npz file to write. The image grid has the same path, with the suffix .png.
        model: A name or a directory.
        parser: A face parser from `flamejax.train parser`, instead of the bundled one.
        pairs: A directory of image pairs, in with/ and without/, matched by file name.
        masks: CelebAMask-HQ, or other photos with masks, as a directory or a zip.
        photos: A directory of photos without masks, to make the pairs from.
        carry_from: Another model to transfer the edit NAME from. NAME may be a direction file.
        text: A text prompt, such as "red hair". The first use downloads SigLIP, 813 MB.
        neutral: The prompt for the unedited images. By default "a person" for faces, else "a
            photo".
        styles: Learn this many styles of the attribute, for `edit --styles`.
        layers: The layers to change, such as 0-6 10, or "measure" to estimate them from the pairs.
            By default, those known to suit the model.
        candidates: The number of candidate pairs to make. By default 100.
        keep: The number of best pairs to use. By default 10, or all with --pairs.
        gain: Scale the direction, so that strength 1 is this multiple of the pairs' change.
        localize: Steps that confine a face model's direction to its region. By default 100, or 0
            for --text and for each of --styles. 0 gives the paper's direction.
        aligned: The photos are already aligned for the model.
        seed: The random seed for the pairs.
    """
    require_between(1, 2000, candidates=() if candidates is None else candidates)
    require_between(1, 2000, keep=() if keep is None else keep)
    require_between(0, 100, styles=styles)
    require_between(0.01, 100, gain=gain)
    require_between(0, 100_000, localize=localize or 0)
    require_between(0, 2**32 - 1, seed=seed)
    if sum(source is not None for source in (pairs, masks, photos, carry_from, text)) > 1:
        raise InputError("Give only one of --pairs, --masks, --photos, --carry-from and --text.")
    if styles and (pairs or carry_from or text is not None):
        raise InputError("--styles needs an attribute that is pasted, such as eyeglasses.")
    if text is None:
        command.reject_options("without --text", neutral=neutral is not None)
    if not (pairs or photos):
        command.reject_options("without --pairs or --photos", aligned=aligned)
    if pairs or styles or text is not None:
        command.reject_options("with --pairs, --styles or --text", candidates=candidates)
    if pairs:
        command.reject_options("with --pairs", seed=seed)
    candidates = candidates or _CANDIDATE_COUNT
    if out.suffix != ".npz":
        raise InputError(f"--out names a direction file, so it must end in .npz, unlike {out}.")
    loaded_model, grid_path = load(model), out.with_suffix(".png")
    if loaded_model.domain != "faces":
        command.reject_options("on a model of another domain than faces", localize=localize)
    selected_layers, face_parser = _parse_layers(loaded_model, name, layers), load_parser(parser)

    image_pairs: Iterable[Pair]
    input_paths: list[Path] = []
    pair_count = keep or 10
    if pairs:
        positives, negatives = zip(*list_pair_files(pairs), strict=True)
        input_paths, pair_count = [*positives, *negatives], keep or len(positives)
        image_pairs = learning.photo_pairs(loaded_model, positives, negatives, aligned)
    elif text is not None:
        progress = functools.partial(tqdm, unit=" steps", disable=None)
        image_pairs = learning.text_pairs(
            loaded_model,
            text,
            neutral,
            layers=selected_layers if selected_layers != "measure" else None,
            seed=seed,
            progress=progress,
            parser=face_parser,
        )
    elif carry_from:
        source_model = load(carry_from)
        domains = source_model.domain, loaded_model.domain
        if None not in domains and domains[0] != domains[1]:
            raise InputError(
                f"{carry_from} has the domain {source_model.domain}, "
                f"but {model} has {loaded_model.domain}."
            )
        edit, input_paths = find_direction(source_model, name), [Path(name)]
        image_pairs = learning.carried_pairs(
            source_model.generator, edit, count=candidates, seed=seed
        )
    else:
        input_paths = list_images(photos) if photos else []
        image_pairs = learning.make_pairs(
            loaded_model,
            name,
            masks=Segmented(masks) if masks else None,
            photos=input_paths if photos else None,
            count=3 * styles or candidates,
            each=pair_count if styles else 1,
            aligned=aligned,
            parser=face_parser,
            seed=seed,
        )
    check_outputs([out, grid_path], input_paths)
    check_grid_path(grid_path)

    image_pairs = tqdm(image_pairs, unit=" pairs", disable=None, delay=1)
    if localize is None:
        localize = 0 if styles or text is not None else LOCALIZATION_STEPS
    options: dict[str, Any] = {
        "layers": selected_layers,
        "gain": gain,
        "localize": localize,
        "parser": face_parser,
    }
    if styles:
        estimate = learning.learn_styles(
            loaded_model, image_pairs, styles, each=pair_count, **options
        )
    else:
        options["keep_color"] = get_attribute(name).keep_color
        estimate = learning.learn_from_pairs(loaded_model, image_pairs, keep=pair_count, **options)
    write_image(grid_path, learning.report(loaded_model, estimate))
    save_direction(out, estimate.direction, loaded_model.generator)
    if selected_layers == "measure":
        measured = estimate.direction.layers
        print(f"Layers {measured[0]}-{measured[-1]} make the change with the fewest side effects.")
    used_count = len(estimate.pairs)
    summary = f"{used_count} {'styles from' if styles else 'of'} {estimate.candidates} pairs"
    mean_cosine = estimate.cosines.mean()
    print(f"Wrote {out}: {summary}, which agree with a mean cosine of {mean_cosine:.2f}.")
    warning = f"That is below {_LOW_COSINE}. " if mean_cosine < _LOW_COSINE else ""
    print(f"{warning}Check {grid_path} before you use the direction.")


def _parse_layers(
    model: Model, name: str, ranges: Sequence[str]
) -> Sequence[int] | Literal["measure"] | None:
    if not ranges:
        return get_default_layers(model, name.casefold())
    if tuple(ranges) == ("measure",):
        return "measure"
    layer_count, layers = model.generator.config.code_shape[0], list[int]()
    for text in filter(None, ",".join(ranges).split(",")):
        match = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", text)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < layer_count:
            raise InputError(
                f"--layers takes numbers or ranges in 0-{layer_count - 1}, not {text!r}."
            )
        layers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return layers


def main(args: list[str] | None = None) -> None:
    command.run_command(run_learn, "flamejax.learn", args)

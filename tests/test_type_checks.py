"""Every public function rejects an argument of a related type with `InputError`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from PIL import Image

import advaejax
import flamejax
from advaejax.model import init_vae
from flamejax import InputError, metrics, networks, training
from flamejax.compositing import EditSegmentation
from flamejax.data import Dataset, Segmented
from flamejax.learning import DirectionEstimate
from flamejax.model import hash_mapping_network
from flamejax.networks.vgg import make_vgg_shapes
from tests.helpers import init_random_weights, list_public_names, sample_normal
from tests.test_pairs import write_mask_dataset

W, IMAGES = sample_normal(2, 4, 12), sample_normal(2, 8, 8, 3)
PHOTO, PATH = Image.new("RGB", (8, 8)), "photo.png"
FUNCTIONS = {
    function: f"{module.__name__}.{name}"
    for module, name in reversed(list_public_names())
    if inspect.isfunction(inspect.unwrap(function := getattr(module, name)))
}
# These parameters take names, paths, sizes or callables, or values of any type.
UNSWEPT_ARGUMENTS = {
    **dict.fromkeys(["kind", "name", "source", "sources", "text"], "images"),
    **dict.fromkeys(["clip", "folder", "out", "path"], "file.mp4"),
    **dict.fromkeys(["axis", "count", "height", "index", "layer", "rank", "size", "width"], 1),
    **dict.fromkeys(["high", "image_size", "learning_rate", "low", "peak", "steps"], 1),
    **{"batches": abs, "function": abs, "module": nn.Dense(1), "params": {}, "values": {}},
    **{"domain": "other", "known": ["images"], "leading": (2,), "part": "hair", "parts": "hair"},
    **{"items": [1], "results": [1], "network": None, "shared": None},
}


@pytest.fixture(scope="module")
def fit(model_8px):
    photo, box = flamejax.read_photo(PHOTO), flamejax.CropBox.centered(PHOTO.size)
    return flamejax.Fit(photo, (box,), W[:1], hash_mapping_network(model_8px.generator))


@pytest.fixture(scope="module")
def arguments(model_with_discriminator, fit, tmp_path_factory):
    """For each parameter name, or `function.name`: a valid value, then values of related types."""
    model, direction = model_with_discriminator, model_with_discriminator.directions["smile"]
    vae = init_random_weights(init_vae, advaejax.VAEConfig(("smiling",), widths=(4,), other_dim=2))
    masks = Segmented(write_mask_dataset(tmp_path_factory.mktemp("masks")))
    probabilities = np.zeros((8, 8, len(flamejax.PARTS)), np.float32)
    segmentation = EditSegmentation(flamejax.region_of("hair"), *[probabilities] * 3)
    names_by_values = [
        ("model start encoder_from", model, model.generator),
        ("generator", model.generator, model, model.encoder),
        ("encoder", model.encoder, model, model.generator),
        ("discriminator", model.discriminator, model),
        ("parser", flamejax.load_parser(), model, PATH),
        ("judge", metrics.AttributeClassifier(tuple("abcd"), model.encoder), model),
        ("vgg", make_vgg_shapes((2,) * 5), model),
        ("vae", vae, model),
        ("vaes", {"a": vae}, vae),
        ("direction edit end others interpolate_styles.start edits", direction, W[0]),
        ("directions", model.styles["hat"].styles, W),
        ("evaluate.edits", {"smile": direction}, direction),
        ("render_edits.edits", [direction], W[0], "smile"),
        ("manifold", model.styles["hat"], direction),
        ("w w_with w_without z first second fraction strength label", W, fit, PATH),
        ("images targets drawings labels mask region style x", IMAGES, fit, PATH),
        ("array before after learn_from_example.face", IMAGES[0], fit, PATH),
        ("face image edited spill.before spill.after", PHOTO, fit, PATH),
        ("ghosting.before ghosting.after", PHOTO, fit, PATH),
        ("photo file portrait drawing read_drawing.path", PHOTO, model),
        ("photos photos_with photos_without frames sketch_photos.drawings", [PHOTO], PATH, Path()),
        ("subjects", [fit], fit, PATH),
        ("pairs", [IMAGES], PATH),
        ("key keys", jax.random.key(0), 0),
        ("fit", fit, W),
        ("frame", fit.frames[0], fit),
        ("segmentation put_back.parts", segmentation, probabilities),
        ("example", flamejax.ReferenceImage("hair", masks), PATH),
        ("learnt", DirectionEstimate(direction, None, W, 1), direction),
        ("code", advaejax.Code(W, W), W),
        ("area", metrics.Area(range(68)), IMAGES),
        ("data dataset", Dataset([PHOTO]), PATH),
        ("masks make_class_map.data train_parser.data", masks, PATH),
        ("run", training.Run(), PATH),
        ("task", training.Task({}, abs, optax.sgd(1)), model),
        ("init_generator.config", model.generator.config, model.generator),
        ("init_encoder.config", model.encoder.config, model.encoder),
        ("init_discriminator.config", networks.DiscriminatorConfig((4,)), model.discriminator),
        ("edit_photos.steps sketch_photos.steps", [[{}]], PATH),
        ("port.generator port.encoder", "file.pt", model),
        ("port.key load_direction.key", "0", direction),
    ]
    return {name: values for names, *values in names_by_values for name in names.split()}


@pytest.mark.usefixtures("http_server")  # If a check is missing, downloads stay on loopback.
@pytest.mark.parametrize("function", FUNCTIONS, ids=FUNCTIONS.get)
def test_related_type_raises_input_error(function, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters, valid, invalid = inspect.signature(function).parameters, {}, []
    for name, parameter in parameters.items():
        values = arguments.get(f"{function.__name__}.{name}", arguments.get(name))
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic:
            valid[name] = values[0] if values else UNSWEPT_ARGUMENTS[name]
        if values:
            is_positional_tuple = parameter.kind is parameter.VAR_POSITIONAL
            invalid += [(name, (x,) if is_positional_tuple else x) for x in values[1:]]

    if "start" in parameters:  # Otherwise `train_generator` first initializes full-size networks.
        valid.setdefault("start", arguments["start"][0])

    failures = []
    for name, value in invalid:
        bound = inspect.BoundArguments(inspect.signature(function), valid | {name: value})
        try:
            result = function(*bound.args, **bound.kwargs)
            outcome = f"returned {list(result) if isinstance(result, Iterator) else result!r}"
        except Exception as error:
            if isinstance(error, InputError) and name in str(error):
                continue
            outcome = f"raised {error!r}"
        failures.append(f"{name}={type(value).__name__} {outcome:.100}")
    if failures:
        pytest.fail("; ".join(failures), pytrace=False)


def test_advice_names_correct_argument(model_8px):
    def get_message(function, *args):
        with pytest.raises(InputError) as error:
            function(*args)
        return str(error.value)

    assert get_message(flamejax.synthesize, model_8px, W) == (
        "`generator` must be a Generator, not Model. Pass its .generator."
    )
    assert get_message(flamejax.apply_direction, W, W[0], 1) == (
        "`direction` must be a Direction, not ndarray. "
        "Look one up in model.directions, or pass flamejax.Direction.from_offset(array)."
    )
    assert get_message(flamejax.edit_frames, model_8px, "clip.mp4", "smile") == (
        "`frames` must be an Iterable, not str. "
        "Pass a list. For a video file, call flamejax.edit_clip."
    )

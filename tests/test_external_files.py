"""Other projects' files of latent codes and directions."""

import json
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import flamejax
from flamejax import InputError, load_codes, load_direction
from flamejax.files.external.containers import is_array_file
from flamejax.files.npz import read_space_hash
from flamejax.latent.spaces import is_standard_normal
from tests.helpers import assert_close, sample_normal


def write_pickle(path, contents):
    path.write_bytes(pickle.dumps(contents))
    return path


WRITERS = {
    "x.npy": np.save,
    "x.npz": lambda path, x: np.savez(path, boundary=x),
    "x.PT": lambda path, x: path.write_bytes(pickle.dumps(x, 4)),
    "x.pickle": lambda path, x: path.write_bytes(pickle.dumps({"latent": x, "seed": 1}, 5)),
    "x.dat": lambda path, x: safetensors.numpy.save_file({"offset": x}, path),
    "x.json": lambda path, x: path.write_text(json.dumps(x.tolist()), "utf-8-sig"),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("shape", [(12,), (1, 12), (4, 12), (1, 4, 12), (48,), (1, 48)])
def test_external_arrays_load_unscaled(model_8px, tmp_path, name, shape):
    values = 10 * sample_normal(*shape)
    WRITERS[name](tmp_path / name, values.astype("f8" if len(shape) == 2 else "f4"))
    expected = np.broadcast_to(values.reshape(-1, 12), (4, 12))
    assert_close(load_direction(tmp_path / name, model_8px.generator).offset, expected, 1e-6)
    names, latents = load_codes(tmp_path / name, model_8px.generator)
    assert (names, read_space_hash(tmp_path / name), is_array_file(tmp_path / name)) == (
        ["x"],
        None,
        True,
    )
    np.testing.assert_array_equal(latents, expected[None])


@pytest.mark.parametrize("keys", [("comp", "std"), ("lat_comp", "lat_stdev")])
def test_principal_component_is_scaled_by_its_std(model_8px, tmp_path, keys):
    components, stds = sample_normal(3, 1, 12), np.array([3.0, 2.0, 1.0])
    np.savez(
        tmp_path / "pca.npz",
        mean=sample_normal(1, 12),
        **dict(zip(keys, (components, stds), strict=True)),
    )
    direction = load_direction(tmp_path / "pca.npz", model_8px.generator, "1")
    assert_close(direction.offset[2], 2 * components[1, 0], 1e-6)
    for key, message in ((None, "Select one by index"), ("3", "has no index '3'")):
        with pytest.raises(InputError, match=message):
            load_direction(tmp_path / "pca.npz", model_8px.generator, key)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            10 * sample_normal(18, 12),
            r"\(18, 12\), but this generator's latent codes are \(4, 12\)",
        ),
        (sample_normal(512), r"\(512,\)"),
        (np.full(12, np.inf), "not finite"),
        (np.array([{}]), "array of numbers"),
        (np.array(["a"]), "array of numbers"),
    ],
)
def test_invalid_arrays_raise(model_8px, tmp_path, values, message):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(InputError, match=message):
        load_codes(tmp_path / "x.npy", model_8px.generator)


def test_projector_record_yields_latent_named_after_photo(model_8px, tmp_path):
    w = 10 * sample_normal(12)
    record = {
        "img": sample_normal(3, 12, 12),
        "latent": w,
        "noise": [sample_normal(4, 4), sample_normal(8, 8)],
    }
    names, latents = load_codes(
        write_pickle(tmp_path / "p.pt", {"C:\\in\\a.png": record}), model_8px.generator
    )
    assert (names, latents.tolist()) == (["a"], [[w.tolist()] * 4])


def test_restyle_output_yields_last_iteration(model_8px, tmp_path):
    steps = 10 * sample_normal(2, 5, 4, 12)
    np.save(tmp_path / "latents.npy", {"a.jpg": list(steps[0]), "z.jpg": list(steps[1])})
    names, latents = load_codes(tmp_path / "latents.npy", model_8px.generator)
    assert (names, latents.tolist()) == (["a", "z"], steps[:, -1].tolist())


@pytest.fixture(scope="module")
def z_and_w(model_64px):
    z = sample_normal(10, model_64px.generator.config.z_dim)
    return z, np.asarray(flamejax.map_latents(model_64px.generator, z))


def test_z_latents_are_detected_and_mapped(model_64px, z_and_w, tmp_path, caplog):
    z, w = z_and_w
    for name, contents in (("z", z), ("a", z[:, None]), ("b", {"z": z}), ("c", {"z": 0, "w": w})):
        _, latents = load_codes(
            write_pickle(tmp_path / name, contents), model_64px.generator, any_model=True
        )
        assert_close(latents, w, 1e-6)
    assert caplog.text.count("contains Z codes") == 3
    with pytest.raises(InputError, match="the values of Z codes"):
        load_codes(write_pickle(tmp_path / "latents", z), model_64px.generator, any_model=True)


def test_z_plus_rows_are_mapped(model_64px, z_and_w, tmp_path):
    generator = model_64px.generator
    z_plus, w_plus = z_and_w[0], z_and_w[1][:, 0]
    assert w_plus.shape == generator.config.code_shape
    for name, contents in (
        ("a", z_plus[None]),
        ("b", {"0.jpg": z_plus}),
        ("c", z_plus.ravel()),
        ("d", {"z.jpg": w_plus[None]}),
        ("w", {"0.jpg": w_plus}),
        ("exstyle_code", {"0.jpg": 3 * z_plus[None]}),  # The mapping normalizes its input.
        ("z_plus", 3 * z_plus),
    ):
        _, latents = load_codes(write_pickle(tmp_path / name, contents), generator, any_model=True)
        assert_close(latents, w_plus[None], 1e-5)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("protocol", [2, 5])
def test_pickled_jax_array_is_read(model_8px, tmp_path, dtype, protocol):
    w = jnp.asarray(sample_normal(2, 4, 12).astype(dtype))
    (tmp_path / "x.pkl").write_bytes(pickle.dumps({"w": w}, protocol))
    _, latents = load_codes(tmp_path / "x.pkl", model_8px.generator)
    np.testing.assert_array_equal(latents, np.asarray(w, np.float32))


def test_w_latents_are_not_detected_as_z(model_64px, z_and_w):
    z, w = z_and_w
    mean = np.asarray(model_64px.generator.w_mean)[None, None]
    for spread in (0, 1, 2, 3):
        rows = (mean + spread * (w - mean))[:3, :1]
        assert not any(is_standard_normal(model_64px.generator, row) for row in rows)
    assert all(is_standard_normal(model_64px.generator, row[None]) for row in z)


def test_sefa_factor_is_read_as_column(model_8px, tmp_path):
    path = write_pickle(tmp_path / "factor.pt", {"ckpt": "a.pt", "eigvec": sample_normal(12, 12)})
    assert_close(
        load_direction(path, model_8px.generator, "3").offset[1], sample_normal(12, 12)[:, 3], 1e-6
    )


def test_ganspace_export_preserves_layer_range(model_8px, tmp_path):
    export = {
        "lat_comp": sample_normal(1, 12),
        "act_comp": sample_normal(1, 5),
        "lat_stdev": np.float64(2),
    }
    export |= {"latent_space": "W", "edit_type": "latent", "edit_start": 1, "edit_end": 3}
    direction = load_direction(write_pickle(tmp_path / "light.pkl", export), model_8px.generator)
    assert direction.layers == [1, 2]
    assert_close(direction.offset[1:2], 2 * sample_normal(1, 12), 1e-6)
    for change, message in (({"latent_space": "Z"}, "edit of Z"), ({"edit_start": 8}, "none of")):
        with pytest.raises(InputError, match=message):
            load_direction(
                write_pickle(tmp_path / "light.pkl", export | change), model_8px.generator
            )


@pytest.mark.parametrize("load", [load_direction, load_codes])
def test_bundled_model_requires_any_model_for_file_without_hash(
    model_64px, z_and_w, tmp_path, load
):
    path = write_pickle(tmp_path / "interfacegan-smile.pt", z_and_w[1][:1])
    with pytest.raises(InputError, match=r"has no latent-space hash.*any_model=True"):
        load(path, model_64px.generator)
    result = load(path, model_64px.generator, any_model=True)
    assert_close(result.offset if load is load_direction else result[1][0], z_and_w[1][0], 1e-6)


def test_exponentially_nested_list_raises(model_8px, tmp_path):
    values = [0.0] * 12
    for _ in range(40):
        values = [values, values]
    with pytest.raises(InputError, match="contains more than"):
        load_codes(write_pickle(tmp_path / "x.pkl", values), model_8px.generator)


def test_integer_key_indexes_single_array(model_8px, tmp_path):
    np.savez(tmp_path / "many.npz", rows := sample_normal(5, 12))
    assert np.allclose(
        flamejax.load_direction(tmp_path / "many.npz", model_8px.generator, "3").offset[0],
        rows[3],
        atol=1e-5,
    )

import dataclasses
import gc
import os

import jax
import numpy as np
import pytest
from PIL import Image
from skimage import data

import flamejax
from flamejax.networks.discriminator import DiscriminatorConfig, init_discriminator
from flamejax.networks.encoder import init_encoder
from flamejax.networks.generator import GeneratorConfig, init_generator
from flamejax.networks.resnet import ResNetConfig
from tests.helpers import init_random_weights, sample_normal
from tests.http_server import FileServer

# The workers inherit these. With one worker for each core, idle BLAS threads would only spin.
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(50_000)  # Tracing allocates many objects that stay alive.
jax.config.update("jax_numpy_rank_promotion", "raise")
if jax.__version_info__ < (0, 11):  # These halve the time to compile. XLA aborts on unknown flags.
    _FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", _FLAGS)


def pytest_addoption(parser):
    parser.addoption("--record-golden", action="store_true", help="Overwrite tests/golden/.")


@pytest.fixture(scope="session", autouse=True)
def _isolate_caches(tmp_path_factory):
    """Use temporary caches. Workers and subprocesses share one compilation cache."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    cache_directory = os.environ.get("FLAMEJAX_TEST_COMPILATION_CACHE") or root / "compiled"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLAMEJAX_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr("platformdirs.user_cache_dir", lambda name: root / "cache")
        for name, value in (
            ("jax_compilation_cache_dir", str(cache_directory)),
            ("jax_persistent_cache_min_compile_time_secs", 0.05),
            ("jax_disable_most_optimizations", True),  # Halves compile time, doubles run time.
            ("jax_traceback_in_locations_limit", 0),  # Source locations slow down lowering.
            ("jax_compilation_cache_max_size", 1 << 32),  # A limit makes JAX lock the directory.
        ):
            patch.setenv(name.upper(), str(value))
            jax.config.update(name, value)
        yield


@pytest.fixture(autouse=True)
def _isolate_model_directory(tmp_path_factory, monkeypatch):
    """Give each test an empty `$FLAMEJAX_HOME`."""
    monkeypatch.setenv("FLAMEJAX_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def model_8px():
    """An 8 px model with random weights."""
    config = GeneratorConfig(widths=(16, 8), mapping_widths=(12, 12), z_dim=6)
    generator = init_random_weights(init_generator, config)
    mapping = jax.tree.map(lambda x: 100 * x if x.ndim > 1 else x, generator.params["mapping"])
    synthesis = {
        name: jax.tree.map(lambda x: x / 4, layer) if name.startswith("rgb") else layer
        for name, layer in generator.params["synthesis"].items()
    }
    generator = generator.replace(params={"mapping": mapping, "synthesis": synthesis})
    encoder = init_random_weights(
        init_encoder, ResNetConfig(config.code_shape, (8, 8), (1, 1), 16), 0.3
    )
    offsets = {name: sample_normal(4, 12, seed=seed) for seed, name in enumerate(("smile", "pose"))}
    directions = {name: flamejax.Direction.from_offset(x) for name, x in offsets.items()}
    hats = flamejax.Direction.from_offset(sample_normal(5, 4, 12) / 2 + 1)
    styles = {"hat": flamejax.fit_style_manifold(hats)}
    return jax.device_put(flamejax.Model(generator, encoder, directions, styles, "other"))


@pytest.fixture(scope="session")
def model_with_discriminator(model_8px):
    """`model_8px` with a discriminator."""
    return model_8px.replace(
        discriminator=init_random_weights(init_discriminator, DiscriminatorConfig((8, 8)))
    )


@pytest.fixture(scope="session")
def model_4px(model_8px):
    """The 4 px level of `model_8px`, with a discriminator: the cheapest model to train."""
    generator, synthesis = model_8px.generator, model_8px.generator.params["synthesis"]
    first = {name: synthesis[name] for name in ("const", "conv0", "rgb0")}
    generator = generator.replace(
        config=dataclasses.replace(generator.config, widths=(16,)),
        params=generator.params | {"synthesis": first},
        noise=generator.noise[:1],
    )
    return flamejax.Model(
        generator,
        directions={"smile": flamejax.Direction.from_offset(sample_normal(2, 12))},
        styles={
            "hat": flamejax.fit_style_manifold(
                flamejax.Direction.from_offset(sample_normal(5, 2, 12))
            )
        },
        discriminator=init_random_weights(init_discriminator, DiscriminatorConfig((8,))),
    )


@pytest.fixture(scope="session")
def model_directory(model_8px, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "model_8px"
    flamejax.save(directory, model_8px)
    return directory


@pytest.fixture(scope="session")
def model_64px():
    return flamejax.load("faces")


@pytest.fixture(scope="session")
def default_model():
    return flamejax.load()


@pytest.fixture(scope="session")
def astronaut():
    """NASA's public-domain portrait of Eileen Collins."""
    return Image.fromarray(np.array(data.astronaut()))


@pytest.fixture(scope="session")
def face(astronaut):
    return flamejax.to_image(flamejax.align_photo(astronaut, "faces", 256))


@pytest.fixture
def http_server(monkeypatch, tmp_path):
    """A loopback server that also replaces the Hub, with empty model and cache directories."""
    server = FileServer()
    monkeypatch.setenv("FLAMEJAX_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: tmp_path / "cache")
    monkeypatch.setattr("ports.downloads._RETRY_DELAYS", (0, 0))
    for name, value in {
        "ENDPOINT": server.address,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DOWNLOAD_TIMEOUT": 10,
        "DOWNLOAD_CHUNK_SIZE": 1 << 16,
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    yield server
    server.shutdown()
    server.server_close()

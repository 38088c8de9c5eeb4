"""Import layering, the public API, and the absence of import side effects."""

import ast
import functools
import importlib
import json
import re
import subprocess
import sys

import pytest

import flamejax
from tests.helpers import PACKAGES, ROOT, list_public_names

COMMANDS = (
    *(f"flamejax.{name}" for name in ("edit", "evaluate", "learn", "train")),
    *(f"advaejax.{name}" for name in ("draw", "edit", "evaluate", "sketch", "train")),
    "ports.__main__",
    "ports.device",
    "ports.export",
)
LAYERS = (
    *("errors", "typechecks", "batching", "networks", "attributes", "latent", "model", "imaging"),
    *("alignment", "compositing", "files", "data", "fitting", "learning", "metrics", "editing"),
    *("training", "cli"),
)
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}
LIBRARY = {
    name: tree for name, tree in SOURCES.items() if ".cli." not in name and name not in COMMANDS
}


@functools.cache
def list_imports(tree):
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [parent + alias.name for alias in node.names]
    return names


def is_within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def find_importers(*packages, sources=SOURCES):
    return {
        name
        for name, tree in sources.items()
        if any(is_within(x, *packages) for x in list_imports(tree))
    }


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_layer_imports_only_lower_layers(layer):
    allowed = [f"flamejax.{name}" for name in LAYERS[: LAYERS.index(layer) + 1]]
    violations = [
        (name, module)
        for name, tree in SOURCES.items()
        for module in list_imports(tree)
        if is_within(name, f"flamejax.{layer}") and is_within(module, *PACKAGES)
        if not is_within(module, *allowed)
    ]
    assert violations == []


def test_third_party_imports_are_confined_to_their_modules():
    assert not find_importers("tensorflow", "benchmarks")
    assert find_importers("orbax") == {"flamejax.files.arrays"}
    assert find_importers("av") == {
        "flamejax.files.video.containers",
        "flamejax.files.video.codecs",
        "flamejax.fitting.sampling",
    }
    assert find_importers("torch") == {"flamejax.metrics.inception"}
    assert all(is_within(name, "ports") for name in find_importers("ports"))
    assert not any(
        is_within(x, "flamejax.networks", "flamejax.latent") for x in find_importers("PIL", "os")
    )


def test_only_cli_modules_print_or_name_flags():
    assert not find_importers("tyro", "flamejax.cli", "advaejax.cli", *COMMANDS, sources=LIBRARY)
    for name, tree in LIBRARY.items():
        for node in ast.walk(tree):
            assert getattr(node, "id", None) != "print", name
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not re.search(r"(?<![\w-])--[a-z]", node.value), (name, node.value)


def list_client_code():
    yield from ((name, tree) for name, tree in SOURCES.items() if is_within(name, "advaejax"))
    yield "quality", ast.parse((ROOT / "benchmarks/quality.py").read_text("utf-8"))
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            yield page.name, ast.parse(example)
    for notebook in ROOT.glob("notebooks/*.ipynb"):
        lines = (
            line for cell in json.loads(notebook.read_bytes())["cells"] for line in cell["source"]
        )
        yield (
            notebook.name,
            ast.parse("\n".join(x for x in lines if re.match(r"(from|import) ", x))),
        )


def test_client_code_imports_only_public_names():
    for name, tree in list_client_code():
        for module in list_imports(tree):
            package, _, member = module.rpartition(".")
            if is_within(package, "flamejax") and not is_within(package, "flamejax.cli"):
                public = getattr(importlib.import_module(package), "__all__", ())
                assert member in public or (package == "flamejax" and member in LAYERS), (
                    name,
                    module,
                )


def test_every_public_name_is_documented():
    pages = (page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    prose = re.sub(r"```.*?```", "", "\n".join(pages), flags=re.DOTALL)
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", prose))))
    public_names = list_public_names()
    assert (flamejax, "synthesize") in public_names
    assert [f"{x.__name__}.{name}" for x, name in public_names if name not in documented] == []


def test_version_is_listed_in_changelog():
    assert re.fullmatch(r"\d+\.\d+\.\d+", flamejax.__version__)
    assert f"## {flamejax.__version__}" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_import_changes_no_config_and_initializes_no_device():
    script = f"""if True:
        import jax, sys
        before = dict(jax.config.values)
        import {", ".join(COMMANDS)}
        assert not sys.modules.keys() & ["torch", "sklearn", "dlib", "orbax.checkpoint"]
        assert all(jax.config.values[name] == value for name, value in before.items())
        jax.config.update("jax_num_cpu_devices", 3)  # Raises once a device has been used.
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_map_batches_shards_over_local_devices():
    script = """if True:
        import jax, numpy as np
        from flamejax.batching import choose_batch_size, map_batches
        jax.config.update("jax_num_cpu_devices", 2)
        add = lambda amount, x: (x + amount, 0 * x + jax.lax.axis_index("data"))
        run = map_batches(add, 10, choose_batch_size(64, 4))
        sums, devices = run(np.arange(7))
        assert (sums.tolist(), devices.tolist()) == (list(range(10, 17)), [0, 0, 1, 1, 0, 0, 1])
    """
    subprocess.run([sys.executable, "-c", script], check=True)

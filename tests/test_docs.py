"""The examples in the docs and in docstrings run."""

import doctest
import re

import jax
import pytest

from flamejax.latent import directions
from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/advae.md", "docs/training.md"])
def test_python_examples_run(page, astronaut, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    astronaut.save("portrait.png")
    with jax.numpy_rank_promotion("allow"):
        exec("\n".join(examples), {})


def test_docstring_examples_pass():
    failed, attempted = doctest.testmod(directions)
    assert attempted > failed == 0


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/bundled/**/*.md")):
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in list_anchors(path), f"{page.name}: {target}#{anchor}"

"""The README's examples run, the manual is complete, and imports go one way."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import hipjax as hj

ROOT = Path(__file__).parents[1]
LAYERS = [
    "_utils",
    "data",
    "wavelets",
    "model",
    "learning",
    "hpnn",
    "classification",
    "detection",
    "codec restoration",
    "evaluation",
    "loading",
    "cli",
]


def test_readme_example_runs(tmp_path, monkeypatch):
    """With less training, since the tests' programs are not optimised."""
    monkeypatch.setattr("hipjax.learning.runs.StoppingRule.has_converged", lambda self, run, count: count > 2)
    monkeypatch.setattr("hipjax.classification.rules.posterior.DENSITY_TRAINING_PIXELS", 2**16)
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example, names := {})
    assert (names["clf"].predict(names["new"].images) == names["new"].labels).mean() > 0.7
    assert (hj.decompress(names["blob"]) == names["image"]).all()


def test_every_public_name_loads_and_is_in_the_manual():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in hj.__all__ if f"`{name}`" not in page or not getattr(hj, name).__doc__] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def list_imports():
    """Each module's imports from the package, those in functions and for type checkers included."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("hipjax/**/*.py")}
    return {
        module: {
            submodule if (submodule := f"{node.module}.{alias.name}") in paths else node.module
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hipjax.")
            for alias in node.names
        }
        for module, path in paths.items()
    }


def test_subpackage_imports_only_from_lower_layers():
    ranks = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
    for module, imports in list_imports().items():
        subpackage = module.split(".")[1]
        others = {name.split(".")[1] for name in imports} - {subpackage}
        assert all(ranks[name] < ranks[subpackage] for name in others), module


def test_modules_have_no_import_cycle():
    imports = list_imports()
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= set(imports)


def test_experiments_import_only_names_that_exist():
    """Nothing else runs the scripts, so a renamed function would break them unnoticed."""
    for path in ROOT.glob("experiments/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hipjax"):
                module = __import__(node.module, fromlist=[alias.name for alias in node.names])
                assert [alias.name for alias in node.names if not hasattr(module, alias.name)] == [], path.name

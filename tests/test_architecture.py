"""Imports point one way: each module may import only from its own layer and earlier ones."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "glmkit"
LAYERS = [
    "_typing _version errors _extras progress datasets tolerances linalg validation",
    "tables files design",
    "families formula",
    "observations options",
    "objectives",
    "separation",
    "solver",
    "covariance profile",
    "mixed",
    "model",
    "inference",
    "diagnostics effects",
    "report",
    "classification saving",
    "results dask",
    "estimation",
    "api",
    "pooling scan",
    "tuning sklearn cli __init__ __main__",
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
FORBIDDEN_IMPORTS = {("design", "tables"), ("families", "formula"), ("formula", "families")}
# An executor is loaded only when it is handed a Dask collection.
ON_DEMAND = {("effects.prediction", "dask.prediction")}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def get_layer(module):
    return LAYER_INDICES.get(module, LAYER_INDICES[module.split(".")[0]])


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                full = f"{node.module}.{alias.name}"
                is_module = node.module == "glmkit" or full.removeprefix("glmkit.") in MODULES
                yield full if is_module else node.module


@pytest.mark.parametrize("module", sorted(MODULES))
def test_imports_point_one_way(module):
    package = module.split(".")[0]
    for name in list_imports(MODULES[module]):
        assert not name.startswith("statsmodels")
        assert not name.startswith("patsy") or package == "formula"
        if name.startswith("glmkit.") and (module, target := name.removeprefix("glmkit.")) not in ON_DEMAND:
            assert get_layer(target) <= get_layer(module), name
            assert (package, target.split(".")[0]) not in FORBIDDEN_IMPORTS, name
            assert package != "families" or not target.startswith("design"), name


def test_modules_have_no_import_cycle():
    graph = {}
    for module, path in MODULES.items():
        targets = {name.removeprefix("glmkit.") for name in list_imports(path) if name.startswith("glmkit.")}
        graph[module] = {target for target in targets & MODULES.keys() if (module, target) not in ON_DEMAND}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    "pattern", ["catch_warnings", "simplefilter", "filterwarnings", "pandas.core", "._mgr"]
)
def test_source_uses_no_global_filters_or_private_pandas_api(pattern):
    users = [module for module, path in MODULES.items() if pattern in path.read_text(encoding="utf-8")]
    assert users == []

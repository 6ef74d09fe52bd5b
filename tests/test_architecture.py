"""Packages import only from lower layers, as docs/architecture.md states."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_TOP_LEVEL_MODULES = 10
# Lowest first. Members of one layer may not import each other, so no cycle is possible.
LAYERS = [
    {"errors"},
    {"surveys"},
    {"bands"},
    {"utils", "parallel"},
    {"tables"},
    {"models", "crossmatch"},
    {"priors", "catalogue"},
    {"settings", "extinction"},
    {"simulation", "inference"},
    {"clusters"},
    {"results", "samples"},
    {"fitting"},
    {"maps", "visualization", "provenance"},
    {"widgets"},
    {"cli"},
    {"__main__"},
]
LAYER_INDEX = {package: index for index, layer in enumerate(LAYERS) for package in layer}


def list_modules():
    """Yield each source file with the parts of its module name after "hmead"."""
    for base, directory in [(ROOT / "hmead", ROOT / "hmead"), (ROOT, ROOT / "widgets")]:
        for path in sorted(directory.rglob("*.py")):
            if path != ROOT / "hmead" / "__init__.py":
                yield path, path.relative_to(base).with_suffix("").parts


def find_imported_packages(source, module_parts):
    """Return the members of hmead that `source` imports: eagerly, lazily, locally or for typing.

    A name that hmead re-exports, or hmead itself, counts as the highest layer of the library.
    """
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = ["hmead", *module_parts][: -node.level] if node.level else []
            parent += node.module.split(".") if node.module else []
            names += [[*parent, alias.name] for alias in node.names]
    members = {
        "widgets" if name[0] == "widgets" else ".".join(name[1:2])
        for name in names
        if name[0] in ("hmead", "widgets")
    }
    return members - {"__version__", module_parts[0]}


def find_violations(source, module_parts):
    own_layer = LAYER_INDEX.get(module_parts[0], 0)
    return sorted(
        member
        for member in find_imported_packages(source, module_parts)
        if LAYER_INDEX.get(member, LAYER_INDEX["maps"]) >= own_layer
    )


def test_find_violations_sees_every_form_of_import():
    source = """
import hmead.utils.text
from hmead import __version__, errors, fit
from hmead.tables import readers
from ..maps import paths
lazy from hmead.models import Models
if TYPE_CHECKING:
    from hmead.results.fit import Fit
def plot():
    import hmead.widgets
"""
    expected = ["fit", "maps", "models", "results", "widgets"]
    assert find_violations(source, ("tables", "writers")) == expected


def test_every_package_has_a_layer():
    assert {parts[0] for _, parts in list_modules()} == LAYER_INDEX.keys()


def test_packages_import_only_from_lower_layers():
    violations = {
        str(path.relative_to(ROOT)): members
        for path, parts in list_modules()
        if (members := find_violations(path.read_bytes(), parts))
    }
    assert not violations


def test_hmead_has_few_top_level_modules():
    assert len(list((ROOT / "hmead").glob("*.py"))) <= MAX_TOP_LEVEL_MODULES


def test_architecture_page_lists_the_same_layers():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (\d+) \| `(\w+)", page, re.MULTILINE)
    assert {package: int(index) for index, package in rows} == LAYER_INDEX

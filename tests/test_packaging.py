"""The project's metadata agrees with its code."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import hmead

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def parse_distribution_names(requirements):
    return {
        re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")
        for requirement in requirements
    }


def find_imported_distributions(*directories):
    modules = set()
    for file in (file for directory in directories for file in (ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, "hmead", "widgets"}
    distributions = packages_distributions()
    return parse_distribution_names(distributions.get(module, [module])[0] for module in modules)


def test_every_import_is_declared_and_every_dependency_is_used():
    extras = PROJECT["optional-dependencies"]
    declared = parse_distribution_names(PROJECT["dependencies"] + extras["models"])
    assert find_imported_distributions("hmead", "widgets") == declared - {
        "linkify-it-py"
    }  # a bound on Panel's own


def test_conda_environment_requires_the_same_python():
    assert f"- python{PROJECT['requires-python']}\n" in (ROOT / "environment.yml").read_text()


def test_citation_and_changelog_state_the_package_version():
    assert f"\nversion: {hmead.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {hmead.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_numba_is_bounded_to_the_installed_minor_release():
    """hmead uses private parts of Numba; docs/architecture.md lists what to recheck."""
    major, minor = map(int, version("numba").split(".")[:2])
    assert f"numba>={major}.{minor},<{major}.{minor + 1}" in PROJECT["dependencies"]

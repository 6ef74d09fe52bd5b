"""Regenerate docs/validation.md, or only the named sections of it."""

from functools import partial
from importlib import import_module

from benchmarks.pages import ROOT, create_parser, format_page, run_sections

SECTIONS = [
    "calibration",
    "selection",
    "samplers",
    "other_models",
    "sky",
    "structure",
    "clusters",
    "paper",
    "limits",
    "hierarchy",
]
NEEDS_SHARED = {"selection", "other_models", "sky", "structure", "clusters"}
INTRODUCTION = format_page(
    "# Validation",
    """`python -m benchmarks.validation [SECTION...]` makes this page. Fits use the default settings
    unless stated. A is the mean extinction at 6250 Å. Fields that belong to others do not ship
    with hmead; the command looks for them in `../shared`.""",
)


def build_section(name):
    return import_module(f"benchmarks.validation.{name}").build_section()


if __name__ == "__main__":
    selected = create_parser(__doc__, SECTIONS).parse_args().sections
    builders = {name: partial(build_section, name) for name in SECTIONS}
    run_sections(ROOT / "docs/validation.md", INTRODUCTION, builders, selected, NEEDS_SHARED)

"""Regenerate docs/performance.md, or only the named sections of it. Leave the machine idle."""

import platform
import re
from functools import partial
from pathlib import Path

import psutil

from benchmarks.pages import ROOT, create_parser, format_page, run_sections
from benchmarks.performance import features, fields, scaling, startup
from benchmarks.performance.scripts import build_script_section

SCRIPT_SECTIONS = {
    "dashboard": ("The dashboard", "dashboard"),
    "visitors": ("Many visitors", "dashboard_visitors"),
    "maps": ("Maps", "maps"),
    "crossmatch": ("Cross-matching", "crossmatch_speed", "crossmatch_slider"),
    "reading": ("Reading", "reading"),
}


def format_introduction():
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return format_page(
        "# Performance",
        f"""`python -m benchmarks.performance [SECTION...]` makes this page. It ran on
        {psutil.cpu_count()} cores ({model[1] if model else platform.machine()}), with
        {psutil.virtual_memory().total / 2**30:.0f} GB and Python {platform.python_version()}.
        The machine is shared, so compare times only within one table.""",
    )


def main():
    parser = create_parser(__doc__, ["startup", "fields", "scaling", "features", *SCRIPT_SECTIONS])
    parser.add_argument("--seeds", type=int, default=5, help="seeds per real field")
    parser.add_argument(
        "--timeout", type=float, default=100, help="seconds for each fit of a real field"
    )
    options = parser.parse_args()
    builders = {
        "fields": partial(fields.build_section, options.seeds, options.timeout),
        "scaling": scaling.build_section,
        "startup": startup.build_section,
        "features": features.build_section,
    }
    builders |= {key: partial(build_script_section, *args) for key, args in SCRIPT_SECTIONS.items()}
    page = ROOT / "docs/performance.md"
    run_sections(page, format_introduction(), builders, options.sections, {"fields"})


if __name__ == "__main__":
    main()

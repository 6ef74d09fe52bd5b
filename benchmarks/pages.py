"""Formatting, threshold checks and page updates for the benchmarks that write docs/."""

import argparse
import re
import sys
import textwrap
import traceback
from pathlib import Path
from time import monotonic

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
FAILED_CHECKS = []


def check_threshold(holds, description):
    """Record a failed check. The page reports measurements only; the command fails at its end."""
    if not holds:
        FAILED_CHECKS.append(description)


def exit_on_failed_checks():
    if FAILED_CHECKS:
        sys.exit("Failed checks:\n" + "\n".join(FAILED_CHECKS))


def wrap_paragraph(text):
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def format_page(*blocks):
    """Join headings, tables, images and paragraphs, and wrap the paragraphs."""
    return "\n\n".join(block if block[0] in "#|!" else wrap_paragraph(block) for block in blocks)


def format_table(header, rows):
    first, *others = (f"| {' | '.join(map(str, cells))} |" for cells in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *others])


def print_measurements(rows):
    """Print (description, value) rows as a table, then exit with status 1 if a check failed."""
    print(format_table(["", "Measured"], rows), flush=True)
    exit_on_failed_checks()


def save_figure_link(figure, name, caption):
    figure.savefig(ROOT / f"docs/images/{name}.png", dpi=90)
    return f"![{caption}](images/{name}.png)"


def update_page(path, introduction, section_order, new_sections):
    """Write a page with `new_sections`, keeping its other sections unchanged."""
    old = re.split(r"<!-- (\w+) -->\n", path.read_text("utf-8"))[1:] if path.exists() else []
    sections = dict(zip(old[::2], old[1::2], strict=True)) | new_sections
    parts = [
        f"<!-- {name} -->\n{sections[name].strip()}" for name in section_order if name in sections
    ]
    path.write_text("\n\n".join([introduction, *parts]) + "\n", "utf-8")


def create_parser(description, section_names):
    """Return a parser whose positional arguments select sections. The default is all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", choices=section_names, default=list(section_names))
    return parser


def run_sections(path, introduction, builders, selected, needs_shared=()):
    """Run the `selected` keys of `builders`, and save each section to `path` as it ends.

    A section that raises keeps its old text, and counts as a failed check.
    """
    for name in selected:
        if name in needs_shared and not SHARED.is_dir():
            print(f"{name}: unchanged, since {SHARED} is absent")
            continue
        start_time = monotonic()
        try:
            text = builders[name]()
        except Exception:
            check_threshold(False, f"{name}: {traceback.format_exc()}")
            print(FAILED_CHECKS[-1], flush=True)
            continue
        update_page(path, introduction, builders, {name: text})
        print(f"{text}\n\n[{name}: {monotonic() - start_time:.0f} s]", flush=True)
    exit_on_failed_checks()

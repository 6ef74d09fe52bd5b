"""Sections from the benchmarks that run as scripts and print a table of their own."""

import ast
import re

from benchmarks.pages import ROOT, check_threshold, format_page
from benchmarks.performance.processes import run_python


def build_script_section(heading, *script_names):
    """Return each script's table, below the first paragraph of its docstring."""
    blocks = [f"## {heading}"]
    for name in script_names:
        docstring = ast.get_docstring(ast.parse((ROOT / f"benchmarks/{name}.py").read_bytes()))
        process = run_python("-m", f"benchmarks.{name}", check=False)
        table_lines = re.findall(r"(?m)^\|.*", process.stdout)
        if not table_lines:
            raise RuntimeError(f"benchmarks.{name} printed no table; status {process.returncode}")
        check_threshold(process.returncode == 0, f"benchmarks.{name}: status {process.returncode}")
        blocks += [docstring.partition("\n\n")[0], "\n".join(table_lines)]
    return format_page(*blocks)

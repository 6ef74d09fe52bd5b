"""The manual's examples run, its links resolve, and it names every column."""

import math
import re
from pathlib import Path

import pytest

import hmead
from hmead.results.fit import TABLES

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MAX_STAR_COUNT = 600


def read_page(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def fit_once():
    """`hmead.fit` on at most MAX_STAR_COUNT rows, memoised because pages share their fits."""
    fits, fit = {}, hmead.fit

    def get_fit(catalogue, **options):
        key = catalogue.name, catalogue.mag.tobytes(), catalogue.parallax.tobytes(), repr(options)
        if key not in fits:
            stride = math.ceil(len(catalogue) / MAX_STAR_COUNT)
            fits[key] = fit(catalogue[::stride], **options)
        return fits[key]

    return get_fit


@pytest.mark.parametrize("name", [name for name in PAGES if EXAMPLE.search(read_page(PAGES[name]))])
def test_examples_run(name, fit_once, tmp_path, monkeypatch):
    monkeypatch.setattr(hmead, "fit", fit_once)
    monkeypatch.chdir(tmp_path)
    text, names = read_page(PAGES[name]), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, example.start(1))  # for tracebacks
        exec(compile(lines_before + example[1], PAGES[name], "exec"), names)


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", read_page(PAGES[name]))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / (path or name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_column_of_a_fit_is_described(small_fit):
    described = set(re.findall(r"`(\w+)`", read_page(PAGES["api.md"])))
    columns = {name for table in TABLES for name in getattr(small_fit, table).colnames}
    pattern = re.compile(r".*_err|(residual_)?iphas_.*|cool_offset_.*|source_id|number|input_A")
    assert not {name for name in columns - described if not pattern.fullmatch(name)}

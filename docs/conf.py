"""Sphinx configuration, for `make docs`."""

import re

import hmead

project = "hmead"
release = hmead.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

default_role = "literal"
smartquotes = False
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # the docstrings give the types, with units and shapes
# Types such as "ndarray, shape (bin,)" stay text, and are not parsed into cross-references.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_copy_source = False
html_show_copyright = False


def rebase_links(app, relative_path, parent_docname, content):
    """Make the links in a file included from the repository's root relative to docs/."""
    from_parent = re.sub(r"\]\((?!https?:|#)", "](../", content[0])
    content[0] = from_parent.replace("](../docs/", "](").replace("../CHANGELOG.md", "changelog.md")


def setup(app):
    app.connect("include-read", rebase_links)

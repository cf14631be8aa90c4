"""Sphinx settings for the manual.

The source folder is the repository's root, so that links between the README, CONTRIBUTING and
docs/ work both on a git host and in the site. Build the site with:

    scripts/run sphinx-build --fail-on-warning --fresh-env --conf-dir docs . build/manual
"""

import re
import shutil
from pathlib import Path

import delta

project = html_title = "Delta"
release = delta.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]

root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/**.md"]
exclude_patterns = [".*", "build"]  # Sphinx would otherwise search the whole environment in .env/.
myst_heading_anchors = 4  # Headings get the same anchors as on a git host.

default_role = "literal"  # Docstrings put code between single backticks.
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types in words.
maximum_signature_line_length = 90
numpydoc_show_class_members = False  # autodoc lists the members already.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False


def add_navigation(app, docname, source):
    """Build the site's navigation from the tables under "Manual" in the README.

    The README is thus the only index, and Sphinx warns about any page that it does not list.
    """
    if docname != root_doc:
        return
    manual = source[0].split("\n## Manual\n")[1].split("\n## ")[0]
    for group in manual.split("\n### ")[1:]:
        caption = group.splitlines()[0]
        pages = "\n".join(re.findall(r"^\| \[.*?\]\((.*?)\.md\)", group, re.MULTILINE))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_index_file(app, error):
    """Copy the first page to index.html, where a web server looks for it."""
    if error is None and app.builder.name == "html":
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    """Register the two hooks with Sphinx."""
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index_file)

"""Sphinx settings for `make docs`."""

import hipjax

project, release = "hipjax", hipjax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
html_theme, html_title, html_show_copyright = "furo", "hipjax", False
default_role = "code"  # docstrings use Markdown's single backticks
myst_heading_anchors = 3
autodoc_typehints = "none"  # the docstrings describe each argument
autodoc_member_order = "bysource"
napoleon_use_ivar = True


def skip_generated_member(app, what, name, member, skip, options):
    """scikit-learn and Matplotlib add these to our subclasses, with references into their own manuals."""
    return True if name == "set" or (name.startswith("set_") and name.endswith("_request")) else None


def setup(app):
    app.connect("autodoc-skip-member", skip_generated_member)

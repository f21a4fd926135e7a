"""Settings of the manual. Build it with ``sphinx-build -W docs build/site``."""

from ttz import __version__

project = "ttz"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx-mathjax-offline"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_mock_imports = ["torch", "jax"]
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # an entry may name several attributes
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"ttz {release}"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["custom.css"]

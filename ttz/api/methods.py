"""Methods by name."""

from ttz.engines.auto import auto_method
from ttz.engines.method import Method, suggestion
from ttz.engines.table import TABLE, load_method

METHODS = ("auto", *(name for name, entry in TABLE.items() if entry.method))


def get_method(name: str) -> Method:
    """The method of that name."""
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}.{suggestion(str(name), METHODS)} Choose from {', '.join(METHODS)}.")
    return auto_method() if name == "auto" else load_method(name)

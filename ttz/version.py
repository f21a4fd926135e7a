"""The release number, which a checkout has even when it is not installed."""

__version__ = "0.3.0"

"""Models, their builders, file formats and adapters."""

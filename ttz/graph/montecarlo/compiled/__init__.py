"""The inner loops. numba compiles them on first use and caches them on disk. They release the GIL."""

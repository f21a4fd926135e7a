"""File names, compression, and writing that cannot destroy an existing file."""

import bz2
import codecs
import gzip
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ttz.models.files.limits import ReadingLimits

MAX_BYTES = 2**30
"""The most bytes that a file may hold once decompressed."""

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": partial(gzip.open, compresslevel=6),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
COMPRESSIONS = tuple(_OPENERS)


def uncompressed_name(path: Path) -> Path:
    """``path`` without its ``.gz``, ``.bz2`` or ``.xz``."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def read_text(path: Path, limits: ReadingLimits) -> str:
    """The file's text, decompressed as its name says, with each line ended by a line feed."""
    data = bytearray()
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
        limits.require_text(path, min(path.stat().st_size, MAX_BYTES))
        try:
            while len(data) <= MAX_BYTES and (block := stream.read(2**22)):
                data += block
                limits.require_text(path, len(data))  # a compressed file, or a pipe, shows its size only now
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path}: damaged, or not the {path.suffix} file that its name says: {error}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path}: holds more than the limit of {MAX_BYTES:,} bytes of text")
    size = len(data) if data.isascii() else 4 * len(data)  # one wide character widens all of a Python string
    limits.require(path, 0.0, len(data) + size, kept=size)
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def writable_target(path: Path) -> Path:
    """The file that ``path`` leads to, if it can be written."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"cannot write {path}: it exists and is not a writable file")
    return target


def check_outputs(outputs: Mapping[str, str | os.PathLike[str] | int], inputs: Iterable[Path] = ()) -> None:
    """Refuse outputs, by what they are for, of which one is the same file as another or as an input.

    An output may be a file descriptor. Links and other spellings of a path count as the same file.
    """
    taken: dict[Any, str] = {}
    for purpose, output in outputs.items():
        if (other := taken.setdefault(_identity(output), purpose)) != purpose:
            name = outputs[other] if isinstance(output, int) else output
            raise ValueError(f"{name}: {other} and {purpose} need different files, or one would overwrite the other")
    for path in inputs:
        if purpose := taken.get(_identity(path), ""):
            raise ValueError(f"{path} is an input, which {purpose} would overwrite. Choose another name.")


def _identity(file: str | os.PathLike[str] | int) -> Any:
    if isinstance(file, int) or os.path.exists(file):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(file))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft with the name of ``path``, to be written in the block. It replaces ``path`` only if the block succeeds.

    A link is followed, and an old file's permissions are kept.
    """
    target = writable_target(path)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with open(draft, "rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def write_texts(texts: Mapping[Path, Iterable[str]]) -> None:
    """Write each path's pieces of text. No path is touched until all the texts are on disk beside them."""
    with ExitStack() as stack:
        for path, pieces in texts.items():
            draft = stack.enter_context(replacing(path))
            with _OPENERS.get(path.suffix.lower(), open)(
                draft, "wt", encoding="utf-8", errors="surrogateescape", newline="\n"
            ) as stream:
                stream.writelines(pieces)

"""The output file of a comparison, from which a later run resumes. docs/guide/compare.md gives the format.

A spreadsheet rounds numbers and rewrites what looks like a date. So all that resuming needs is packed into one word
in the column ``record``, which it leaves alone; the other columns are for readers.
"""

import base64
import csv
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttz.comparison.cells import Cell
from ttz.comparison.escapes import for_spreadsheet
from ttz.comparison.formats import CSV_COLUMNS, EXTRA_COLUMNS, csv_lines, csv_row
from ttz.core.result import Result, plain
from ttz.models.files.storage import uncompressed_name, write_texts

COLUMNS = (*CSV_COLUMNS, "options", "digest", "record")
_PREFIX = "ttz1_"
_FIELDS = ("log_z", "lower", "upper", "width", "converged", "method", "seconds", "details")
"""What a record keeps of a result."""
_MAX_RECORD = 30_000
"""Characters; a spreadsheet cuts a cell short at 32,767."""
_UNSTEADY = ("seconds", "certified_lower", "certified_upper", "error_lower", "error_upper")
"""The columns that differ between two rows for one run."""

Run = dict[str, str]
"""All that decides a result: the model's name and digest, the method's label and options, and the version of ttz."""

Row = dict[str, Any]


@contextmanager
def open_store(output: str | os.PathLike) -> Iterator["Store"]:
    """The store in the file ``output``, for this run alone. The system frees the lock when its process ends."""
    from filelock import FileLock, Timeout

    path = Path(output).absolute()
    target = path.resolve()
    if uncompressed_name(path) != path:
        raise ValueError(f"{output}: rows are added as they are found, so the output file cannot be compressed")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {output}: there is no folder {target.parent}")
    _read(path)  # so that no lock file is left beside a file that is refused
    try:
        held = FileLock(target.with_name(f".{target.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise BlockingIOError(
            f"{output} is in use: another run of ttz compare has locked it. Wait for that run, or choose another name."
        ) from None
    with held:
        yield Store(path)


def holds_results(path: Path) -> bool:
    """Whether the file is the output of a comparison, whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return set(re.findall(r"\w+", stream.readline(2**16).decode("latin-1"), re.ASCII)) >= set(COLUMNS)


class Store:
    """The rows of the file at ``path``, which is read again whenever someone else has changed it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: tuple[int, int] | None = None
        self._load()
        self._write()

    def find(self, run: Run) -> Result | None:
        """The stored result of exactly this run. Failures are never taken over."""
        return self._results.get(_key(run))

    def add(self, run: Run, cell: Cell) -> None:
        """Append one row at once, unless the file already says as much."""
        if _key(run) in self._results or (cell.result is None and _key(run) in self._places):
            return
        if self._signature() != self._written:
            self.save([(run, cell)])
            return
        width, unfinished = len(self._columns), self._unfinished
        row = self._put(run, cell)
        if len(self._columns) > width or unfinished is not self._unfinished:
            self._write()
            return
        with self.path.open("a", encoding="utf-8", errors="surrogateescape", newline="") as stream:
            stream.write(csv_lines(self._columns, [row], header=False))
        self._written = self._signature()

    def save(self, finished: Iterable[tuple[Run, Cell]]) -> None:
        """Bring these rows up to date, and replace the file in one step. Other rows and columns stay as they are."""
        if self._signature() != self._written:
            self._load()
        for run, cell in finished:
            self._put(run, cell)
        self._write()

    def _signature(self) -> tuple[int, int] | None:
        return (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path.exists() else None

    def _write(self) -> None:
        write_texts({self.path: [csv_lines(self._columns, self._rows)]})
        self._written = self._signature()

    def _load(self) -> None:
        self._columns, rows, self._unfinished = _read(self.path)
        self._rows: list[Row] = []
        self._places: dict[str, Row] = {}
        self._results: dict[str, Result] = {}
        for row in rows:
            if (record := _unpack(row["record"])) is None:
                self._rows.append(row)
                continue
            run, result = record
            # A spreadsheet may have dropped the apostrophe that keeps a name from being a formula.
            row |= {name: for_spreadsheet(run[name]) for name in ("model", "method")}
            failed = self._failed_row(run) if result is not None else None
            if failed is None:
                self._rows.append(row)
            else:  # a run was killed after it had appended the result that replaces this failure
                failed |= {name: value for name, value in row.items() if value or name in COLUMNS}
            self._places[_key(run)] = failed or row
            if result is not None:
                self._results[_key(run)] = result

    def _put(self, run: Run, cell: Cell) -> Row:
        new = dict.fromkeys(COLUMNS, "") | csv_row(cell)
        new |= {"options": for_spreadsheet(run["options"]), "digest": run["digest"], "record": _pack(run, cell.result)}
        self._columns += [name for name in EXTRA_COLUMNS if name in new and name not in self._columns]
        row = self._places.get(_key(run)) or self._failed_row(run)
        if row is None and self._unfinished is not None and _begins(self._unfinished, new):
            row, self._unfinished = self._unfinished, None
        if row is None:
            self._rows.append(row := {})
        row |= new
        self._places[_key(run)] = row
        if cell.result is not None:
            self._results[_key(run)] = cell.result
        return row

    def _failed_row(self, run: Run) -> Row | None:
        """Take the row in which this run failed, or in which its model could not be read."""
        keys = (key for key in (_key(run), _key(run | {"digest": ""})) if key not in self._results)
        return next((self._places.pop(key) for key in keys if key in self._places), None)


def _key(run: Run) -> str:
    return json.dumps(run, sort_keys=True)


def _begins(fragment: Row, row: Row) -> bool:
    """Whether ``row`` says all that ``fragment`` does, as it would if a crash had cut it short."""
    steady = (name for name in fragment if name not in _UNSTEADY)
    return all(str(row.get(name, "")).startswith(fragment[name]) for name in steady)


def _read(path: Path) -> tuple[list[str], list[Row], Row | None]:
    """The columns, the rows, and the last row again if it may be one of ours that was cut short.

    A last line with no newline may just as well be the user's, so it is dropped here only if it ends inside the
    quotes of one of our long fields.
    """
    if not path.is_file() or not path.stat().st_size:
        return list(COLUMNS), [], None
    foreign = f"{path} exists and is not an output file of ttz compare, so it was left as it is. Choose another name"
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as stream:
        try:
            columns = next(csv.reader([stream.readline(2**16)]), [])
            if not set(columns) >= set(COLUMNS):
                raise ValueError(f"{foreign}; if a spreadsheet saved it, save it again with commas and every column.")
            text = stream.read()
            lines = list(csv.reader(io.StringIO(text, newline="")))
        except csv.Error as error:
            raise ValueError(f"{foreign}. ({error})") from None
    columns += [""] * (max(map(len, lines), default=0) - len(columns))
    columns = _titled(columns)
    rows = [dict.fromkeys(columns, "") | dict(zip(columns, line, strict=False)) for line in lines]
    last_line = text.rpartition("\n")[2]
    if not last_line.startswith('"') or last_line.endswith("\r") or _unpack(rows[-1]["record"]):
        return columns, rows, None
    if last_line.count('"') % 2 and rows[-1]["options"].startswith("{"):
        return columns, rows[:-1], None
    return columns, rows, rows[-1]


def _titled(columns: list[str]) -> list[str]:
    """Distinct titles: columns that a user added may lack one or repeat one."""
    titles: list[str] = []
    for number, title in enumerate(columns, start=1):
        if not title or title in titles:
            title = f"column {number}"
            while title in columns:
                title += "'"
        titles.append(title)
    return titles


def _pack(run: Run, result: Result | None) -> str:
    def word(fields: dict[str, Any] | None) -> str:
        packed = zlib.compress(json.dumps({"run": run, "result": plain(fields)}).encode())
        return _PREFIX + base64.urlsafe_b64encode(packed).decode()

    if result is None:
        return word(None)
    kept = {name: getattr(result, name) for name in _FIELDS}
    whole = word(kept)
    return whole if len(whole) <= _MAX_RECORD else word(kept | {"details": {}})


def _unpack(word: str) -> tuple[Run, Result | None] | None:
    """The run and result in a record; None unless it is whole, which zlib's checksum tells."""
    if not word.startswith(_PREFIX):
        return None
    try:
        record = json.loads(zlib.decompress(base64.urlsafe_b64decode(word.removeprefix(_PREFIX))))
    except (ValueError, zlib.error):
        return None
    fields = record["result"]
    if fields is None:
        return record["run"], None
    numbers = {name: float(fields[name]) for name in ("log_z", "lower", "upper", "width", "seconds")}
    return record["run"], Result(**fields | numbers)

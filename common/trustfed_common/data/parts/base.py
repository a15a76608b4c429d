"""What every kind of file becomes, and the one place where bytes turn into text."""

import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trustfed_common.errors import TrustFedError

MAX_ROW_CHARACTERS = 2**24
TOO_LONG = f"the row is longer than {MAX_ROW_CHARACTERS:,} characters. Split it."


class Record(NamedTuple):
    """One row's values by column name. `line` is where it starts, in a text file."""

    row: int
    values: Mapping[str, object]
    line: int | None = None


@dataclass(frozen=True)
class Part:
    """One file or dataset object. `class_names` holds the names of its `ClassLabel` columns' classes."""

    name: str
    records: Iterator[Record]
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    header: Sequence[str] = ()
    header_row: int | None = None


def fault_at(name: object, row: int, problem: object, line: int | None = None) -> TrustFedError:
    """An error that names the file and the row, and the line where that is another number."""
    place = f"row {row}" if line in (None, row) else f"row {row} (line {line})"
    return TrustFedError(f"{name}, {place}: {problem}")


def read_text(path: Path, *, pieces_of: int | None = None) -> Iterator[str]:
    """The lines of a UTF-8 file, or pieces of a fixed size, with every line end as a newline."""
    line = 1
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while text := file.readline(pieces_of or MAX_ROW_CHARACTERS + 1):
                if len(text) > MAX_ROW_CHARACTERS:
                    raise fault_at(path, line, TOO_LONG)
                yield text
                line += text.endswith("\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise TrustFedError(
            f'{path}, line {line}: the file is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise TrustFedError(f"{path} is not a whole gzip file. Copy it again.") from None
    except OSError as error:
        raise TrustFedError(f"Cannot read {path}: {error.strerror}.") from None

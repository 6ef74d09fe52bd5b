"""Reading a table that may not fit in memory, one chunk at a time."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from astropy.table import Table

from hmead.errors import HmeadError
from hmead.tables.readers import TableCheck, open_tables, read_first_chunks, select_table

CHUNK_BYTES = 16_000_000


def read_in_chunks[T](
    name: str, source: Any, convert: Callable[[Table], T], check: TableCheck | None = None
) -> Iterator[tuple[int, T]]:
    """Yield the index of each chunk's first row, and the result of `convert` on the chunk.

    Parameters
    ----------
    name, source, check
        As for `read_table`, which chooses the same table of a file.
    convert : callable
        A row number in the message of its HmeadError is changed to count from the start of the
        table, not of the chunk.
    """
    with open_tables(source, name, chunk_bytes=CHUNK_BYTES) as readers:
        first_chunks, remainders = zip(*read_first_chunks(readers, name), strict=True)
        try:
            index = select_table(first_chunks, check)
        except HmeadError as error:
            raise HmeadError(f"{name}: {error}" if name else str(error)) from None
        start = 0
        for chunk in filter(len, chain([first_chunks[index]], remainders[index])):
            try:
                result = convert(chunk)
            except HmeadError as error:
                raise HmeadError(_shift_row_numbers(str(error), start)) from None
            yield start, result
            start += len(chunk)


def _shift_row_numbers(message: str, offset: int) -> str:
    return re.sub(r"(?<=\brow )\d+", lambda match: str(int(match[0]) + offset), message)

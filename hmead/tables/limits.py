"""Size limits of input tables."""

from hmead.errors import HmeadError

MAX_BYTES = 2_000_000_000  # after decompression
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2000  # of delimited text and workbooks


def check_byte_count(byte_count: int, max_bytes: int) -> None:
    """Raise HmeadError if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise HmeadError(f"it is larger, unpacked, than the limit of {max_bytes / 1e6:,.0f} MB.")


def check_row_count(row_count: int) -> None:
    """Raise HmeadError if `row_count` exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise HmeadError(f"it has more than the limit of {MAX_ROWS:,} rows.")


def check_column_count(column_count: int) -> None:
    """Raise HmeadError if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise HmeadError(f"it has more than the limit of {MAX_COLUMNS:,} columns.")


def compute_chunk_rows(row_count: int, row_bytes: int, chunk_bytes: int) -> int:
    """Return the rows per chunk that split a table evenly into chunks of up to `chunk_bytes`."""
    chunk_count = row_count * row_bytes // chunk_bytes + 1
    return row_count // chunk_count + 1

"""Tables from pandas, Arrow and Parquet, with exact identifiers."""

import io
from collections.abc import Iterator
from typing import IO

from astropy.table import Table
lazy import pandas
lazy import pyarrow as pa
lazy from pyarrow import parquet

from hmead.tables.columns import mark_as_identifier
from hmead.tables.limits import check_byte_count, check_row_count, compute_chunk_rows

PARQUET_SIGNATURE = b"PAR1"
_ASTROPY_METADATA_KEY = b"table_meta_yaml"


def convert_dataframe(frame: pandas.DataFrame) -> Table:
    """Return `frame` as a table. Any index but an unnamed range becomes identifier columns."""
    index = frame.index
    table = Table.from_pandas(frame.rename(columns=str))
    if isinstance(index, pandas.RangeIndex) and index.name is None:
        return table
    for level in range(index.nlevels):
        values = index.get_level_values(level)
        name = "index" if values.name is None else str(values.name)
        if values.name is not None and name in table.colnames:  # as after set_index(drop=False)
            continue
        column = Table.from_pandas(values.to_frame(index=False, name=name))[name]
        table.add_column(column, index=level, name=name, rename_duplicate=True)
        if not isinstance(values, pandas.DatetimeIndex | pandas.TimedeltaIndex):
            mark_as_identifier(table.columns[level])
    return table


def convert_arrow_table(table: pa.Table, first_row_index: int = 0) -> Table:
    """Return an Arrow table, which holds the rows of its source from `first_row_index`."""
    metadata = table.schema.metadata or {}
    if _ASTROPY_METADATA_KEY in metadata:  # only astropy's reader restores its units and mixins
        parquet.write_table(table, content := io.BytesIO(), compression="none")
        content.seek(0)
        return Table.read(content, format="parquet")

    def get_nullable_type(dtype: pa.DataType) -> pandas.api.extensions.ExtensionDtype | None:
        """By default, integers with nulls would become floats, and identifiers be rounded."""
        if pa.types.is_integer(dtype):
            return pandas.UInt64Dtype() if dtype == pa.uint64() else pandas.Int64Dtype()
        return pandas.BooleanDtype() if pa.types.is_boolean(dtype) else None

    frame = table.to_pandas(types_mapper=get_nullable_type)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):  # a range, stored only in the metadata
            whole = pandas.RangeIndex(
                index["start"], index["stop"], index["step"], name=index["name"]
            )
            if len(rows := whole[first_row_index:][: len(frame)]) == len(frame):
                frame.index = rows
    return convert_dataframe(frame)


def read_parquet_chunks(
    stream: IO[bytes], max_bytes: int, chunk_bytes: int | None
) -> Iterator[Table]:
    """Yield a Parquet file in chunks of about `chunk_bytes`, or whole if that is None."""
    file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    row_count, row_bytes = file.metadata.num_rows, 8 * file.metadata.num_columns
    if chunk_bytes is None:
        check_row_count(row_count)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        stored_bytes = sum(group.total_byte_size for group in groups)
        check_byte_count(max(row_count * row_bytes, stored_bytes), max_bytes)
        yield convert_arrow_table(file.read())
        return
    start = 0
    for batch in file.iter_batches(compute_chunk_rows(row_count, row_bytes, chunk_bytes)):
        yield convert_arrow_table(pa.Table.from_batches([batch], file.schema_arrow), start)
        start += len(batch)

"""Parquet files. They are compressed, so their real size is checked before their rows are made."""

import io
from collections.abc import Iterator

from circle_kernel.errors import InputError
from circle_kernel.readers.rows import MAX_CELLS, MAX_ROWS, MissingColumn, Row, column_key, rows_below
from circle_kernel.units import format_size


def parquet_rows(data: bytes, name: object, column: str, max_bytes: int) -> Iterator[Row]:
    import polars as pl

    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        header = scan.collect_schema().names()
        if column not in map(column_key, header):
            raise MissingColumn(name, column, header)
        height = scan.select(pl.len()).collect().item()
        if height > MAX_ROWS or height * len(header) > MAX_CELLS:
            raise InputError(f"{name} is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells.")
        table = scan.collect()
        if table.estimated_size() > max_bytes:
            raise InputError(f"{name} unpacks to more than the limit of {format_size(max_bytes)}.")
        rows = table.rows()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is not a readable Parquet file: {cause}.") from error
    return rows_below(header, enumerate(rows, start=1), name, "row")

"""Parquet, through pyarrow."""

from pathlib import Path
from typing import Any

from willfit.errors import BadInputError
from willfit.inputs.data import images
from willfit.inputs.data.rows import BATCH_LETTERS, BATCH_ROWS, Batches, Progress
from willfit.inputs.data.tokenizer import INSTALL


def with_sizes(value: Any) -> Any:
    """The bytes of each image give way to its size."""
    if isinstance(value, bytes):
        return dict(zip(("width", "height"), images.size_of(value), strict=True))
    if isinstance(value, dict):
        return {key: with_sizes(item) for key, item in value.items()}
    return [with_sizes(item) for item in value] if isinstance(value, list) else value


def read_parquet(path: Path, name: str, progress: Progress) -> Batches:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise BadInputError(f"Parquet needs pyarrow: {INSTALL}", name) from None
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            facts, done = file.metadata, 0
            size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
            batch_rows = min(BATCH_LETTERS * facts.num_rows // max(size, 1) + 16, BATCH_ROWS)
            has_bytes = any("binary" in str(kind) for kind in file.schema_arrow.types)
            for batch in file.iter_batches(batch_rows, use_threads=False):
                if rows := batch.to_pylist():
                    yield [(0, with_sizes(row) if has_bytes else row, "", 0) for row in rows]
                    done += len(rows)
                    progress(done / facts.num_rows)
    except pyarrow.ArrowException as error:
        raise BadInputError(f"broken Parquet: {error}", name) from None

"""Conversions that a user may apply to a result table before passing it as `previous`."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def keep_table(table, _directory):
    """Return `table` unchanged."""
    return table


def convert_to_pandas(table, _directory):
    """Return `table` as a data frame."""
    return table.to_pandas()


def round_trip_pandas(table, _directory):
    """Convert `table` to a data frame, and return that as an Arrow table."""
    return pa.Table.from_pandas(table.to_pandas())


def round_trip_parquet(table, directory):
    """Write `table` to a Parquet file in `directory`, and return it as Arrow reads it back."""
    path = directory / "table.parquet"
    pq.write_table(table, path)
    return pq.read_table(path)


def round_trip_shuffled_pandas_parquet(table, directory):
    """Shuffle the rows of `table`, write them to Parquet with pandas, and read a data frame."""
    path = directory / "table.parquet"
    table.to_pandas().sample(frac=1, random_state=0).to_parquet(path)
    return pd.read_parquet(path)


def read_exported_table(path):
    """Read the `export` file `path`: Parquet with Arrow, and CSV or JSON Lines with pandas."""
    if path.suffix == ".parquet":
        return pq.read_table(path)
    if path.suffix == ".csv":
        return pd.read_csv(path)
    return pd.read_json(path, lines=True)

"""Reading back the rows that were written, with other libraries than amr."""

import csv
import json

import pyarrow.parquet


def read(path):
    if path.suffix == ".parquet":
        with open(path, "rb") as file:
            return pyarrow.parquet.ParquetFile(file).read().to_pylist()
    with open(path, newline="") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


def as_text(rows):
    return [{name: "" if v is None else str(v) for name, v in row.items()} for row in rows]

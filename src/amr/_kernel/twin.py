"""The pure-Python kernel: the specification of the compiled one, and its fallback."""

from amr._kernel.cells import neighbours, stable_hash
from amr._kernel.combine import StateMerge, copy_keys, sift
from amr._kernel.encodings import decimal_column, time_column, typed_column
from amr._kernel.instants import read_times, renumber
from amr._kernel.keys import encode_key
from amr._kernel.merge import Merge, Values
from amr._kernel.sinks import Sink, Writer
from amr._kernel.table import Table
from amr._kernel.values import copy_value, encode_value

__all__ = [
    "Merge",
    "Sink",
    "StateMerge",
    "Table",
    "Values",
    "Writer",
    "copy_keys",
    "copy_value",
    "decimal_column",
    "encode_key",
    "encode_value",
    "neighbours",
    "read_times",
    "renumber",
    "sift",
    "stable_hash",
    "time_column",
    "typed_column",
]

"""The pure-Python kernel: the specification of the compiled one, and its fallback."""

from amr._kernel.keys import encode_key
from amr._kernel.pure.combine import StateMerge, copy_keys, sift
from amr._kernel.pure.encodings import decimal_column, time_column, typed_column
from amr._kernel.pure.instants import read_times, renumber
from amr._kernel.pure.merge import Merge, Values
from amr._kernel.pure.sinks import Sink, Writer
from amr._kernel.pure.sketches import neighbours, stable_hash
from amr._kernel.pure.steps import Evaluator, gather, survivors
from amr._kernel.pure.table import Table, contenders
from amr._kernel.values import copy_value, encode_value

__all__ = [
    "Evaluator",
    "Merge",
    "Sink",
    "StateMerge",
    "Table",
    "Values",
    "Writer",
    "contenders",
    "copy_keys",
    "copy_value",
    "decimal_column",
    "encode_key",
    "encode_value",
    "gather",
    "neighbours",
    "read_times",
    "renumber",
    "sift",
    "stable_hash",
    "survivors",
    "time_column",
    "typed_column",
]

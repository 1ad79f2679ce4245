"""The pure-Python kernel: the specification of the compiled one, and its fallback."""

from amr._kernel.keys import encode_key
from amr._kernel.pure.combine import StateMerge, copy_keys, sift
from amr._kernel.pure.merge import Merge, Values
from amr._kernel.pure.sinks import Sink, Writer
from amr._kernel.pure.sketches import neighbours, stable_hash
from amr._kernel.pure.table import Table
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
    "encode_key",
    "encode_value",
    "neighbours",
    "sift",
    "stable_hash",
]

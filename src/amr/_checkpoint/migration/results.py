"""The modules that a `Result` named when an earlier release pickled it.

`pickle` imports each by name. Once one has moved, this finder, which comes last, stands in for it.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from amr._kernel import kernel
from amr._kernel.picklers import OWN
from amr._model import pickling as pickling  # which puts the classes in `OWN`
from amr._model.result import Result, ResultBatch
from amr._rows.shape import Shape

_MODULES = {
    "amr._model.result": ["Result", "SortedMapping", "Batch", "K", "R"],
    "amr._model.rows": ["Shape"],
    "amr._model.stats": ["Stats"],
    "amr._model.errors": ["Error", "InputError", "TaskError"],
    "amr._model.seeing": [],
    "amr._model.seeing.history": ["History", "Phase", "Bars", "Bar", "Track"],
    "amr._kernel.keys": ["encode_key"],
    "amr._kernel.compiled": ["encode_key"],
}


class MovedModules:
    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        known = OWN | {"encode_key": kernel.encode_key, "Batch": ResultBatch, "Shape": Shape}
        known |= {"K": Any, "R": Any}  # which a partition had in its `__orig_class__`
        vars(module).update({name: known[name] for name in _MODULES[module.__name__]})


sys.meta_path.append(MovedModules())
vars(sys.modules[Result.__module__])["Batch"] = ResultBatch  # in a module that has not moved
Result._shape = Shape()  # one that the first release pickled has none of its own

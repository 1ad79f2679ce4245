"""The functions, classes and modules that code leads to, and the names under which they count."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from amr._base.identity import namespace_of, package_of
from amr._checkpoint.fingerprint.anatomy import Anatomy, Buffer, Parts, by_options, dotted, has_type
from amr._checkpoint.fingerprint.bytecode import Code, study
from amr._checkpoint.fingerprint.origins import Users
from amr._checkpoint.fingerprint.ours import Identity, name_of_code
from amr._checkpoint.secrets import is_credential
from amr._operators.reads import StatWatcher

# A class's other dunder data is derived from these, and is apt to hold addresses and line numbers.
_DECLARED = {
    *("__annotations__", "__doc__", "__match_args__", "__slots__", "__required_keys__"),
    *("__attrs_attrs__", "__dataclass_fields__", "__private_attributes__"),
    *("__pydantic_fields__", "__root__", "__fields__"),
}
_OF_A_STRUCT = "__struct_defaults__", "__struct_encode_fields__"  # msgspec's, in the metaclass
_METHODS = FunctionType, staticmethod, classmethod, property
_CONSTRUCTORS = "__init__", "__post_init__"
# The names of libraries' classes that only hold what they are given.
_PASSIVE = {"ABC", "BaseModel", "BaseSettings", "Generic"}
_PASSIVE |= {"Namespace", "SimpleNamespace", "_AttributeHolder"}
_UNSET = ("not defined",)


class Definition(NamedTuple):
    """A user's class itself. Wherever it is used, it counts by its name."""

    kind: type


if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def _lazy_annotations(kind: type) -> dict[str, Any]:
        """The function that makes them cannot stand in: its closure is the class's namespace."""
        try:
            return get_annotations(kind)
        except Exception:  # a name imported only for type checkers, say
            return get_annotations(kind, format=Format.STRING)


class Reach:
    """Gives each object's shape, and adds to `roots` the globals and classes that it names."""

    anatomy = Anatomy
    most_names = 10_000  # below one global

    def __init__(self, home: str | None, reserved: Iterable[str]) -> None:
        self.roots: deque[tuple[str, Any]] = deque()
        self.classes: list[type] = []  # the user's
        self.stores: set[str] = set()  # what the user's code assigns to, once objects are made
        self.packages: set[str] = set()  # the libraries that it names
        self._home, self._users = home, Users(home)
        self._labels: dict[Any, tuple[str, object]] = {}  # the object is held, to keep its id
        self._taken = set(reserved)
        self._anatomies: dict[int, Anatomy] = {}

    def is_secret(self, name: str, value: Any) -> bool:
        return (type(value) in (str, bytes) or value is None) and is_credential(name)

    def shape(self, thing: Any, divide: bool = False) -> Parts:
        kind = type(thing)
        if kind is StatWatcher:  # which a name is bound to or not, depending on what has run before
            return self.shape(thing.function, divide)
        if kind is Buffer:
            return Parts("block", (), thing.items, is_coarse=True)
        if kind is Identity:
            return by_options(*thing)
        if kind is FunctionType:
            return self._function(thing)
        if kind is Definition:
            return self._definition(thing.kind)
        if kind is CodeType:
            return Parts(study(thing).digest)
        if issubclass(kind, type):
            return Parts(("class", self._class(thing)))
        if issubclass(kind, ModuleType):
            return Parts(("module", *self._module(namespace_of(thing))))
        if id(kind) not in self._anatomies:
            self._anatomies[id(kind)] = self.anatomy(kind, self._class(kind), self._users.has_class)
        return self._anatomies[id(kind)].shape(thing, divide)

    def only_user_assigns(self, thing: Any) -> bool:
        """Whether no library's code would assign to this object's fields, variables or keys."""
        if type(thing) is FunctionType:
            return self._users.has(thing.__globals__)
        kind = thing.kind if type(thing) is Definition else type(thing)
        return kind is dict or all(
            self._users.has_class(base) or base.__name__ in _PASSIVE for base in kind.__mro__[:-1]
        )

    def _root(self, module: object, name: str, holder: object, value: Any) -> str:
        """The name under which a global or a class counts. It is queued the first time."""
        if (id(holder), name) not in self._labels:
            label = name if module in (self._home, None) else f"{module}.{name}"
            while label in self._taken:
                label += "'"
            self._taken.add(label)
            self._labels[id(holder), name] = label, holder
            self.roots.append((label, value))
        return self._labels[id(holder), name][0]

    def _global(self, namespace: dict[str, Any], name: str) -> str:
        value = namespace.get(name, _UNSET)
        if has_type(value, type) and self._users.has_class(value) and value.__qualname__ == name:
            return self._class(value)
        return self._root(namespace.get("__name__"), name, namespace, value)

    def _class(self, kind: type) -> str:
        if not self._users.has_class(kind):
            if package_of(kind.__module__) == "amr":
                return f"amr:{name_of_code(kind)}"
            self.packages.add(package_of(kind.__module__))
            return f"{kind.__module__}:{kind.__qualname__}"
        if (id(kind), kind.__qualname__) not in self._labels:
            self.classes.append(kind)
        return self._root(kind.__module__, kind.__qualname__, kind, Definition(kind))

    def _definition(self, kind: type) -> Parts:
        members = {
            name: member
            for name, member in dict(vars(kind)).items()
            if name != "_abc_impl"
            and (not _is_dunder(name) or name in _DECLARED or has_type(member, _METHODS))
        }
        members |= {name: getattr(kind, name) for name in _OF_A_STRUCT if name in vars(type(kind))}
        if sys.version_info >= (3, 14) and members.pop("__annotate_func__", None):
            members["__annotations__"] = _lazy_annotations(kind)
        if members.get("__annotations__") == {}:  # which appears when it is first asked for
            del members["__annotations__"]
        if str(members.get("__doc__")).startswith(f"{kind.__name__}("):
            del members["__doc__"]  # a dataclass's own, with the `repr` of each default
        # The order of methods means nothing, and that of data may: an enum's members, say.
        methods = sorted(name for name, member in members.items() if has_type(member, _METHODS))
        members |= {name: members.pop(name) for name in methods}
        return Parts(kind.__name__, dotted(members), [*kind.__bases__, type(kind)])

    def _module(self, namespace: dict[str, Any]) -> list[str]:
        """Code that has a whole module in hand may take anything from it."""
        if not self._users.has(namespace):
            self.packages.add(package_of(namespace.get("__name__")))
            return [str(namespace.get("__name__"))]
        names = sorted(name for name in list(namespace) if not _is_dunder(name))
        return [self._global(namespace, name) for name in names]

    def _function(self, function: FunctionType) -> Parts:
        code, namespace = function.__code__, function.__globals__
        fields = dict(vars(function))
        fields.pop("__signature__", None)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                fields[name if name not in fields else f"{name}'"] = cell.cell_contents
        users = self._users.has(namespace)
        if users or "<locals>" in code.co_qualname:
            defaults = function.__defaults__ or ()
            named = zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
            for name, value in (*named, *(function.__kwdefaults__ or {}).items()):
                fields[name if name not in fields else f"{name}="] = value
        if not users:
            module = str(namespace.get("__name__"))
            name = study(code).digest if code.co_name == "<lambda>" else code.co_qualname
            if package_of(module) == "amr":
                return Parts(
                    ("amr", name if "<" in code.co_name else name_of_code(function)), dotted(fields)
                )
            self.packages.add(package_of(module))
            return Parts((module, name), dotted(fields))
        found = study(code)
        if code.co_name not in _CONSTRUCTORS:
            self.stores |= found.stores
        used = tuple(label for chain in found.reads for label in self._read(namespace, chain))
        imported = tuple(self._imports(found, namespace.get("__package__")))
        # A docstring counts, since some libraries make a prompt of it.
        own = [("()", found.digest), (".__doc__", function.__doc__)]
        return Parts((used, imported), [*own, *dotted(fields)])

    def _read(self, namespace: dict[str, Any], chain: tuple[str, ...]) -> list[str]:
        """What `a.b.c` names: `c` alone, if `a` and `b` are the user's modules."""
        name, *taken = chain
        if name in ("globals", "eval") and name not in namespace:
            return self._module(namespace)
        while taken and has_type(module := namespace.get(name), ModuleType):
            inner = namespace_of(module)
            if not self._users.has(inner) or taken[0] == "__dict__":
                break
            namespace, name = inner, taken.pop(0)
            if name not in namespace and "__getattr__" in namespace:
                name = "__getattr__"
        return [self._global(namespace, name)]

    def _imports(self, code: Code, package: str | None) -> Iterator[str]:
        """Modules imported inside a function count by their source, as they may not have run."""
        for relative, members in code.imports:
            try:
                module = resolve_name(relative, package)
            except ImportError:
                continue
            if not any(self._users.files(module)):
                self.packages.add(package_of(module))
            for name in module, *(f"{module}.{member}" for member in members):
                yield from (self._source(*file) for file in self._users.files(name))
                if (loaded := sys.modules.get(name)) and self._users.has(namespace_of(loaded)):
                    for used in sorted(code.names & namespace_of(loaded).keys()):
                        if not has_type(namespace_of(loaded)[used], ModuleType):
                            self._global(namespace_of(loaded), used)

    def _source(self, module: str, package: str, path: str) -> str:
        if (id(None), name := f"import {module}") not in self._labels:
            digests: list[str] = []
            self._root(None, name, None, digests)
            with suppress(OSError, SyntaxError, ValueError):
                code = _code_of(module, path)
                digests += [code.digest, *self._imports(code._replace(names=set()), package)]
        return name


_loaded: dict[str, tuple[object, Code]] = {}  # by path, with the spec that it was imported by


def _code_of(module: str, path: str) -> Code:
    """An edit takes effect only once the module is imported again."""
    spec = namespace_of(sys.modules.get(module)).get("__spec__")
    if spec is None or _loaded.get(path, (None,))[0] is not spec:
        with open(path, "rb") as file:
            _loaded[path] = spec, study(compile(file.read(), path, "exec", dont_inherit=True))
    return _loaded[path][1]


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")

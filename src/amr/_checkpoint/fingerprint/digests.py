"""A digest for each name that a function can reach, the same in every process.

An object's fields have names of their own, such as `bot.prompt` and `bot.calls`, so that one can
be left out while the other counts. A name's digest covers the names below it but not their values.
"""

import hashlib
import marshal
import re
import sys
from collections import ChainMap, deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from amr._checkpoint.fingerprint.anatomy import ATOMS, Parts
from amr._checkpoint.fingerprint.bytecode import ANY_NAME
from amr._checkpoint.fingerprint.reach import Definition, Reach

IGNORED = ""
SECRET = "secret"  # for the digest of a credential
LISTING = ".*"  # after a name: which fields or keys it has
_DEPTH = 8  # of names below a global
_LARGE = 500  # objects: a value with more is not walked again for the next name
_BLOCK = 4096  # atoms that are hashed at once, while the loop waits for the GIL


class Fingerprint(NamedTuple):
    digests: dict[str, str]
    classes: list[type]  # of the user's
    fixed: dict[str, object]  # what is bound to each name that the function never assigns to
    coarse: set[str]  # the names that stand for several items of a dict or a list
    packages: set[str]  # the libraries that are named


def fingerprint(
    roots: Mapping[str, Any],
    home: str | None,
    ignore: Collection[str],
    like: Fingerprint | None = None,
    rules: type[Reach] = Reach,
) -> Fingerprint:
    """Of all that `roots` lead to. The globals of the module `home` go by their bare names.

    One that is to be compared with an earlier one, `like`, gives names to the same things.
    """
    reach = rules(home, reserved=roots)
    walk = _Walk(reach, ignore, like)
    for name, value in roots.items():
        walk.add(name, value)
    while reach.roots:
        walk.add(*reach.roots.popleft())
    stores = reach.stores
    fixed = {
        name: value
        for name, value in walk.bound.items()
        if stores.isdisjoint([ANY_NAME, *re.findall(r"\w+|\[", name)])
    }
    packages = reach.packages - {"amr", "None", *sys.stdlib_module_names}
    return Fingerprint(walk.digests, reach.classes, fixed, walk.coarse, packages)


def _bytes(plain: Any) -> bytes:
    return marshal.dumps(plain, 2)  # the last version that does not tell equal from identical


class _Walk:
    def __init__(self, reach: Reach, ignore: Collection[str], like: Fingerprint | None) -> None:
        self.digests: dict[str, str] = {}
        self.bound: dict[str, object] = {}
        self.coarse: set[str] = set()
        self._reach, self._like = reach, like
        self._glances: dict[int, tuple[str, object]] = {}
        self._ignore = {*ignore}
        self._endings = tuple(end for name in ignore for end in (f".{name}", f"[{name!r}]"))

    def add(self, root: str, value: Any) -> None:
        queue: deque[tuple[str, Any, dict[int, Any]]] = deque([(root, value, {})])
        large: dict[int, Any] = {}
        room = self._reach.most_names
        self.bound[root] = value.kind if type(value) is Definition else value
        while queue:
            name, thing, above = queue.popleft()
            if (bare := name.rstrip("'")) in self._ignore or bare.endswith(self._endings):
                self.digests[name] = IGNORED
                continue
            if self._reach.is_secret(name, thing):
                self.digests[name] = SECRET
                continue
            shape, divide = Parts(None, (), [thing]), False
            if type(thing) not in ATOMS and id(thing) not in above:
                above = {**above, id(thing): (len(above), thing)}
                divide = len(above) <= _DEPTH and room > 0
                divide = name + LISTING in self._like.digests if self._like else divide
                shape = self._reach.shape(thing, divide)
            if shape.is_coarse:
                self.coarse.add(name)
            if divide:
                room -= len(shape.parts)
                suffixes = [suffix for suffix, _ in shape.parts]
                if shape.counts:
                    self.digests[name + LISTING] = hashlib.sha256(_bytes(suffixes)).hexdigest()[:32]
                queue.extend((name + suffix, part, above) for suffix, part in shape.parts)
                if name in self.bound and self._reach.only_user_assigns(thing):
                    self.bound |= {name + suffix: part for suffix, part in shape.parts}
                shape = shape._replace(parts=())
            seen: dict[int, Any] = {}
            if shape.counts:
                self.digests[name] = self._digest(name, shape, ChainMap(seen, above, large))
            if len(seen) > _LARGE:
                large |= seen

    def _digest(self, name: str, shape: Parts, met: ChainMap[int, Any], most: int = -1) -> str:
        """Of a whole value, whatever its depth and cycles, or of its first `most` objects."""
        digest, (seen, above, large) = hashlib.sha256(), met.maps
        stack: list[Any] = []
        while True:
            parts = [part for part in shape.parts if not part[0].endswith(self._endings)]
            parts = [part for part in parts if not self._reach.is_secret(*part)]
            told = [part if type(part[1]) in ATOMS else part[0] for part in parts]
            digest.update(_bytes((shape.head, told, len(shape.rest))))
            stack += [value for _, value in parts if type(value) not in ATOMS]
            rest = self._in_order(shape.rest, most) if shape.unordered else shape.rest
            for at in range(0, len(rest), _BLOCK):
                block = list(rest[at : at + _BLOCK])
                atoms = ATOMS.issuperset(map(type, block))
                digest.update(_bytes(block if atoms else None))
                stack += () if atoms else block
            while stack and most:
                thing = stack.pop()
                if type(thing) in ATOMS or _is_flat(thing):
                    digest.update(b"=" + _bytes(thing))
                elif place := seen.get(at := id(thing)) or above.get(at) or large.get(at):
                    digest.update(b"^" + _bytes(place[0]))
                else:
                    break
            else:
                return digest.hexdigest()[:32]
            # Whether equal constants are one object is up to the compiler. Each object that is
            # noted is also held, or a temporary one's id could be another's next.
            if type(thing) not in (tuple, frozenset):
                seen[id(thing)] = (name, len(seen)), thing
            shape, most = self._reach.shape(thing), most - 1

    def _in_order(self, members: Sequence[Any], most: int) -> Sequence[Any]:
        """A set's members, in an order that does not depend on the hash seed or on addresses."""
        if all(type(member) is str for member in members):
            return sorted(members)
        if all(type(member) in ATOMS or _is_flat(member) for member in members):
            return sorted(members, key=_bytes)
        if most >= 0:
            return ()

        def glance(member: Any) -> str:
            if id(member) not in self._glances:
                alone = Parts(None, (), [member])
                digest = self._digest("", alone, ChainMap({}, {}, {}), most=16)
                self._glances[id(member)] = digest, member
            return self._glances[id(member)][0]

        return sorted(members, key=glance)


def _is_flat(thing: Any) -> bool:
    """A short tuple, list or dict of atoms, such as a row of a table."""
    kind = type(thing)
    if kind is dict:
        return len(thing) < 64 and ATOMS.issuperset(map(type, [*thing, *thing.values()]))
    return (
        (kind is tuple or kind is list) and len(thing) < 64 and ATOMS.issuperset(map(type, thing))
    )

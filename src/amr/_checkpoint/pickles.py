"""Pickles that are fit to be kept: they hold no secret of the job's."""

import logging
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

from amr._base.urls import secrets_in
from amr._kernel.codec import Codec
from amr._kernel.picklers import find, stored_name
from amr._model.sources import FileSource, Source
from amr._storage.opening import InputFile


class Unloadable(Exception):
    """Says why."""


def secrets_of(sources: Iterable[Source]) -> set[bytes]:
    """What gives away a pickle that has a source's credentials in it, as an `amr.File` may."""
    secrets = set()
    for source in sources:
        if source.reading.format == "files" and source.reading.storage_options:
            secrets.add(stored_name(InputFile).encode())  # which each of them holds
        for given in source.inputs if isinstance(source, FileSource) else ():
            found = secrets_in(given) if isinstance(given, str) else []
            secrets |= {match[0].encode("utf-8", "surrogatepass") for match in found}
    return secrets


class Pickles:
    """Like a codec's messages, but without the definitions of classes that a later run has too.

    A definition holds the globals that the class's methods use, and an API key may be among them.
    """

    def __init__(self, codec: Codec, classes: Iterable[type], secrets: set[bytes]) -> None:
        self.codec, self._secrets, self._warned = codec, secrets, False
        self._classes = list(classes)  # that the function can reach

    def pack(self, message: object, with_pages: bool = False) -> bytes | None:
        """Or `None`, if it has a secret. Pages may name any class that the codec has met."""
        definitions, data = pickle.loads(self.codec.pack(message))
        definitions = {
            token: (module, name, None if self._find(module, name) else definition)
            for token, (module, name, definition) in definitions.items()
            if with_pages or token in data
        }
        return None if self.has_secret(data) else pickle.dumps((definitions, data))

    def has_secret(self, data: bytes) -> bool:
        if not any(secret in data for secret in self._secrets):
            return False
        if not self._warned:
            self._warned = True
            logging.getLogger("amr").warning(
                "some work is left out of the checkpoint, since its values hold the credentials "
                "of the input; return neither an amr.File nor a URL that has them"
            )
        return True

    def unpack(
        self, packed: bytes, with_pages: bool = False, stand_ins: Mapping[str, Any] | None = None
    ) -> Any:
        """Raises `Unloadable` if, say, a class that it needs has gone."""
        definitions, data = pickle.loads(packed)
        for token, (module, name, definition) in definitions.items():
            if definition is None and (kind := self._find(module, name, True)) is not None:
                known = self.codec.token(kind)  # from now on, the codec and its workers know it
                if known != token and with_pages:
                    raise Unloadable(f"the class {name} has moved, or has other fields")
                data = data.replace(token, known)
        try:
            if definitions:
                self.codec.define(definitions)
            return self.codec.loads(data, stand_ins)
        except Exception as error:  # any class's own code may fail
            raise Unloadable(f"{type(error).__name__}: {error}") from error

    def _find(self, module: str, name: str, anywhere: bool = False) -> type | None:
        """A script's module has one name when it is run, and another when it is imported."""
        named = [kind for kind in self._classes if kind.__qualname__ == name]
        exact = [kind for kind in named if kind.__module__ == module]
        kind = exact[0] if len(exact) == 1 else find(module, name)
        if isinstance(kind, type):
            return kind
        return named[0] if anywhere and len(named) == 1 else None

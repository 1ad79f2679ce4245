"""Pickles that are fit to be kept: they hold no secret of the job's."""

import logging
import pickle
from collections.abc import Iterable
from typing import Any

from amr._kernel.codec import Codec
from amr._kernel.picklers import find
from amr._model.sources import FileSource, Source
from amr._model.urls import secrets_in
from amr._readers.file import File


def secrets_of(sources: Iterable[Source]) -> set[bytes]:
    """What gives away a pickle that has a source's credentials in it, as an `amr.File` may."""
    secrets = set()
    for source in sources:
        if source.reading.format == "files" and source.reading.storage_options:
            secrets.add(File.__module__.encode())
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
        self._classes: dict[tuple[str, str], type | None] = {}
        for kind in classes:
            name = kind.__module__, kind.__qualname__
            self._classes[name] = None if name in self._classes else kind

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

    def unpack(self, packed: bytes) -> Any:
        """Or `None`, if a class that it needs has gone."""
        definitions, data = pickle.loads(packed)
        try:
            if not definitions:
                return self.codec.loads(data)
            for module, name, definition in definitions.values():
                if definition is None and (kind := self._find(module, name)) is not None:
                    self.codec.token(kind)  # from now on, the codec and its workers know it
            return self.codec.unpack(packed)
        except (pickle.UnpicklingError, ImportError, AttributeError):
            return None

    def _find(self, module: str, name: str) -> type | None:
        kind = self._classes.get((module, name)) or find(module, name)
        return kind if isinstance(kind, type) else None

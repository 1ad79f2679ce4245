"""What `follow=True` can read."""

from amr._base.errors import InputError
from amr._base.urls import is_url, shown
from amr._formats.base import block_encoding
from amr._model.sources import FileSource
from amr._storage.opening import compression_of


def check_can_follow(source: FileSource) -> None:
    for given in source.inputs:
        if not isinstance(given, str):
            raise ValueError("follow=True takes paths; a pipe is read as it comes without it")
        if is_url(given) or compression_of(given):
            raise ValueError(str(cannot_follow(shown(given))))
    if block_encoding(source.reading.encoding) is None:
        raise ValueError(
            f"follow=True needs UTF-8 or a one-byte encoding, not {source.reading.encoding}"
        )


def cannot_follow(path: str) -> InputError:
    return InputError(
        "follow=True reads only plain local files, and no compressed file, pipe or URL; "
        "narrow the pattern, or leave follow= out",
        path,
    )

"""Decompressing, and recognising files that are not text."""

import re
import zlib
from collections.abc import Generator, Iterator
from importlib import import_module
from typing import Any

from amr._storage.opening import reason
from amr._storage.unreadable import Unreadable

_RENAME = "give it the suffix {}, or pass it through {}.open"
_NOT_TEXT = [
    (rb"\x1f\x8b\x08", "compressed with gzip; " + _RENAME.format(".gz", "gzip")),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2; " + _RENAME.format(".bz2", "bz2")),
    (rb"\xfd7zXZ\0", "compressed with xz; " + _RENAME.format(".xz", "lzma")),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd; " + _RENAME.format(".zst", "zstd")),
    (
        rb"PK\x03\x04.{0,4000}?(?:xl/(?:work|_rels|styles|theme)|opendocument\.spreadsheet)",
        "a workbook, such as Excel's .xlsx; save its sheet as CSV",
    ),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", "an old Office file, such as Excel's .xls; save it as CSV"),
    (rb"PK\x03\x04", "a zip archive; name the files in it, as in zip://*.csv::data.zip"),
    (
        rb".{257}ustar(?:\0|  \0)",
        "a tar archive; name the files in it, as in tar://*.csv::data.tar",
    ),
    (rb"PAR1\x15", "Parquet; read it with amr.parquet"),
    (rb"ARROW1\0\0", "an Arrow file; save it as Parquet, and read that with amr.parquet"),
    (rb"SQLite format 3\0", "an SQLite database; pass the rows of a query to amr.items"),
]


def check_is_text(start: bytes) -> None:
    for signature, kind in _NOT_TEXT:
        if re.match(signature, start, re.DOTALL):
            raise Unreadable(f"the file is not text: it is {kind}")


class _Gzip:
    """isal, which is several times quicker than zlib but misreads a header that comes in parts."""

    def __init__(self) -> None:
        from isal import igzip_lib

        self._isal = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        self._header: Any = zlib.decompressobj(wbits=31)
        self._held: list[bytes] = []

    def decompress(self, data: bytes, size: int) -> bytes:
        if self._header:
            self._held.append(data)
            if not self._header.decompress(data, 1) and not self._header.eof:
                return b""
            data, self._header, self._held = b"".join(self._held), None, []
        return self._isal.decompress(data, size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._isal, name)


def _decompressor(module: str) -> Any:
    if module == "gzip":
        return _Gzip()
    codec = import_module(module)
    if module.endswith("zstd"):  # `zstd --long` makes windows over the default limit
        largest = codec.DecompressionParameter.window_log_max
        return codec.ZstdDecompressor(options={largest: largest.bounds()[1]})
    return codec.BZ2Decompressor() if module == "bz2" else codec.LZMADecompressor()


def decompressed(reads: Iterator[bytes], module: str, size: int) -> Generator[bytes]:
    """Every stream of an archive, at most `size` bytes at a time.

    The modules' own files stop without a word at a later stream that is damaged or padded.
    """
    stream, is_first = None, True
    for data in reads:
        more = True
        while more:
            if stream is None:
                if not (data := data if is_first else data.lstrip(b"\0")):
                    break
                stream, is_first = _decompressor(module), False
            try:
                text = stream.decompress(data, size)
            except Exception as error:  # each codec has its own
                raise _damaged(reason(error)) from error
            if stream.eof:
                data, stream = stream.unused_data, None
            else:
                data, more = b"", len(text) == size or not stream.needs_input
            if text:
                yield text
    if stream is not None:
        raise _damaged("it ends in the middle of a stream")


def _damaged(detail: str) -> Unreadable:
    return Unreadable(
        f"the archive is cut short or damaged ({detail}); fetch it again, or correct its suffix"
    )

"""Which files are worth looking into: those that match, and those that are named after one.

A name never says that a file's lines have been read. It only says which log a file may be from.
"""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from amr._formats.follow.content import Identity, Stamp
from amr._storage.listing import local_matches
from amr._storage.opening import compression_of

_PUNCTUATION = re.compile(r"[\W_]")
_NUMBERS = re.compile(r"[\W_]\d[\d\W_T]*")


class Candidate(NamedTuple):
    path: str
    status: os.stat_result
    stamp: Stamp
    pattern: int | None  # the first that it matches
    named_after: str | None  # a log
    is_numbered: bool  # its name adds only a number or a date to that log's

    @property
    def is_matched(self) -> bool:
        return self.pattern is not None

    @property
    def family(self) -> str:
        return self.named_after or self.path

    @property
    def has_ending(self) -> bool:
        """As `app.log.1` has. `worker-2.log` may well be a log of its own, beside `worker.log`."""
        name = os.path.basename(self.path)
        return bool(self.named_after) and name.startswith(os.path.basename(self.family))

    @property
    def log(self) -> str:
        is_rotated = not self.is_matched or (self.has_ending and self.is_numbered)
        return self.family if is_rotated else self.path

    @property
    def age(self) -> tuple[bool, int, int, str]:
        """Oldest first. Of files of one time, small numbers count back, and dates count up."""
        number = re.search(r"\.(\d{1,3})(\.\D+)?$", self.path)
        back = int(number[1]) if number else 0
        return not self.named_after, self.status.st_mtime_ns, -back, self.path


def style_of(path: str) -> str:
    """What the names of a log's rotated files have in common."""
    return _NUMBERS.sub(lambda run: run[0][0], _plain(os.path.basename(path)))


def candidates(
    patterns: list[str], logs: set[str], known: Collection[Identity]
) -> tuple[dict[Identity, Candidate], set[str]]:
    """The files, and their folders. Those that are `known` are found under any name."""
    matches = {
        path: (number, status)
        for number, pattern in reversed(list(enumerate(patterns)))
        for path, status in local_matches(pattern, FileNotFoundError, NotADirectoryError)
    }
    names = {log: log for log in {*logs, *patterns, *matches}}
    names |= {os.path.realpath(log): log for log in sorted(names) if os.path.islink(log)}
    folders, inodes = set(map(os.path.dirname, names)), {inode for _, inode in known}
    files: dict[Identity, Candidate] = {}
    for folder in folders:
        for entry in _entries(folder, folders):
            log, is_numbered = _named_after(entry.path, names)
            if entry.path not in matches and (log or entry.inode() in inodes):
                with suppress(OSError):
                    if stat.S_ISREG((status := entry.stat()).st_mode):
                        stamp = Stamp.of(status)
                        if log or stamp.identity in known:
                            file = Candidate(entry.path, status, stamp, None, log, is_numbered)
                            files[stamp.identity] = file
    for path, (number, status) in sorted(matches.items(), reverse=True):
        file = Candidate(path, status, Stamp.of(status), number, *_named_after(path, names))
        files[file.stamp.identity] = file
    return files, folders


def _entries(folder: str, listed: set[str] | None) -> Iterator[os.DirEntry[str]]:
    """With those of the folders just below, such as logrotate's `olddir`, unless `listed`."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield entry
            elif listed and entry.path not in listed:
                yield from _entries(entry.path, None)


def _named_after(path: str, names: dict[str, str]) -> tuple[str | None, bool]:
    folder, _, name = path.rpartition("/")
    for shorter, is_numbered in _shorter_names(name):
        for parent in folder, folder.rpartition("/")[0]:
            if log := names.get(f"{parent}/{shorter}"):
                is_anothers = parent != folder and os.path.lexists(f"{folder}/{shorter}")
                return (None, False) if is_anothers else (log, is_numbered)
    return None, False


@lru_cache(2**14)
def _shorter_names(name: str) -> list[tuple[str, bool]]:
    """Less an ending, or a number before the suffix; and whether just a number went."""
    stem, suffix = os.path.splitext(plain := _plain(name))
    cuts = [mark.start() for mark in _PUNCTUATION.finditer(name, 1)][::-1]
    numbered = [name[:at] for at in cuts if _NUMBERS.fullmatch(plain, at)]
    numbered += [stem[:at] + suffix for at in cuts if _NUMBERS.fullmatch(stem, at)]
    return [(it, True) for it in numbered] + [(name[:at], False) for at in cuts]


def _plain(name: str) -> str:
    return os.path.splitext(name)[0] if compression_of(name) else name

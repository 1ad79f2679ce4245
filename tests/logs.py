"""Logs that are written and rotated in all the usual ways, a step at a time."""

import gzip
import os
import shutil
from itertools import count

WAYS = "rename", "copytruncate", "renamecopy", "rsync"
NAMES = {
    "number": "{stem}{suffix}.{n}",
    "number first": "{stem}.{n}{suffix}",
    "date": "{stem}{suffix}-2024{n:04}",
    "date first": "{stem}-2024-{n:04}{suffix}",
    "folder": "old/{stem}{suffix}.{n}",
}


class Log:
    """`rotation` pauses wherever a reader could look in."""

    def __init__(self, path, way, name="number", compress=None, header="", appends=True):
        self.path, self.way, self.name, self.compress = path, way, name, compress
        self.header, self.appends, self.rotated, self._dates = header, appends, [], count(101)
        (path.parent / "old").mkdir(parents=True, exist_ok=True)
        self._open()

    def _open(self):
        self._writer = open(self.path, "ab" if self.appends else "wb", buffering=0)  # noqa: SIM115
        self._writer.write(self.header.encode())

    def close(self):
        self._writer.close()

    def write(self, text):
        if self.way != "rsync":
            self._writer.write(text.encode())
            return
        (draft := self.path.with_name(".draft")).write_bytes(self.path.read_bytes() + text.encode())
        draft.rename(self.path)

    def _place(self, n):
        name = NAMES[self.name].format(stem=self.path.stem, suffix=self.path.suffix, n=n)
        return self.path.parent / name

    def rotation(self):
        if self.name.startswith("date"):
            target = self._place(next(self._dates))
        else:
            target = self._place(1)
            for at, old in enumerate(self.rotated):
                packed = ".gz" if old.suffix == ".gz" else ""
                new = self._place(len(self.rotated) - at + 1)
                self.rotated[at] = old.rename(f"{new}{packed}")
            yield
        self.rotated.append(target)
        if self.way == "copytruncate":
            yield from _copy(self.path.read_bytes(), target)
            os.truncate(self.path, 0)
        else:
            aside = self.path.rename(f"{self.path}.tmp" if self.way == "renamecopy" else target)
            yield
            self.close()
            self._open()
            if aside != target:
                yield from _copy(aside.read_bytes(), target)
                aside.unlink()
        yield
        if self.compress is not None and len(self.rotated) > self.compress:
            plain = self.rotated[-1 - self.compress]
            packed = self.rotated[-1 - self.compress] = plain.with_name(f"{plain.name}.gz")
            yield from _copy(gzip.compress(plain.read_bytes(), 1), packed)
            shutil.copystat(plain, packed)
            plain.unlink()


def _copy(data, path):
    with open(path, "wb", buffering=0) as file:
        for part in data[: len(data) // 2], data[len(data) // 2 :]:
            yield
            file.write(part)
    yield


def any_log(rng, path, header=""):
    way, compress = rng.choice(WAYS), rng.choice([None, 0, 1])
    appends = way != "copytruncate" or rng.random() < 0.7
    return Log(path, way, rng.choice(list(NAMES)), compress, header, appends)

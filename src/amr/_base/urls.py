"""Telling URLs from paths, and showing them without their secrets."""

import re

_PASSWORD = re.compile(r"(://[^/?#:]*:)([^/?#]*)(@)")
_TOKEN = re.compile(r"(https?://)([^/?#:]+)(@)", re.IGNORECASE)  # in place of a user's name
# Any service may name its signature as it likes, so a long value counts as one too.
_SIGNATURE = re.compile(
    r"([?&;][^=&;]*(?:sig|token|key|secret|pass|pwd|auth|credential|code|mac|hash)[^=&;]*="
    r"|[?&;](?:[^=&;]*=)?+(?=[^&]{20}))([^&]+)",
    re.IGNORECASE,
)


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+(://|::)", path) is not None and "://" in path


def is_web(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def decoded(url: str) -> str:
    """A `file://` URL as fsspec takes it: with no host, and without the escapes of `as_uri`."""
    if not (path := re.fullmatch(r"(?is)file://(?:localhost(?=/))?(.*)", url)):
        return url
    from urllib.parse import unquote

    return f"file://{unquote(path[1], errors='surrogateescape')}"


def shown(path: str) -> str:
    """A path as errors and logs may give it."""
    if not is_url(path):
        return path
    path = _TOKEN.sub(r"\1***\3", _PASSWORD.sub(r"\1***\3", path))
    if query := re.search(r"https?://[^?]*(?=\?)", path, re.IGNORECASE):
        return path[: query.end()] + _SIGNATURE.sub(r"\1***", path[query.end() :])
    return path


def secrets_in(url: str) -> list[re.Match[str]]:
    """Each with what surrounds it. The secret itself is group 2."""
    kinds = (_PASSWORD, _TOKEN, _SIGNATURE) if shown(url) != url else ()
    return [match for kind in kinds for match in kind.finditer(url) if match[2]]


def without_secrets(text: str, url: str) -> str:
    """Text from a library, which may quote any part of the URL that it was given."""
    for match in secrets_in(url):
        text = text.replace(match[2], "***")
    return re.sub(r"\w+://[^\s'\"]+", lambda match: shown(match[0]), text)

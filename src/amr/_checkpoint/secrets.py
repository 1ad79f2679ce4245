"""Telling by its name whether a value bears on answers. Credentials and patience do not.

To take a setting for a secret would give a stale answer. So the more likely a place is to hold the
job's own data, the fewer names are left out there.
"""

import re

_HINT = re.compile("(?i)key|token|secret|auth")  # quicker, for the many names that are none
_CREDENTIAL = re.compile(
    r"(^|_)((api|access|secret|private|subscription)_?key(_id)?|authorization|(api|client)_secret"
    r"|(api|access|auth|bearer|refresh|security|session|hf|github)_?token)$"
)
_OF_A_LIBRARY = re.compile(
    r"(^|_)(secret|passw(or)?d|credentials?|auth|cookies?|timeouts?|timeout_m?s|retries|retry)$"
)
_OF_A_REQUEST = re.compile(r"(^|_)(key|token|pass|pwd|sig|signature)$")
_DATA = re.compile(
    r"(^|_)(sort|group|partition|primary|cache|input|output|text|prompt|model|object|s3|routing"
    r"|stop|start|end|max|[be]os|pad|sep|mask|unk|page)_(key|token)$"
)
_RANDOM = re.compile(r"(?=.*\d)[\w.=+/~-]{24,}")


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def is_credential(name: str) -> bool:
    """Anywhere, even in the user's own data."""
    return _HINT.search(name) is not None and _CREDENTIAL.search(_words(name)) is not None


def is_incidental_field(name: str, value: object) -> bool:
    """Of a library's object."""
    if type(value) is str and _RANDOM.fullmatch(value):
        return is_incidental(name)
    return is_credential(name) or _OF_A_LIBRARY.search(_words(name)) is not None


def is_incidental(name: str) -> bool:
    """Of a header, a query's parameter or an environment variable."""
    words = _words(name)
    is_key = _OF_A_REQUEST.search(words) is not None and not _DATA.search(words)
    return is_key or is_credential(name) or _OF_A_LIBRARY.search(words) is not None


def without_credentials(text: str) -> str:
    """If it is a URL. Unlike in a message, a value that may not be a secret has to stay."""
    if "://" not in text:
        return text
    text = re.sub(r"(://[^/?#:]*:)[^/?#]*@", r"\1@", text)
    return re.sub(r"([?&][^=&]*)=[^&]*", lambda it: it[1 if is_incidental(it[1]) else 0], text)

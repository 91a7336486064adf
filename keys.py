"""Keep API keys out of all that is stored or shown."""

import os
import re
from urllib.parse import quote, unquote, urlsplit

HIDDEN = "***"
"""What stands in a key's place."""

_KEY_VARIABLES = ("OPENAI_API_KEY", "OBSERVER_API_KEY", "JUDGE_API_KEY")
_SHORTEST_REAL_KEY = 8
"""A shorter key is a word such as EMPTY or local, so it is hidden only where it stands alone."""
_RANDOM = re.compile(
    r"(?<![a-z0-9])(?:(?=[a-z]*+[0-9])(?=[0-9]*+[a-z])[a-z0-9]{16}|[a-z]{32}|sk-[\w-]{8}"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
    re.IGNORECASE,
)
"""What a gateway's own key holds, and a name does not: a long run of letters and digits, OpenAI's prefix or a UUID."""


def safe_url(url: str) -> str:
    """Return the URL without its user part and its query, and with each key in its path hidden.

    A URL that holds no key comes back unchanged, and so does one that is safe already.
    """
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    path = "/".join(HIDDEN if _is_key(segment) else segment for segment in parts.path.split("/"))
    safe = parts._replace(netloc=host, path=path, query="", fragment="").geturl()
    for key in _keys(url):
        if len(key) >= _SHORTEST_REAL_KEY:  # It may be in the host's name, or have slashes of its own.
            safe = safe.replace(key, HIDDEN)
    return safe


def without_keys(text: str, url: str = "", shortest: int = 1) -> str:
    """Return the text with the environment's keys hidden, and those in `url`. Servers quote both in their errors."""
    for key in _keys(url):
        if len(key) >= max(shortest, _SHORTEST_REAL_KEY):
            text = text.replace(key, HIDDEN)
        elif len(key) >= shortest:
            text = re.sub(rf"(?<![\w.-]){re.escape(key)}(?![\w-])", HIDDEN, text)
    return text


def _is_key(segment: str) -> bool:
    return unquote(segment) in _environment_keys() or _RANDOM.search(segment) is not None


def _environment_keys() -> list[str]:
    keys = (os.environ.get(variable, "").strip() for variable in _KEY_VARIABLES)
    return [key for key in keys if key]


def _keys(url: str) -> list[str]:
    """Return every key as it is, as a URL spells it and as JSON may, with the longest first."""
    in_path = [unquote(segment) for segment in urlsplit(url).path.split("/") if _is_key(segment)]
    spellings = set()
    for key in [*_environment_keys(), *in_path]:
        spellings |= {key, quote(key, safe="", errors="replace"), key.replace("/", "\\/")}
    return sorted(spellings, key=len, reverse=True)

"""Rewrite a reply grammar from llguidance's Lark in GBNF, which vLLM, SGLang and llama.cpp all take as they come.

Lark itself needs a server that was built or started with llguidance, and it makes any other llama.cpp abort. GBNF is
weaker: it counts characters and not tokens, and has no exceptions and no JSON schemas. The environment checks the rest.
"""

import json
import re
import string
from collections.abc import Iterator

_CHARACTERS_PER_TOKEN = 4
_MOST_REPEATS = 1999
"""llama.cpp refuses a higher bound, so a longer text is bounded only by the length of the reply."""

_STRING = r'"(?:[^"\\]|\\.)*"'
_REGEX = r"/(?:[^/\\]|\\.)+/"
_OPERATOR = r"[()|?*+]|\{\d+,\d*\}|\{\d+\}"
_RULE = re.compile(r"(?P<name>[a-z_]+)(?:\[(?:lazy, )?max_tokens=(?P<max_tokens>\d+)\])?:(?P<body>.*)")
_LARK_PIECE = re.compile(
    rf"\s*(?:(?P<string>{_STRING})|(?P<regex>{_REGEX})|(?P<name>[a-z_]+)|(?P<operator>{_OPERATOR})"
    r"|(?P<exception>& ~)|(?P<schema>%json ))"
)
_REGEX_PIECE = re.compile(
    rf"\[(?P<negated>\^?)(?P<members>(?:[^\]\\]|\\.)+)\]|(?P<operator>(?!\(\?){_OPERATOR})"
    r"|(?P<shorthand>\\[sd])|(?P<character>\\x[0-9a-f]{2}|\\[nt\W]|[^\\.^$\[({])"
)
_MEMBER = re.compile(r"\\x[0-9a-f]{2}|\\.|.")
_SHORTHANDS = {r"\s": r" \t\n\r", r"\d": "0-9"}
_ESCAPES = {r"\n": "\n", r"\t": "\t"}
_ANY_JSON_OBJECT = r"""json-object ::= "{" (json-member ("," " "? json-member)*)? "}"
json-member ::= json-string ":" " "? json-value
json-value ::= json-object | json-array | json-string | json-number | "true" | "false" | "null"
json-array ::= "[" (json-value ("," " "? json-value)*)? "]"
json-string ::= "\"" [^"\x5c<\x00-\x1f]* "\""
json-number ::= "-"? ("0" | [1-9] [0-9]{0,8}) ("." [0-9]{1,6})?"""


class _NoGbnfError(Exception):
    """The grammar uses a part of Lark that ours do not."""


def to_gbnf(lark: str, *, bounded: bool = True) -> str | None:
    """Return a GBNF grammar for the same replies, or None if a plugin's Lark has no such form.

    Unless it is `bounded`, free text may be of any length.
    """
    try:
        rules = [_rule(line, bounded) for line in lark.splitlines() if line.strip()]
    except _NoGbnfError:
        return None
    if "%json" in lark:
        rules.append(_ANY_JSON_OBJECT)
    return "\n".join(rules) + "\n"


def _rule(line: str, bounded: bool) -> str:
    rule = _RULE.fullmatch(line)
    if rule is None:
        raise _NoGbnfError
    pieces = list(_without_exceptions(_lark_pieces(rule["body"].rstrip())))
    most = int(rule["max_tokens"] or 0) * _CHARACTERS_PER_TOKEN
    if bounded and 0 < most <= _MOST_REPEATS:
        bounds = {"*": f"{{0,{most}}}", "+": f"{{1,{most}}}"}
        pieces = [bounds.get(piece, piece) for piece in pieces]
    body = "".join(piece if piece[0] in "?*+{" else f" {piece}" for piece in pieces)
    return f"{_name(rule['name'])} ::={body}"


def _name(name: str) -> str:
    return "root" if name == "start" else name.replace("_", "-")


def _lark_pieces(body: str) -> Iterator[str]:
    position = 0
    while position < len(body):
        piece = _LARK_PIECE.match(body, position)
        if piece is None:
            raise _NoGbnfError
        position = piece.end()
        if piece["string"]:
            yield _literal(json.loads(piece["string"]))
        elif piece["regex"]:
            yield from ("(", *_regex_pieces(piece["regex"][1:-1]), ")")
        elif piece["name"]:
            yield _name(piece["name"])
        elif piece["schema"]:
            _, position = json.JSONDecoder().raw_decode(body, position)
            yield "json-object"
        else:
            yield piece["operator"] or piece["exception"]


def _without_exceptions(pieces: Iterator[str]) -> Iterator[str]:
    """Leave out each `& ~(…)`, so that what it forbids is allowed."""
    for piece in pieces:
        if piece != "& ~":
            yield piece
            continue
        depth = 0
        for forbidden in pieces:
            depth += {"(": 1, ")": -1}.get(forbidden, 0)
            if depth == 0:
                break


def _regex_pieces(regex: str) -> Iterator[str]:
    position = 0
    while position < len(regex):
        piece = _REGEX_PIECE.match(regex, position)
        if piece is None:
            raise _NoGbnfError
        position = piece.end()
        if piece["members"]:
            members = piece["members"]
            if "\\" in members:
                members = "".join(map(_member, _MEMBER.findall(members)))
            yield f"[{piece['negated']}{members}]"
        elif piece["shorthand"]:
            yield f"[{_SHORTHANDS[piece['shorthand']]}]"
        elif piece["character"]:
            yield _literal(_character(piece["character"]))
        else:
            yield piece["operator"]


def _member(member: str) -> str:
    """Spell one member of a character class. The servers agree on `\\xXX`, provided that no digit follows it."""
    if member in _SHORTHANDS:
        return _SHORTHANDS[member]
    if len(member) == 1 and member not in string.hexdigits:
        return member
    return f"\\x{ord(_character(member)):02x}"


def _character(spelling: str) -> str:
    if spelling.startswith(r"\x"):
        return chr(int(spelling[2:], 16))
    if spelling in _ESCAPES:
        return _ESCAPES[spelling]
    if len(spelling) > 1 and spelling[1].isalnum():
        raise _NoGbnfError
    return spelling[-1]


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

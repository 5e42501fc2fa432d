"""What a step gives."""

import enum
from typing import NamedTuple

from . import _native


class Finish(enum.IntEnum):
    """Why an answer ended. `NONE` is false."""

    NONE = _native.MX_FINISH_NONE
    STOP_TOKEN = _native.MX_FINISH_STOP_TOKEN
    STOP_STRING = _native.MX_FINISH_STOP_STRING
    MAX_TOKENS = _native.MX_FINISH_MAX_TOKENS
    CONTEXT_FULL = _native.MX_FINISH_CONTEXT_FULL
    TOOL_CALLS = _native.MX_FINISH_TOOL_CALLS
    JSON_COMPLETE = _native.MX_FINISH_JSON_COMPLETE


class Token(NamedTuple):
    """One generated token."""

    id: int
    logprob: float
    """Under the model itself, before any sampling stage."""
    text: str
    """Whole characters; empty while a character or a possible stop string is unfinished."""
    finish: Finish
    reasoning: str = ""
    """In a chat reply, what the model thinks before it answers. `text` is then the rest."""


_FINISHES = {finish.value: finish for finish in Finish}


def to_token(fields: tuple[int, float, str, int, str]) -> Token:
    id, logprob, text, finish, reasoning = fields
    # Twice as fast as Token().
    return tuple.__new__(Token, (id, logprob, text, _FINISHES[finish], reasoning))

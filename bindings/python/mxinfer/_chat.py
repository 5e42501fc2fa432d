"""Conversations in the OpenAI shape."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ._values import utf8

Message = dict[str, Any]
Conversation = Sequence[Mapping[str, Any]] | Mapping[str, Any]
"""Messages, or a whole request with "messages" and perhaps "tools", "tool_choice",
"parallel_tool_calls", "response_format", "add_generation_prompt" and "chat_template_kwargs"."""


def request_json(conversation: Conversation) -> bytes:
    return utf8(json.dumps(conversation, ensure_ascii=False, allow_nan=False))

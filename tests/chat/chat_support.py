"""The chat layer as the tests reach it, and the conversations that they share."""

import json
import subprocess
from pathlib import Path

INVALID_ARGUMENT, UNSUPPORTED = 1, 5


class ChatError(Exception):
    def __init__(self, message, code):
        super().__init__(message)
        self.code = code


class Driver:
    def __init__(self, program: Path):
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def __call__(self, model, request, template=None, reply=()):
        """Renders `request`, and parses `reply`, a list of ids, as the answer to it."""
        text = request if isinstance(request, str) else json.dumps(request)
        job = {"model": str(model), "request": text, "template": template, "reply": list(reply)}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise ChatError(answer["error"], answer["code"])
        answer["message"] = json.loads(answer["message"])
        answer["deltas"] = [json.loads(delta) for delta in answer["deltas"]]
        return answer

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, call_id="abcDEF123"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, properties, required, **more):
    schema = {"type": "object", "properties": properties, "required": required, **more}
    function = {"name": name, "description": f"Runs «{name}».", "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "weather",
        {
            "place": {"type": "string", "description": 'A town, such as "Zürich"'},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "Unit"},
            "days": {"type": "array", "items": {"type": "integer"}, "description": "Which days"},
            "error": {"type": ["number", "null"], "default": 1e-05, "description": "Margin"},
        },
        ["place"],
    ),
    tool(
        "alarm",
        {"at": {"$ref": "#/$defs/Hour", "description": "When"}},
        ["at"],
        **{"$defs": {"Hour": {"type": "integer", "minimum": 0, "maximum": 23}}},
    ),
]
QUESTION = say("user", "Is it warm in Zürich?")
ARGUMENTS = {"place": "Zürich", "days": [1, 2], "error": 0.5}
CALLED = say("assistant", "", tool_calls=[call("weather", ARGUMENTS)])
RESULT = say("tool", "22", tool_call_id="abcDEF123", name="weather")
PLAIN = [
    [QUESTION],
    [say("system", "Be brief."), say("user", "  two\n\nlines  and 🦙 ")],
    [QUESTION, say("assistant", "Yes."), say("user", "And in 東京?")],
    [say("system", "Be brief."), QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nYes.")],
]
WITH_TOOLS = [
    [QUESTION],
    [say("system", "Be brief."), QUESTION, CALLED, RESULT],
    [QUESTION, CALLED, RESULT, say("assistant", "It is."), say("user", "Thanks")],
]

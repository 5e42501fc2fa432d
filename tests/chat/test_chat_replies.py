"""Requests that are refused, replies that are taken apart, and calls that are demanded."""

import json
import random
import re

import jsonschema
import pytest
from chat_support import INVALID_ARGUMENT, QUESTION, TOOLS, ChatError, call, say
from tokenizers import Tokenizer

ARGUMENTS = {"place": 'Zü}rich "</tool_call>\\'}
TEXT = json.dumps(ARGUMENTS, ensure_ascii=False)
WEATHER = f'{{"name": "weather", "arguments": {TEXT}}}'
ALARM = '{"name": "alarm", "arguments": {"at": 7}}'
ONE = [("weather", ARGUMENTS)]
TWO = [*ONE, ("alarm", {"at": 7})]
CALLING = ["granite-3.0", "granite-3.3", "qwen2.5", "qwen3", "gpt-oss", "deepseek", "nemo"]


def encode(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def parts_of(got):
    """The message's content, reasoning and calls, which must be what its deltas join to."""
    message, deltas = got["message"], got["deltas"]
    texts = [message.get(key) or "" for key in ("content", "reasoning_content")]
    for key, text in zip(("content", "reasoning_content"), texts, strict=True):
        assert "".join(delta.get(key, "") for delta in deltas) == text
    calls = message.get("tool_calls", [])
    streamed = [each for delta in deltas for each in delta.get("tool_calls", [])]
    assert streamed == [{**each, "index": index} for index, each in enumerate(calls)]
    assert len({each["id"] for each in calls}) == len(calls)
    functions = [each["function"] for each in calls]
    return *texts, [(each["name"], json.loads(each["arguments"])) for each in functions]


@pytest.mark.parametrize(
    ("name", "variables", "reply", "expected"),
    [
        ("qwen3", {}, " a <b 🦙 \n<|im_end|>more", (" a <b 🦙 \n", "", [])),
        (
            "qwen3",
            {},
            "<think>\nHm,\n\nso.\n</think>\n\nYes <think>",
            ("Yes <think>", "Hm,\n\nso.", []),
        ),
        ("qwen3", {}, "<think>\nCut sh", ("", "Cut sh", [])),
        (
            "qwen3",
            {},
            f"<think>a</think>Wait.\n<tool_call>\n{WEATHER}\n</tool_call>\n<tool_call>{ALARM}",
            ("Wait.", "a", TWO),
        ),
        ("qwen2.5", {}, "Use <tool_call> tags", ("Use <tool_call> tags", "", [])),
        ("qwen2.5", {}, '<tool_call>\n{"name": "wea', ('<tool_call>\n{"name": "wea', "", [])),
        ("qwen2.5", {}, "<tool_call>{oops}</tool_call>", ("<tool_call>{oops}</tool_call>", "", [])),
        ("granite-3.0", {}, f"<|tool_call|>[{WEATHER}, {ALARM}]", ("", "", TWO)),
        ("granite-3.3", {}, f"<tool_call>[{WEATHER}]<|end_of_text|>", ("", "", ONE)),
        ("nemo", {}, f"[TOOL_CALLS][{WEATHER}, {ALARM}]</s>", ("", "", TWO)),
        ("deepseek", {"thinking": True}, "Hm.</think>Yes.", ("Yes.", "Hm.", [])),
        (
            "deepseek",
            {},
            f"So.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{TEXT}"
            '<｜tool▁call▁end｜><｜tool▁call▁begin｜>alarm<｜tool▁sep｜>{"at": 7}'
            "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
            ("So.", "", TWO),
        ),
        (
            "gpt-oss",
            {},
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final"
            "<|message|>Yes.<|return|>",
            ("Yes.", "Hm.", []),
        ),
        (
            "gpt-oss",
            {},
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
            f"to=functions.weather <|constrain|>json<|message|>{TEXT}<|call|>",
            ("", "Hm.", ONE),
        ),
        (
            "gpt-oss-first",
            {},
            f" to=functions.weather<|channel|>commentary json<|message|>{TEXT}<|call|>",
            ("", "", ONE),
        ),
    ],
)
def test_a_reply_comes_apart_and_goes_back_in(chat, models, name, variables, reply, expected):
    request = {"messages": [QUESTION], "tools": TOOLS, "chat_template_kwargs": variables}
    got = chat(models[name], request, reply=encode(models[name], reply))
    assert parts_of(got) == expected
    calls = got["message"].get("tool_calls", [])
    follow = [say("tool", "22", tool_call_id=each["id"]) for each in calls] or [QUESTION]
    again = chat(models[name], {**request, "messages": [QUESTION, got["message"], *follow]})
    assert (TEXT in again["text"]) == bool(calls)


def test_markers_may_be_spelled_by_several_tokens(chat, models):
    folder = models["granite-3.3"]
    reply = encode(folder, "<think>Hm.</think><response>Yes <b>.</response>")
    request = {"messages": [QUESTION], "chat_template_kwargs": {"thinking": True}}
    assert parts_of(chat(folder, request, reply=reply)) == ("Yes <b>.", "Hm.", [])


def test_granite_3_1_spells_its_opener_out(chat, plain_model):
    template = "{# <|tool_call|> <|start_of_role|>tools< #}{{ messages[-1].content }}"
    request = {"messages": [QUESTION], "tools": TOOLS}
    reply = f"<tool_call>[{WEATHER}]"
    got = chat(plain_model, request, template, encode(plain_model, reply))
    assert parts_of(got) == ("", "", ONE)
    assert chat(plain_model, [got["message"]], template)["text"] == reply
    demanded = chat(plain_model, {**request, "tool_choice": "required"}, template)
    assert demanded["text"] == got["text"] + "<tool_call>"


def test_content_streams_at_once_and_without_tools_nothing_is_a_call(chat, models):
    text = f"Hi<tool_call>{ALARM}</tool_call>"
    request = {"messages": [QUESTION], "tools": TOOLS, "tool_choice": "none"}
    got = chat(models["qwen3"], request, reply=encode(models["qwen3"], text))
    assert got["deltas"][0] == {"content": "H"}
    assert parts_of(got) == (text, "", [])
    assert "alarm" not in got["text"]


@pytest.mark.parametrize("name", CALLING)
def test_any_reply_gives_a_message_that_its_deltas_join_to(chat, models, name):
    tokenizer = Tokenizer.from_file(str(models[name] / "tokenizer.json"))
    request = {"messages": [QUESTION], "tools": TOOLS}
    ends = chat(models[name], request)["end_of_turn"]
    words = [[id] for id in tokenizer.get_added_tokens_decoder() if id not in ends][-12:]
    words += [tokenizer.encode(text).ids for text in [ALARM, "{}", *'[]{" \né', "to=f", "<think>"]]
    rng = random.Random(name)
    for _ in range(100):
        picks = [rng.choice([*words, [rng.randrange(-1, 300)]]) for _ in range(rng.randrange(12))]
        parts_of(chat(models[name], request, reply=[id for pick in picks for id in pick]))


@pytest.mark.parametrize("name", CALLING)
@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "alarm"}}]
)
def test_a_demanded_call_fits_its_schema(chat, models, name, choice):
    def written(function, arguments):
        if name in ("gpt-oss", "deepseek") and choice != "required":
            return arguments
        whole = {"name": function, "arguments": arguments}
        return [whole] if name.startswith(("granite", "nemo")) else whole

    request = {"messages": [QUESTION], "tools": TOOLS, "chat_template_kwargs": {"thinking": True}}
    reply = encode(models[name], json.dumps(written("alarm", {"at": 7})))
    got = chat(models[name], {**request, "tool_choice": choice}, reply=reply)
    assert parts_of(got) == ("", "", TWO[1:])
    free = chat(models[name], request)
    assert not free["schema"]
    assert got["text"].removeprefix(free["text"]) not in ("", got["text"])

    fits = jsonschema.Draft202012Validator(json.loads(got["schema"])).is_valid
    assert fits(written("alarm", {"at": 7}))
    assert not fits(written("alarm", {"at": 24}))
    assert fits(written("weather", ARGUMENTS)) == (choice == "required")


def asking(*messages, **more):
    return {"messages": [QUESTION, *messages], **more}


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        ('{"messages": [', "the request is not valid JSON: parse error at line 1, column 15"),
        ("[" * 9999, "nests deeper than the limit of 48"),
        (" " * (2**23 + 1), "the limit is 8388608"),
        ("7", "the request must be an object, but is 7"),
        ([], "messages must be a list of at least one message"),
        (asking("hi"), "messages[1] must be an object"),
        (asking(QUESTION, say("robot", "x")), "messages[2].role must be one of system, developer"),
        (asking({"role": "user"}), "messages[1].content must be a string or a list of text parts"),
        (
            asking(say("user", [{"type": "image_url"}])),
            'messages[1].content[0].type must be "text"',
        ),
        (asking(say("user", "x", tool_calls=[call("f", {})])), "messages[1].tool_calls must be"),
        (
            asking(say("assistant", None, tool_calls=[call("f", "{")])),
            "messages[1].tool_calls[0].function.arguments must be an object",
        ),
        (asking(tools=[{"name": "f"}]), "tools[0].function must be an object, but is missing"),
        (asking(tools=[call("<s>", {})]), "tools[0].function.name must be 1 to 128 letters"),
        (asking(tools=TOOLS * 2), "tools[2].function.name must be unique"),
        (asking(tool_choice="required"), "tool_choice must be met by one of the tools"),
        (asking(tools=TOOLS, tool_choice=call("f", {})), "tool_choice.function.name must be met"),
        (asking(tool_choice="any"), 'tool_choice must be "auto"'),
        (asking(add_generation_prompt=1), "add_generation_prompt must be true or false"),
        (asking(chat_template_kwargs=[]), "chat_template_kwargs must be an object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_request_is_refused_with_the_place(chat, plain_model, bad, fault):
    with pytest.raises(ChatError, match=re.escape(fault)) as caught:
        chat(plain_model, bad, "")
    assert caught.value.code == INVALID_ARGUMENT


def test_text_parts_and_the_developer_role(chat, plain_model):
    parts = [{"type": "text", "text": text} for text in "ab"]
    template = "{{ messages[0].role }}:{{ messages[0].content }}"
    assert chat(plain_model, [say("developer", parts)], template)["text"] == "system:a\nb"

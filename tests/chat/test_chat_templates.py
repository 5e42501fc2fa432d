"""The models' own templates, against transformers."""

import copy
import functools
import json
import random

import gguf
import pytest
from chat_support import (
    PLAIN,
    QUESTION,
    TOOLS,
    UNSUPPORTED,
    WITH_TOOLS,
    ChatError,
    call,
    say,
)
from transformers import PreTrainedTokenizerFast

WITHOUT_TOOLS = ["phi-3", "phi-3.5", "v1", "v1_spm"]
NAMES = WITHOUT_TOOLS + [
    "granite-3.0",
    "granite-3.3",
    "qwen2.5",
    "qwen3",
    "qwen3-later",
    "gpt-oss",
    "gpt-oss-first",
    "deepseek",
    "nemo",
    "v2_spm",
    "v3_spm",
]


@functools.cache
def reference(folder):
    return PreTrainedTokenizerFast.from_pretrained(folder)


def as_the_template_wants(name, messages):
    """What a user of transformers has to do by hand for calls to show up in the prompt."""
    messages = copy.deepcopy(messages)
    for message in messages:
        if name == "granite-3.0" and message["role"] == "tool":
            message["role"] = "tool_response"
        for each in message.get("tool_calls", []):
            function = each["function"]
            text = json.dumps([function], ensure_ascii=False)
            if name == "granite-3.0":
                message.update(role="assistant_tool_call", content=text)
            elif name == "granite-3.3":
                message["content"] = "<|tool_call|>" + text
            elif name == "gpt-oss-first":
                each.update(function)
            elif name.endswith("_spm"):  # given an object, Jinja escapes the call as HTML
                function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return messages


@pytest.mark.parametrize("name", NAMES)
def test_text_and_ids_are_those_of_transformers(chat, models, name):
    cases = [(messages, None) for messages in PLAIN]
    if name not in WITHOUT_TOOLS:
        cases += [(messages, TOOLS) for messages in WITH_TOOLS]
    variants = [
        {},
        {"enable_thinking": False, "reasoning_effort": "high", "builtin_tools": ["python"]},
        {"thinking": True, "documents": [{"doc_id": 7, "text": "Facts"}], "controls": {"a": 1}},
    ]
    for messages, tools in cases:
        for opens, variables in [(False, {})] + [(True, each) for each in variants]:
            request = {"tools": tools, "add_generation_prompt": opens}
            render = functools.partial(
                reference(models[name]).apply_chat_template,
                as_the_template_wants(name, messages),
                **request,
                **variables,
            )
            got = chat(
                models[name], {"messages": messages, "chat_template_kwargs": variables, **request}
            )
            assert got["text"] == render(tokenize=False)
            assert got["ids"] == render()["input_ids"]


def test_a_gguf_file_brings_its_template(chat, models, test_data):
    path = test_data / "llama.cpp/ggml-vocab-phi-3.gguf"
    template = gguf.GGUFReader(path).fields["tokenizer.chat_template"].contents()
    for messages in PLAIN:
        got = chat(path, messages)
        assert got["text"] == reference(models["phi-3"]).apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True, tokenize=False
        )
    assert got["ids"][0] == 1
    assert got["end_of_turn"] == [32000, 32007]


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("phi-3", ["<|endoftext|>", "<|end|>"]),
        ("granite-3.3", ["<|end_of_text|>"]),
        ("qwen3", ["<|im_end|>"]),
        ("gpt-oss-first", ["<|return|>", "<|call|>"]),
    ],
)
def test_the_tokens_that_end_a_turn(chat, models, name, ends):
    got = chat(models[name], [QUESTION])["end_of_turn"]
    assert reference(models[name]).convert_ids_to_tokens(got) == ends


@pytest.mark.parametrize("name", NAMES)
def test_what_a_user_typed_stays_text(chat, models, name):
    tokenizer = reference(models[name])
    added = tokenizer.get_added_vocab()
    names = sorted(set(added) - {"<|channel|>"})  # which one template refuses in an answer
    rng = random.Random(name)

    def ids_with(text):
        # An answer may spell the ordinary tokens that its model wrote, such as <think>.
        special = "".join(tokenizer.all_special_tokens) if text != "x" else text
        messages = [say("system", text), say("user", text), say("assistant", special)]
        request = {"messages": [*messages, say("user", text)]}
        if name not in WITHOUT_TOOLS:
            request["tools"] = copy.deepcopy(TOOLS)
            request["tools"][0]["function"]["description"] = text
            request["messages"] += [
                say("assistant", None, tool_calls=[call("weather", {text: text})]),
                say("tool", text, tool_call_id="abcDEF123", name="weather"),
            ]
        got = chat(models[name], request)
        squeeze = lambda text: "".join(text.split())  # noqa: E731
        assert squeeze(tokenizer.decode(got["ids"])) == squeeze(got["text"])
        return [id for id in got["ids"] if id in added.values()]

    expected = ids_with("x")
    assert ids_with("a" + "".join(names)) == expected
    for _ in range(5):
        parts = [rng.choice(names)[rng.choice([0, 0, 1]) :] + rng.choice("< \n") for _ in range(6)]
        assert ids_with("a" + "".join(parts)) == expected


@pytest.mark.parametrize("name", ["phi-3", "granite-3.3"])
def test_a_typed_token_leaves_the_rest_of_the_prompt_alone(chat, models, name):
    def ids(word):
        return chat(models[name], [say("user", f"a {word} b"), *PLAIN[2][1:]])["ids"]

    typed = reference(models[name]).eos_token
    tail = len(ids("x")) - ids("x").index(reference(models[name]).encode("a x b")[-1])
    assert ids(typed)[-tail:] == ids("x")[-tail:]


@pytest.mark.parametrize(
    "expression",
    [
        "c | trim",
        "c.split('s') | join('s')",
        "c | tojson",
        "[c] | string",
        "c[:2] ~ c[2:]",
        "c | upper | lower",
        "c | list | reverse | reverse | join",
        "c.replace('x', '')",
        "'<' + c[1:]",
        "strftime_now(c)",
        "{c: 1} | first",
        "c | indent",
    ],
)
def test_no_operation_turns_text_into_a_control_token(chat, plain_model, expression):
    template = "{% set c = messages[0].content %}{{ bos_token }}{{ " + expression + " }}"
    got = chat(plain_model, [say("user", "</s>")], template)
    assert "</s>" in got["text"]
    assert got["ids"][0] == reference(plain_model).bos_token_id
    assert reference(plain_model).eos_token_id not in got["ids"]


def test_a_normaliser_does_not_either(chat, model_folder):
    folder = model_folder(chat_template="{{ messages[0].content }}</s>")
    file = json.loads((folder / "tokenizer.json").read_text())
    file["normalizer"] = {"type": "NFKC"}
    file["added_tokens"][1]["normalized"] = True
    (folder / "tokenizer.json").write_text(json.dumps(file))
    ids = chat(folder, [say("user", "＜/s＞")])["ids"]
    assert ids.count(file["added_tokens"][1]["id"]) == 1


def test_where_templates_are_found(chat, model_folder):
    def texts(**folder):
        folder = model_folder(**folder)
        requests = [[QUESTION], {"messages": [QUESTION], "tools": TOOLS}]
        return "".join(chat(folder, request)["text"] for request in requests)

    calls = "{# <tool_call> arguments #}"
    named = [{"name": "tool_use", "template": "T" + calls}, {"name": "default", "template": "D"}]
    assert texts(chat_template=named) == "DT"
    assert texts(chat_template="old", files={"chat_template.jinja": "F" + calls}) == "FF"
    assert texts(files={"chat_template.json": json.dumps({"chat_template": "J" + calls})}) == "JJ"
    extra = {"additional_chat_templates/tool_use.jinja": "A" + calls}
    assert texts(chat_template="D", files=extra) == "DA"


def test_a_missing_or_broken_template_fails_only_in_chat(chat, model_folder):
    for config, fault in [
        ({}, "has no chat template"),
        ({"chat_template": "{% if %}"}, "line 1: expected a value"),
        ({"chat_template": 7}, "chat_template must be a list"),
    ]:
        folder = model_folder(**config)
        with pytest.raises(ChatError, match=fault):
            chat(folder, [QUESTION])
        assert chat(folder, [QUESTION], "{{ eos_token }}")["text"] == "</s>"


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("x", "has no place for them"),
        ("{{ tools }}", "an unknown format"),
        ("{# <tool_call><function=f> arguments #}", "the Qwen3-Coder format"),
        ("{# [TOOL_CALLS]f[ARGS] #}", "the Mistral v11 format"),
    ],
)
def test_an_unknown_call_format_is_refused(chat, plain_model, template, fault):
    with pytest.raises(ChatError, match=fault) as caught:
        chat(plain_model, {"messages": [QUESTION], "tools": TOOLS}, template)
    assert caught.value.code == UNSUPPORTED

"""The example server, through the official client."""

import http.client
import json
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import mxinfer
import openai
import pydantic
import pytest
from chat_models import END, WEATHER
from libmx import BUILD, ROOT

HELLO = [{"role": "user", "content": "Hello 😀, and tell me all that you know about everything."}]


@pytest.fixture(scope="module")
def address(tiny_chat_model, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    command = [sys.executable, ROOT / "examples/python/openai_server.py", tiny_chat_model]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--port", "0", "--threads", "1"],
            env={"PYTHONPATH": str(BUILD / "python")},
            stdout=output,
            stderr=output,
        )
    try:
        while not (found := re.search(r"http://(127\.0\.0\.1:\d+)", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        yield found[1]
    finally:
        server.kill()
        server.wait()
    assert not re.search("Traceback|never retrieved", log.read_text()), log.read_text()


@pytest.fixture(scope="module")
def completions(address):
    direct = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="none", http_client=direct)
    assert len(client.models.list().data) == 1
    return client.chat.completions


def await_sessions(address, count):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 10
    while json.load(direct.open(f"http://{address}/health"))["sessions"] != count:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_streamed_conversation_says_what_the_library_does(completions, address, tiny_chat_model):
    model = mxinfer.Model(tiny_chat_model)
    settings = {"max_tokens": 30, "temperature": 0.8, "seed": 0}
    messages = list(HELLO)
    for turn in range(3):
        *chunks, last = completions.create(
            model="any",
            messages=messages,
            stream=True,
            stream_options={"include_usage": True},
            **settings,
        )
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert len(chunks) > 5
        assert text == model.chat(messages, **settings)["content"]
        assert chunks[-1].choices[0].finish_reason in ("length", "stop")
        assert last.usage.prompt_tokens == len(model.tokenizer.encode_chat(messages))
        assert turn == 0 or last.usage.prompt_tokens_details.cached_tokens >= 64
        messages += [{"role": "assistant", "content": text}, {"role": "user", "content": "Go on"}]
    await_sessions(address, 0)


def test_requests_at_once_get_their_own_answers(completions):
    def ask(seed):
        result = completions.create(
            model="", messages=HELLO, max_tokens=20, temperature=1, seed=seed
        )
        return result.choices[0].message.content

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(ask, range(8)))
    assert together == [ask(seed) for seed in range(8)]
    assert len(set(together)) == 8


def test_tools_and_structured_output(completions):
    request = {"model": "", "messages": HELLO, "tools": [WEATHER], "tool_choice": "required"}
    with completions.stream(**request) as stream:
        (choice,) = stream.get_final_completion().choices
    assert choice.finish_reason == "tool_calls"
    (call,) = choice.message.tool_calls
    assert json.loads(call.function.arguments)["city"] in ("Oslo", "北京")
    result = {"role": "tool", "tool_call_id": call.id, "content": "-3"}
    whole = completions.create(**request).choices[0].message
    assert whole.tool_calls[0].function.arguments == call.function.arguments
    completions.create(model="", messages=[*HELLO, whole, result], tools=[WEATHER], max_tokens=2)

    class Verdict(pydantic.BaseModel):
        mood: Literal["good", "bad"]
        stars: int = pydantic.Field(ge=1, le=5)

    parsed = completions.parse(model="", messages=HELLO, response_format=Verdict)
    assert isinstance(parsed.choices[0].message.parsed, Verdict)


@pytest.mark.parametrize(
    ("stream", "prompt_size"), [(True, 5), (False, 5), (True, 120_000)], ids=str
)
def test_a_dropped_connection_frees_its_session(address, stream, prompt_size):
    messages = [{"role": "user", "content": "a" * prompt_size}]
    request = {"messages": messages, "stream": stream, "logit_bias": {END: -100}}
    connection = http.client.HTTPConnection(address)
    headers = {"Content-Type": "application/json"}
    connection.request("POST", "/v1/chat/completions", json.dumps(request), headers)
    await_sessions(address, 1)
    if stream and prompt_size < 10:
        with connection.getresponse() as response:
            assert response.readline().startswith(b"data: ")
    connection.close()
    await_sessions(address, 0)


@pytest.mark.parametrize(
    ("request_part", "named"),
    [
        ({"messages": [{"role": "wizard", "content": ""}]}, r"messages\[0\].role"),
        ({"temperature": -1}, "temperature"),
        ({"n": 2}, "body.n"),
        ({"logit_bias": {"301": 1}}, "301"),
        ({"logit_bias": {"9" * 20: 1}}, "logit_bias"),
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"messages": [{"role": "user", "content": "a" * 140_000}], "stream": True}, "context"),
    ],
)
def test_a_bad_request_is_a_400_that_names_its_fault(completions, address, request_part, named):
    with pytest.raises(openai.BadRequestError, match=named):
        completions.create(**{"model": "", "messages": HELLO} | request_part)
    await_sessions(address, 0)


def test_half_an_emoji_is_a_400(address):
    connection = http.client.HTTPConnection(address)
    body = json.dumps({"messages": [{"role": "user", "content": "cut \ud83d"}]})
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    assert connection.getresponse().status == 400

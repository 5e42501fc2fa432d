"""mx run --batch."""

import json
import subprocess

import pytest
from libmx import MX, mx
from random_models import byte_tokenizer
from random_t5 import random_t5

PROMPTS = ["x" * 700, "é 模型", "a\nb", "Hello there", "0"] * 3


@pytest.fixture(scope="module", params=["switch", "mixtral"])
def model(request, tmp_path_factory):
    if request.param == "mixtral":
        return request.getfixturevalue("tiny_mixtral")
    folder = tmp_path_factory.mktemp("switch")
    random_t5(expert_capacity=3, tie_word_embeddings=False).save_pretrained(folder)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def run_batch(model, data, *options):
    output = mx("run", model, "--batch", "-", "--max-tokens", 6, *options, stdin=data)
    return [json.loads(line) for line in output.split("\n")[:-1]]


def test_each_line_gives_what_it_would_alone_in_order(model):
    requests = [
        {"id": index, "prompt": prompt[:400], "max_tokens": 15 - index}
        for index, prompt in enumerate(PROMPTS)
    ]
    data = "".join(json.dumps(request) + "\n" for request in requests).encode()
    alone = [mx("run", model, r["prompt"], "--max-tokens", r["max_tokens"]) for r in requests]
    for parallel in (1, 4, 32):
        results = run_batch(model, data, "--parallel", parallel, "--batch-tokens", 100)
        assert [(result["id"], result["text"]) for result in results] == list(enumerate(alone))


@pytest.mark.parametrize(
    "data",
    [
        b'\xef\xbb\xbf{"prompt": "a"}\r\n\r\n  \n{"prompt": "b"}',
        b'"a"\n"b"\n\n',
        b'{"prompt": "a", "ids": null, "max_tokens": 6.0, "id": null, "url": [1]}\n"b"',
        b' {"prompt":"\\u0061", "max_tokens": null} \n{"prompt": "b"}\n',
    ],
)
def test_files_as_people_save_them(model, data):
    assert run_batch(model, data) == run_batch(model, b'{"prompt": "a"}\n{"prompt": "b"}\n')
    assert run_batch(model, b"") == []


def test_labels_come_back_exactly(model):
    labels = [2**63 + 1, -(10**30) - 7, 1.5, 'é\\",}', {"z": 10**30, "id": [3]}]
    lines = [json.dumps({"x": {"id": 4}, "id": label, "ids": [5.0]}) for label in labels]
    assert [result["id"] for result in run_batch(model, "\n".join(lines).encode())] == labels


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"Hello", "line 2: not JSON"),
        (b'{"prompt": "caf\xe9"}', "UTF-8"),
        (b'"a"\0"b"', "not JSON, at byte 4"),
        (b'["a"]', "object or string"),
        (b'{"promt": "a"}', '"promt"'),
        (b'{"prompt": "a", "prompt": "b"}', "twice"),
        (b'{"prompt": "a", "ids": [1]}', "either"),
        (b'{"ids": [1.5]}', "whole number"),
        (b'{"id": ' + b"[" * 100_000, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_is_named_before_the_model_loads(line, cause):
    assert cause in mx("run", "/no/model", "--batch", "-", stdin=b'"a"\n' + line, status=1)


def test_a_wide_line_is_read_in_linear_time():
    line = {str(key): [{}] for key in range(100_000)} | {"x": [{}] * 100_000, "prompt": "a"}
    assert "/no/model" in mx(
        "run", "/no/model", "--batch", "-", stdin=json.dumps(line).encode(), status=1
    )


def test_a_prompt_that_fails_keeps_its_place(model):
    data = b'"a"\n{"ids": [999]}\n"b"\n'
    command = [MX, "run", model, "--batch", "-", "--max-tokens", "6"]
    result = subprocess.run(command, input=data, capture_output=True)
    first, failed, last = map(json.loads, result.stdout.splitlines())
    assert [first, last] == run_batch(model, b'"a"\n"b"\n')
    assert "999" in failed["error"]
    assert result.returncode == 1
    assert b"1 of 3 prompts failed; -, line 2" in result.stderr

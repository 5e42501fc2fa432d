"""The JSON Schema constraint against the jsonschema package, in both directions."""

import json
import os
import random
import re
import subprocess
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from jsonschema import Draft202012Validator
from pydantic_cases import INSTANCES, SCHEMAS

BUILD = Path(os.environ.get("MX_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
MIXTRAL = "mistral-common/tokenizer.model.v1"
GRANITE = "fms-hf-tuning/granite/tokenizer.json"
MAX_TOKENS = 600
RANDOM_SCHEMAS = int(os.environ.get("MX_RANDOM_SCHEMAS", "400"))

# Gives that many answers for a schema, with None for each that hit the token limit.
Generator = Callable[[Any, int], list[str | None]]


class Driver:
    """Talks to driver.cc."""

    def __init__(self, tokenizer: Path) -> None:
        command = [BUILD / "bin/schema_driver", tokenizer]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.reply: dict[str, Any] = {}

    def ask(self, schema: Any, **request: Any) -> dict[str, Any]:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write(json.dumps({"schema": json.dumps(schema), **request}).encode())
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        self.reply = json.loads(self.process.stdout.readline())
        return self.reply

    def generate(self, schema: Any, count: int) -> list[str | None]:
        return list(self.ask(schema, draws=count, max_tokens=MAX_TOKENS)["outputs"])

    def accepted(self, schema: Any, texts: list[str]) -> dict[str, bool]:
        return dict(zip(texts, self.ask(schema, texts=texts)["accepted"], strict=True))


def running(tokenizer: Path) -> Iterator[Driver]:
    driver = Driver(tokenizer)
    with driver.process:
        yield driver
    assert driver.process.returncode == 0


@pytest.fixture(params=[MIXTRAL, GRANITE], ids=["mixtral", "granite"])
def real(request: pytest.FixtureRequest, test_data: Path) -> Iterator[Driver]:
    yield from running(test_data / request.param)


@pytest.fixture
def bytewise(tmp_path: Path) -> Iterator[Driver]:
    """With a token for each byte, draws reach every escape and partial character."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model}))
    yield from running(tmp_path / "tokenizer.json")


def validator(schema: Any) -> Draft202012Validator:
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def parse_strictly(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    value = json.loads(text, object_pairs_hook=without_repeats)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # no lone surrogate or infinity
    return value


def check_500_outputs(generate: Generator) -> int:
    """Returns how many hit the token limit."""
    assert {"date", "time", "date-time", "uuid"} <= set(
        Draft202012Validator.FORMAT_CHECKER.checkers
    )
    assert len(SCHEMAS) == 20
    cut = 0
    for schema in SCHEMAS:
        finished = [text for text in generate(schema, 25) if text is not None]
        assert finished, schema
        for text in finished:
            validator(schema).validate(parse_strictly(text))
        cut += 25 - len(finished)
    return cut


def test_random_outputs_validate_and_cost_little(real: Driver) -> None:
    cut = check_500_outputs(real.generate)
    tokens = real.reply["tokens"]
    milliseconds = 1000 * real.reply["seconds"] / tokens
    print(f"{cut} of 500 hit the token limit; {milliseconds:.4f} ms for each of {tokens} tokens")
    assert cut < 100
    assert milliseconds < 0.2


def test_random_bytes_validate(bytewise: Driver) -> None:
    assert check_500_outputs(bytewise.generate) < 100


def test_ordinary_spellings_are_accepted(real: Driver) -> None:
    for instance, schema in zip(INSTANCES, SCHEMAS, strict=True):
        value = instance.model_dump(mode="json", by_alias=True)
        texts = [
            instance.model_dump_json(by_alias=True),
            instance.model_dump_json(by_alias=True, indent=2),
            json.dumps(value),
            json.dumps(value, indent=4, sort_keys=True, ensure_ascii=False),
            json.dumps(value, indent="\t", separators=(",", " : ")),
        ]
        # The digits before an exponent must be within the bounds too, and this 2 is not.
        texts = [text.replace("2e-07", "2e-7").replace("2e-7", "0.0000002") for text in texts]
        assert real.accepted(schema, texts) == dict.fromkeys(texts, True)


NUMBERS = [-1000, -12.5, -10, -1, -0.25, 0, 0.001, 0.1, 0.5, 1, 2, 9, 9.99, 10, 11, 99, 100, 1234.5]
STRINGS = ["", "a", "ab", "abc", "b", "é", "😀😀", '"', "\n", "2024-02-29", "2023-02-29"]
NAMES = ["a", "ab", "é"]


def random_value(rng: random.Random, depth: int = 2) -> Any:
    kind = rng.randrange(5 if depth else 3)
    if kind < 3:
        return rng.choice([NUMBERS, STRINGS, [None, True, False]][kind])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 3 else dict(zip(rng.sample(NAMES, 3), items, strict=False))


def random_schema(rng: random.Random, depth: int = 3, may_recurse: bool = False) -> Any:
    def inner() -> Any:
        return random_schema(rng, depth - 1, may_recurse=True)

    def branches() -> list[Any]:
        return [random_schema(rng, depth - 1, may_recurse) for _ in range(rng.randint(1, 3))]

    if rng.random() < 0.08:
        return rng.choice([True, False, {"$ref": "#"} if may_recurse else {}])
    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    ends = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    counts = ["minLength", "maxLength", "minItems", "maxItems"]
    parts: list[Callable[[], dict[str, Any]]] = [
        lambda: {"type": rng.sample(types, rng.randint(1, 3))},
        lambda: {"type": rng.choice(types)},
        lambda: {end: rng.choice(NUMBERS) for end in rng.sample(ends, 2)},
        lambda: {count: rng.randrange(4) for count in rng.sample(counts, 2)},
        lambda: {"enum": [random_value(rng) for _ in range(6)]},
        lambda: rng.choice([{"const": random_value(rng)}, {"format": "date"}]),
        lambda: {"required": rng.sample(NAMES, rng.randint(1, 2))},
    ]
    if depth:
        parts += 2 * [
            lambda: {"items": inner()},
            lambda: {"prefixItems": [inner(), inner()]},
            lambda: {
                "properties": {name: inner() for name in rng.sample(NAMES, 2)},
                "additionalProperties": inner(),
            },
            lambda: {rng.choice(["anyOf", "allOf", "oneOf"]): branches()},
        ]
    return {key: value for part in rng.sample(parts, 2) for key, value in part().items()}


def test_random_schemas_agree_with_jsonschema(bytewise: Driver) -> None:
    rng = random.Random(1)
    compiled = 0
    for _ in range(RANDOM_SCHEMAS):
        schema = random_schema(rng)
        check = validator(schema)
        values = [random_value(rng) for _ in range(30)]
        expected = {
            json.dumps(v, ensure_ascii=rng.random() < 0.5): check.is_valid(v) for v in values
        }
        reply = bytewise.ask(schema, draws=5, max_tokens=200)
        if "error" not in reply:
            compiled += 1
            for text in filter(None, reply["outputs"]):
                check.validate(parse_strictly(text))
            assert bytewise.accepted(schema, list(expected)) == expected, schema
        elif "allows no value" in reply["error"]:
            assert not any(expected.values()), schema
        else:
            assert re.search("oneOf is not enforced|than the limit of", reply["error"]), schema
    assert compiled > RANDOM_SCHEMAS / 2


def test_number_ranges_are_exact(bytewise: Driver) -> None:
    rng = random.Random(2)
    for _ in range(200):
        scale = 10 ** rng.randrange(5)
        low, high = sorted(rng.randint(-3000, 3000) / scale for _ in range(2))
        schema = {
            "type": rng.choice(["integer", "number"]),
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
        }
        steps = [Decimal(step) for step in ("0", "1", "-1", "0.001", "-0.001", "1e-11", "-1e-11")]
        near = [Decimal(str(end)) + step for end in (low, high, int(low), 0) for step in steps]
        texts = [f"{number.normalize():f}" for number in near]
        expected = {text: validator(schema).is_valid(json.loads(text)) for text in texts}
        if "error" in bytewise.ask(schema):
            assert not any(expected.values()), schema
            continue
        assert bytewise.accepted(schema, list(expected)) == expected, schema
        for text in bytewise.generate(schema, 10):
            validator(schema).validate(parse_strictly(text or ""))

"""Chat and JSON output through the whole library, against Mistral's ids and `jsonschema`."""

import json

import mxinfer
import pytest
from chat_models import WEATHER, save_mistral_model
from mxinfer import Finish
from pydantic_cases import SCHEMAS
from test_schemas import MAX_TOKENS, check_500_outputs

VOCABULARIES = {
    "v1": ("tokenizer.model.v1", 32000),
    "v2": ("mistral_instruct_tokenizer_240216.model.v2", 32768),
    "v3": ("mistral_instruct_tokenizer_240323.model.v3", 32768),
}


@pytest.fixture(scope="module")
def mixtrals(test_data, tmp_path_factory):
    models = {}
    for version, (name, size) in VOCABULARIES.items():
        folder = tmp_path_factory.mktemp(version)
        save_mistral_model(folder, test_data / "mistral-common" / name, size)
        models[version] = mxinfer.Model(folder, threads=1)
    return models


def test_a_session_gets_the_ids_of_mistrals_samples(mixtrals, test_data):
    recorded = sorted((test_data / "mistral-common/samples").glob("*/tokens_v*.json"))
    assert len(recorded) == 13
    sessions = {version: model.session() for version, model in mixtrals.items()}
    for path in recorded:
        version = path.stem.removeprefix("tokens_")
        request = json.loads(path.with_name("sample.json").read_text())
        sessions[version].set_chat(request)
        assert sessions[version].tokens.tolist() == json.loads(path.read_text())["tokens"], path
        assert (mixtrals[version].tokenizer.encode_chat(request) == sessions[version].tokens).all()


def test_a_system_message_goes_in_front_of_the_first_user_turn(mixtrals):
    tokenizer = mixtrals["v1"].tokenizer
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi </s>"}]
    expected = tokenizer.encode("[INST] Be brief.\n\nHi </s> [/INST]", bos=True)
    assert tokenizer.encode_chat(messages).tolist() == expected.tolist()


def test_mixtral_8x22b_makes_a_demanded_call_and_takes_its_result(mixtrals):
    model = mixtrals["v3"]
    messages = [{"role": "user", "content": "Is it cold?"}]
    request = {"messages": messages, "tools": [WEATHER], "parallel_tool_calls": False}
    reply = model.chat(request | {"tool_choice": "required"}, temperature=1, seed=1)
    (call,) = reply["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] in ("Oslo", "北京")

    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "-3"}]
    tokenizer = model.tokenizer
    assert tokenizer.decode(tokenizer.encode_chat(request)).count(call["id"]) == 2
    assert model.chat(request, max_tokens=3)["role"] == "assistant"


def test_500_outputs_of_a_random_model_validate(mixtrals, record_property):
    model = mixtrals["v1"]
    pieces = [model.tokenizer.decode([token]) for token in range(32000)]
    # Left alone, a random model would hardly ever end a string.
    bias = {token: 5.0 for token, piece in enumerate(pieces) if piece.strip() in ('"', '",', '"}')}

    def generate(schema, count):
        settings = {"temperature": 1, "max_tokens": MAX_TOKENS, "seed": SCHEMAS.index(schema)}
        with model.session(json_schema=schema, bias=bias, **settings) as session:
            for _ in range(count):
                session.rewind(0)
                session.append("JSON:")
                tokens = list(session)
                cut = tokens[-1].finish == Finish.MAX_TOKENS
                yield None if cut else "".join(token.text for token in tokens)

    cut = check_500_outputs(generate)
    record_property("outputs that hit the token limit", cut)
    print(f"{cut} of 500 hit the token limit")
    assert cut < 100

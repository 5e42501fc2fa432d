"""Mistral's own format, against the ids that its library recorded."""

import json
import shutil

import gguf
import pytest
import sentencepiece
from chat_support import CALLED, QUESTION, RESULT, TOOLS, ChatError, call, say

FILES = {
    1: "tokenizer.model.v1",
    2: "mistral_instruct_tokenizer_240216.model.v2",
    3: "mistral_instruct_tokenizer_240323.model.v3",
}
HUB_TEMPLATE = "{{ raise_exception('[INST] takes no system message') }}"


@pytest.fixture(scope="module")
def files(test_data):
    return {version: test_data / "mistral-common" / name for version, name in FILES.items()}


def load(path):
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def as_folder(file, folder):
    shutil.copyfile(file, folder / "tokenizer.model")
    (folder / "chat_template.jinja").write_text(HUB_TEMPLATE)
    return folder


def as_gguf(file, folder):
    model = load(file)
    kinds = {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
    ids = range(len(model))
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([model.id_to_piece(id) for id in ids])
    writer.add_token_scores([model.get_score(id) for id in ids])
    writer.add_token_types([next((k for k, has in kinds.items() if has(id)), 1) for id in ids])
    writer.add_chat_template(HUB_TEMPLATE)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return folder / "model.gguf"


@pytest.mark.parametrize("version", FILES)
@pytest.mark.parametrize("pack", [lambda file, _: file, as_folder, as_gguf])
def test_samples_give_the_recorded_ids(chat, test_data, files, tmp_path, version, pack):
    model = pack(files[version], tmp_path)
    recorded = sorted(test_data.glob(f"mistral-common/samples/*/tokens_v{version}.json"))
    assert len(recorded) == (1 if version == 1 else 6)
    for path in recorded:
        request = path.with_name("sample.json").read_text(encoding="utf-8")
        assert chat(model, request)["ids"] == json.loads(path.read_text())["tokens"], path


def test_the_system_message_joins_a_user_turn(chat, files):
    messages = [
        say("system", "S"),
        say("user", "a </s>"),
        say("assistant", "b "),
        say("user", "[INST]"),
    ]
    v1, v3 = load(files[1]).encode, load(files[3]).encode
    first, last = v1("[INST] S\n\na </s> [/INST]"), v1("[INST] [INST] [/INST]")
    assert chat(files[1], messages)["ids"] == [1, *first, *v1("b "), 2, *last]
    first, last = v3("a </s>"), v3("S\n\n[INST]")
    assert chat(files[3], messages)["ids"] == [1, 3, *first, 4, *v3("b"), 2, 3, *last, 4]


def test_a_fine_tune_keeps_its_own_template(chat, files, tmp_path):
    (as_folder(files[1], tmp_path) / "chat_template.jinja").write_text("own{{ eos_token }}")
    assert chat(tmp_path, [QUESTION])["text"] == "own</s>"


def test_a_reply_continues_the_prompt(chat, files):
    request = {"messages": [QUESTION], "tools": TOOLS}
    calls = [{"name": "alarm", "arguments": {"at": 7}, "id": "D681PevKs"}]
    encode = load(files[3]).encode
    for reply in ([5, *encode(json.dumps(calls)), 2], [*encode("Oui, 🦙 [TOOL_CALLS] []"), 2]):
        got = chat(files[3], request, reply=reply)
        assert ("tool_calls" in got["message"]) == (reply[0] == 5)
        again = chat(files[3], {**request, "messages": [QUESTION, got["message"]]})
        assert again["ids"] == got["ids"] + reply
    assert chat(files[3], {**request, "tool_choice": "required"})["ids"] == [*got["ids"], 5]


def test_a_long_number_in_a_result_keeps_its_digits(chat, files):
    result = {**RESULT, "content": '{"account":123456789012345678901234567890}'}
    text = chat(files[3], [QUESTION, CALLED, result])["text"]
    assert '{"content": {"account": 123456789012345678901234567890}, "call_id"' in text


def test_what_the_format_cannot_hold_is_refused(chat, files):
    with pytest.raises(ChatError, match="Mistral v1 format"):
        chat(files[1], {"messages": [QUESTION], "tools": TOOLS})
    with pytest.raises(ChatError, match=r"messages\[1\].tool_calls\[0\].id must be 9 letters"):
        chat(files[3], [QUESTION, say("assistant", None, tool_calls=[call("f", {}, "call_1")])])

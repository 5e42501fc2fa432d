"""`mx chat`, and `mx run --json-schema`."""

import json
import os
import pty
import select
import signal
import subprocess

import mxinfer
import pytest
from libmx import MX, mx

LIMIT = ["--max-tokens", "12"]


def replies(model, *turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        messages.append(mxinfer.Model(model).chat(messages, max_tokens=12))
    return [message["content"] + "\n" for message in messages if message["role"] == "assistant"]


def chat(model, *arguments, typed=""):
    command = [MX, "chat", model, *LIMIT, *arguments]
    return subprocess.run(
        command, input=typed.encode(), capture_output=True, check=True
    ).stdout.decode()


def test_standard_output_gets_the_replies_alone(tiny_chat_model):
    assert chat(tiny_chat_model, "Hi") == replies(tiny_chat_model, "Hi")[0]
    expected = replies(tiny_chat_model, "Hi 😀", "one\ntwo", "/etc/hosts?", system="Be brief")
    typed = "\ufeffHi 😀\r\n\n \t\none\\\ntwo\n/etc/hosts?"
    assert chat(tiny_chat_model, "--system", "Be brief", typed=typed) == "".join(expected)


@pytest.mark.parametrize(("encoding", "cause"), [("utf-16", "UTF-16"), ("cp1252", "valid UTF-8")])
def test_other_encodings_are_named(tiny_chat_model, encoding, cause):
    assert cause in mx("chat", tiny_chat_model, *LIMIT, stdin="café\n".encode(encoding), status=1)


@pytest.mark.parametrize("command", ["run", "chat"])
def test_a_models_text_gives_a_terminal_no_commands(tiny_chat_model, tmp_path, command):
    (tmp_path / "s.json").write_text(json.dumps({"const": "<" + "\x9b\x7f" * 20 + ">"}))
    arguments = [command, tiny_chat_model, "Hi", "--json-schema", tmp_path / "s.json"]
    piped = mx(*arguments)
    assert {"\x9b", "\x7f"} & set(piped)
    screen, terminal = pty.openpty()
    subprocess.run([MX, *arguments], stdout=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.split() == piped.replace("\x9b", "").replace("\x7f", "").split()


def test_commands_change_the_conversation(tiny_chat_model):
    a, a_b = replies(tiny_chat_model, "a", "b")
    _, a_c = replies(tiny_chat_model, "a", "c")
    (b,) = replies(tiny_chat_model, "b")
    typed = "a\nb\n/retry\n/undo\nc\n/clear\nb\n/exit\nnever\n"
    assert chat(tiny_chat_model, typed=typed) == a + a_b + a_b + a_c + b


def test_ctrl_c_stops_a_reply_but_not_the_conversation(tiny_chat_model, tmp_path):
    endless = tmp_path / "endless.json"
    endless.write_text('{"type": "array", "minItems": 50000, "items": {"const": 1}}')
    terminal, its_end = pty.openpty()
    command = [MX, "chat", tiny_chat_model, "--json-schema", endless, "--threads", "1"]
    process = subprocess.Popen(command, stdin=its_end, stdout=its_end, stderr=its_end)

    def read_until(is_enough):
        seen = b""
        while not is_enough(seen):
            assert select.select([terminal], [], [], 20)[0], seen
            seen += os.read(terminal, 4096)

    try:
        read_until(lambda seen: seen.endswith(b"> "))
        for _ in range(2):
            os.write(terminal, b"Hi\n")
            read_until(lambda seen: len(seen) > 50)
            process.send_signal(signal.SIGINT)
            read_until(lambda seen: b"(stopped)" in seen and seen.endswith(b"> "))
        os.write(terminal, b"\x04")
        assert process.wait(20) == 0
    finally:
        process.kill()
        os.close(terminal)
        os.close(its_end)


def test_a_model_with_no_template_needs_one(tiny_mixtral, tmp_path):
    assert "template" in mx("chat", tiny_mixtral, status=1)
    (tmp_path / "plain.jinja").write_text("{{ messages[0].content }}!")
    expected = mx("run", tiny_mixtral, "Hi!", *LIMIT)
    assert (
        chat(tiny_mixtral, "Hi", "--template", tmp_path / "plain.jinja").strip() == expected.strip()
    )


def test_run_writes_json_that_fits_the_schema(tiny_chat_model, tmp_path):
    schema = {"type": "array", "minItems": 2, "maxItems": 2, "items": {"enum": ["é", 5]}}
    (tmp_path / "s.json").write_text(json.dumps(schema, indent=1), "utf-8-sig", newline="\r\n")
    options = ["--json-schema", tmp_path / "s.json", "--kv", "q8", "--temperature", "1"]
    for command in ("run", "chat"):
        value = json.loads(mx(command, tiny_chat_model, "Hi", *options))
        assert len(value) == 2
        assert set(value) <= {"é", 5}
    cut = [MX, "run", tiny_chat_model, "Hi", *options, "--max-tokens", "2"]
    assert b"cut the JSON short" in subprocess.run(cut, capture_output=True, check=True).stderr


@pytest.mark.parametrize(
    ("text", "named"), [("", "empty"), ("{\n]", "line 2"), ('{"items": {"not": {}}}', "not")]
)
def test_a_bad_schema_is_named(tiny_chat_model, tmp_path, text, named):
    (tmp_path / "s.json").write_text(text)
    assert named in mx("run", tiny_chat_model, "Hi", "--json-schema", tmp_path / "s.json", status=1)

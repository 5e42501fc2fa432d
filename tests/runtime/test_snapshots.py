"""Saved sessions in another process, and as another program reads and writes them."""

import importlib.util
import io
import json
import shutil
import subprocess
import sys
import zlib

import mxinfer
import numpy as np
import pytest
from chat_models import END
from google.protobuf import proto
from libmx import BUILD, ROOT

SAMPLING = {"temperature": 1, "repetition_penalty": 1.3, "presence_penalty": 0.5, "max_tokens": 60}
CONTINUE = """
import json, sys, mxinfer
session = mxinfer.Model(sys.argv[1]).session()
session.restore(sys.argv[2])
print(json.dumps([[token.id for token in session], session.reply]))
"""


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("messages")
    command = ["protoc", f"--python_out={folder}", f"-I{ROOT}/lib/proto", "session.proto"]
    subprocess.run(command, check=True)
    spec = importlib.util.spec_from_file_location("session_pb2", folder / "session_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def session(tiny_chat_model, tmp_path):
    session = mxinfer.Model(tiny_chat_model).session(bias={END: -np.inf}, **SAMPLING)
    session.set_chat([{"role": "user", "content": "Tell me a story. " * 5}])
    for _ in range(20):
        session.step()
    session.save(tmp_path / "saved")
    return session


def rewrite(path, messages, change):
    """Lets `change` edit the header, state and pages, and makes the checksums right again."""
    stream = io.BytesIO(path.read_bytes())
    frames = iter(lambda: proto.parse_length_prefixed(messages.Frame, stream), None)
    header, state, *pages = (frame.payload for frame in frames)
    header = messages.SnapshotHeader.FromString(header)
    state = messages.SessionState.FromString(state)
    change(header, state, pages)
    header.state_bytes = state.ByteSize()
    out, checksum = io.BytesIO(), 0
    for payload in (header.SerializeToString(), state.SerializeToString(), *pages):
        checksum = zlib.crc32(payload, checksum)
        proto.serialize_length_prefixed(messages.Frame(payload=payload, checksum=checksum), out)
    path.write_bytes(out.getvalue())


def test_a_new_process_goes_on_mid_answer_with_penalties(session, tiny_chat_model, tmp_path):
    command = [sys.executable, "-c", CONTINUE, tiny_chat_model, tmp_path / "saved"]
    printed = subprocess.check_output(command, env={"PYTHONPATH": str(BUILD / "python")})
    assert json.loads(printed) == [[token.id for token in session], session.reply]


def test_the_file_is_the_stream_that_its_proto_describes(session, messages, tmp_path):
    def check(header, state, pages):
        assert (header.version, list(state.tokens)) == (1, session.tokens.tolist())
        assert len(pages) == -(-state.cached // 64)

    before = (tmp_path / "saved").read_bytes()
    rewrite(tmp_path / "saved", messages, check)
    assert (tmp_path / "saved").read_bytes() == before


def test_a_newer_version_is_refused(session, messages, tmp_path):
    rewrite(tmp_path / "saved", messages, lambda header, *_: setattr(header, "version", 2))
    with pytest.raises(mxinfer.UnsupportedError, match="version 2; this mx reads up to version 1"):
        session.restore(tmp_path / "saved")


@pytest.mark.parametrize(
    "change",
    [
        lambda _, state, pages: state.tokens.append(301),
        lambda _, state, pages: setattr(state, "cached", len(state.tokens) + 1),
        lambda _, state, pages: setattr(state, "cached", -1),
        lambda _, state, pages: setattr(state, "source_length", 3),
        lambda _, state, pages: setattr(state, "freed_pages", 1),
        lambda _, state, pages: setattr(state, "logits_length", 1 << 40),
        lambda _, state, pages: state.logits.pop(),
        lambda _, state, pages: state.logits.__setitem__(0, np.nan),
        lambda _, state, pages: setattr(state.sampling, "temperature", -1),
        lambda _, state, pages: setattr(state.sampling, "draws", 1 << 62),
        lambda _, state, pages: state.sampling.bias_tokens.append(1),
        lambda _, state, pages: setattr(state.sampling, "json_schema", b'{"type": "null"}'),
        lambda _, state, pages: setattr(state.answer, "length", 1 << 20),
        lambda _, state, pages: setattr(state.answer, "finish", 99),
        lambda _, state, pages: setattr(state.answer, "held_text", b"\xff"),
        lambda _, state, pages: setattr(state.answer, "chat_request", b"{"),
        lambda _, state, pages: pages.pop(),
        lambda _, state, pages: pages.append(pages[0]),
        lambda _, state, pages: pages.__setitem__(0, pages[0] + b"x"),
    ],
)
def test_right_checksums_do_not_excuse_an_impossible_state(session, messages, tmp_path, change):
    rewrite(tmp_path / "saved", messages, change)
    before = session.tokens.tolist(), session.reply
    with pytest.raises(mxinfer.BadFileError, match="saved"):
        session.restore(tmp_path / "saved")
    assert (session.tokens.tolist(), session.reply) == before


def test_saving_does_not_need_the_models_files(tiny_mixtral, tmp_path):
    shutil.copytree(tiny_mixtral, tmp_path / "model")
    with mxinfer.Model(tmp_path / "model") as model, model.stream([1, 2, 3]) as session:
        session.step()
        (tmp_path / "model/model.safetensors").write_bytes(b"")
        session.save(tmp_path / "saved.mx")
    with mxinfer.Model(tiny_mixtral) as model:
        model.session().restore(tmp_path / "saved.mx")
    with (
        mxinfer.Model(tiny_mixtral, capacity_factor=0.5) as capped,
        pytest.raises(mxinfer.Error, match="another model"),
    ):
        capped.session().restore(tmp_path / "saved.mx")


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("deepseek-v3", [2, 11, 1, 2, 1, 10]),
        ("gpt-oss-byte-level", [5, 8, 3, 3, 3, 8]),
        ("switch-with-config", [6, 18, 3, 3, 3, 24]),
    ],
)
def test_a_version_1_file_of_another_family_goes_on(name, rest):
    """Version 0.1.0 saved these, and gave the rest. Each family adds to the model's fingerprint."""
    session = mxinfer.Model(ROOT / f"tests/fuzz/corpus/gguf/{name}.gguf", kv="f32").session()
    session.restore(ROOT / f"tests/stored/session-v1-{name}.pb")
    assert [token.id for token in session] == rest

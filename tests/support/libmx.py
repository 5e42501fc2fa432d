"""Just enough of mx.h, through ctypes, for tests that need more than the command prints."""

import ctypes as c
import json
import os
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MX_BUILD_DIR", ROOT / "build"))
MX = BUILD / "bin/mx"
LIBRARY = BUILD / "lib/libmx.so"

lib = c.CDLL(str(LIBRARY))
i64 = c.c_int64


def mx(*arguments, stdin=b"", status=0, env=None):
    """Runs the command, and checks its exit status."""
    result = subprocess.run(
        [MX, *map(str, arguments)], input=stdin, capture_output=True, env=os.environ | (env or {})
    )
    assert result.returncode == status, result.stderr.decode()
    assert bool(result.stderr) == (status != 0), result.stderr.decode()
    return (result.stderr if status else result.stdout).decode()


def mx_json(*arguments, **options):
    return json.loads(mx(*arguments, "--json", **options))


def id_list(ids):
    return ",".join(map(str, ids))


def call(name, *arguments):
    function = getattr(lib, name)
    function.restype = c.c_void_p
    error = c.c_void_p(function(*arguments))
    if error:
        lib.mx_error_message.restype = c.c_char_p
        message = lib.mx_error_message(error).decode()
        lib.mx_error_free(error)
        raise RuntimeError(message)


def new_handle(name, *arguments):
    handle = c.c_void_p()
    call(name, *arguments, c.byref(handle))
    return handle


def take_buffer(buffer):
    lib.mx_buffer_data.restype = c.c_void_p
    lib.mx_buffer_size.restype = i64
    data = c.string_at(lib.mx_buffer_data(buffer), lib.mx_buffer_size(buffer))
    lib.mx_buffer_free(buffer)
    return data


def id_array(ids):
    return (c.c_int32 * len(ids))(*ids), i64(len(ids))


class ModelOptions(c.Structure):
    """Only the first fields, as a program built against an older header would pass."""

    _fields_ = [("struct_size", i64), ("weights", c.c_int32), ("kv", c.c_int32)]


class SessionOptions(c.Structure):
    _fields_ = [
        ("struct_size", i64),
        ("sampling", c.c_void_p),
        ("user_data", c.c_void_p),
        ("trace_routing", i64),
    ]


class Token(c.Structure):
    _fields_ = [("struct_size", i64), ("id", c.c_int32), ("logprob", c.c_float)]


class Tokenizer:
    def __init__(self, path):
        self.handle = new_handle("mx_tokenizer_load", bytes(path))

    def __del__(self):
        lib.mx_tokenizer_free(getattr(self, "handle", None))

    def encode(self, text, parse_control=False, add_bos=False):
        data = text.encode()
        flags = parse_control | add_bos << 1
        buffer = new_handle("mx_tokenizer_encode", self.handle, data, i64(len(data)), flags)
        return np.frombuffer(take_buffer(buffer), np.int32).tolist()

    def decode(self, ids):
        return take_buffer(new_handle("mx_tokenizer_decode", self.handle, *id_array(ids))).decode()


class Model:
    def __init__(self, path, weights="stored", kv="f16"):
        options = ModelOptions(
            c.sizeof(ModelOptions), ["stored", "q8", "q4"].index(weights), ["f16", "f32"].index(kv)
        )
        self.handle = new_handle("mx_model_load", str(path).encode(), c.byref(options))

    def __del__(self):
        lib.mx_model_free(getattr(self, "handle", None))


class EmbeddedModel(Model):
    def __init__(self, descriptor, offset, length):
        place = descriptor, i64(offset), i64(length)
        self.handle = new_handle("mx_model_load_descriptor", *place, None)


class Session:
    def __init__(self, model, trace=False):
        options = SessionOptions(c.sizeof(SessionOptions), None, None, trace)
        self.handle = new_handle("mx_session_create", model.handle, c.byref(options))

    def __del__(self):
        lib.mx_session_free(getattr(self, "handle", None))

    def append(self, ids):
        call("mx_session_append_ids", self.handle, *id_array(ids))

    def append_text(self, text):
        call("mx_session_append_text", self.handle, text.encode(), i64(-1), 0)

    def tokens(self):
        ids, count = c.POINTER(c.c_int32)(), i64()
        call("mx_session_get_tokens", self.handle, c.byref(ids), c.byref(count))
        return ids[: count.value]

    def step(self):
        token = Token(c.sizeof(Token))
        call("mx_session_step", self.handle, c.byref(token))
        return token.id

    def logits_after(self, ids):
        self.append(ids)
        call("mx_session_evaluate", self.handle)
        logits, count = c.POINTER(c.c_float)(), i64()
        call("mx_session_get_logits", self.handle, c.byref(logits), c.byref(count))
        return np.ctypeslib.as_array(logits, (count.value,)).copy()

    def trace(self, position, count):
        experts, weights = (c.c_int32 * count)(), (c.c_float * count)()
        call("mx_session_get_trace", self.handle, i64(position), i64(count), experts, weights)
        return list(experts), list(weights)

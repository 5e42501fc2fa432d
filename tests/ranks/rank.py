"""One rank for the tests: loads a model, then obeys a line of JSON at a time."""

import ctypes as c
import json
import sys
import time
from pathlib import Path

from libmx import Model, Session, call, i64, new_handle


class RankOptions(c.Structure):
    _fields_ = [
        ("struct_size", i64),
        ("rank", c.c_int32),
        ("count", c.c_int32),
        ("rendezvous", c.c_char_p),
        ("network_interface", c.c_char_p),
        ("timeout_milliseconds", i64),
    ]


class ModelOptions(c.Structure):
    _fields_ = [("struct_size", i64), ("defaults", i64 * 10), ("ranks", c.POINTER(RankOptions))]


class RankModel(Model):
    def __init__(self, path, timeout, interface=""):
        """The rest comes from the environment."""
        ranks = RankOptions(
            c.sizeof(RankOptions), 0, 0, None, interface.encode(), int(timeout * 1000)
        )
        options = ModelOptions(c.sizeof(ModelOptions), ranks=c.pointer(ranks))
        self.handle = new_handle("mx_model_load", path.encode(), c.byref(options))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def logit_bits(model, ids):
    session = Session(model)
    session.append(ids)
    return [session.logits_after([session.step()]).tobytes().hex() for _ in range(3)]


def main():
    model = None

    def load(*arguments):
        nonlocal model
        before = resident_bytes()
        model = RankModel(*arguments)
        return resident_bytes() - before

    commands = {
        "load": load,
        "bits": lambda ids: logit_bits(model, ids),
        "cpu_seconds": time.process_time,
        "wait": lambda: call("mx_model_wait_for_ranks", model.handle),
    }
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            print(json.dumps({"result": commands[name](*arguments)}), flush=True)
        except RuntimeError as error:
            print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    main()

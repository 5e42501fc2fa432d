"""The installed library, as programs built outside the tree meet it."""

import re
import subprocess
import sys

import numpy as np
import pytest
from libmx import BUILD, LIBRARY, ROOT, id_list, mx, mx_json
from random_models import random_ids, random_model

STRICT_C = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
PLUGIN_SOURCE = ROOT / "examples/plugin/example_backend.c"


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout.decode()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def build_plugin(prefix, folder, old="", new=""):
    source = PLUGIN_SOURCE.read_text()
    assert old in source
    (folder / "plugin.c").write_text(source.replace(old, new))
    flags = ["-O2", "-shared", "-fPIC", f"-I{prefix}/include"]
    output(*STRICT_C, *flags, "plugin.c", "-lm", "-o", "plugin.so", cwd=folder)
    return folder / "plugin.so"


def test_the_exports_are_exactly_the_header():
    declared = set(re.findall(r"MX_API [^(]*?(\w+)\(", (ROOT / "include/mx/mx.h").read_text()))
    symbols = [line.split() for line in output("nm", "-D", "--defined-only", LIBRARY).splitlines()]
    exported = {name.split("@")[0] for _, kind, name in symbols if kind != "A"}
    assert exported == declared - {"__attribute__"}
    assert all(name.startswith("mx_") for name in exported)


def test_it_needs_only_the_c_and_cpp_runtimes():
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", output("readelf", "-d", LIBRARY))
    runtimes = {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s"}
    assert {name for name in needed if not name.startswith("ld-linux")} <= runtimes


def test_opening_and_closing_it_many_times_leaves_nothing_behind(tmp_path):
    random_model("mixtral").save_pretrained(tmp_path)
    host = [sys.executable, ROOT / "tests/abi/reloading_host.py", LIBRARY, tmp_path]
    warm, later = map(int, output(*host).split())
    assert later - warm < 1024


def test_the_headers_are_c99_with_no_hidden_padding(prefix):
    for header in ("mx.h", "backend.h"):
        output(*STRICT_C, "-Wpadded", "-fsyntax-only", "-xc", prefix / "include/mx" / header)


def test_the_cpp_wrapper_reaches_every_function():
    declared = re.findall(r"MX_API [^(]*?(mx_\w+)\(", (ROOT / "include/mx/mx.h").read_text())
    wrapped = set(re.findall(r"\w+", (ROOT / "bindings/cpp/include/mx/mx.hpp").read_text()))
    assert set(declared) <= wrapped


def test_the_example_plugin_runs_half_of_the_experts(prefix, tmp_path, record_property):
    assert len(PLUGIN_SOURCE.read_text().splitlines()) < 300
    plugin = build_plugin(prefix, tmp_path)
    assert "FAILED" not in mx("check-backend", plugin)
    assert "example:1" in mx("devices", "--plugin", plugin)

    random_model("mixtral", num_local_experts=8).half().save_pretrained(tmp_path)
    (tmp_path / "map.json").write_text("""{"placements": [{"devices": ["cpu:0"]},
        {"experts": [0, 1, 2, 3], "devices": ["example:0"]}]}""")
    common = [tmp_path, "--ids", id_list(random_ids(100)), "--kv", "f32"]
    placed = [
        "--plugin",
        plugin,
        "--devices",
        "cpu:0,example:0",
        "--expert-map",
        tmp_path / "map.json",
    ]
    alone, shared = (
        np.array(mx_json("score", *common, *more)["logprobs"]) for more in ([], placed)
    )
    record_property("logprob_error", np.abs(shared - alone).max())
    assert np.abs(shared - alone).max() < 1e-4
    assert all(device["rows"] > 100 for device in mx_json("experts", *common, *placed)["devices"])


def test_a_plugin_may_copy_a_matrix_struct(prefix, tmp_path):
    copying = "mx_backend_matrix copy = *matrix; return copy.read(&copy,"
    plugin = build_plugin(prefix, tmp_path, "return matrix->read(matrix,", copying)
    assert "FAILED" not in mx("check-backend", plugin)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("expf(-gate)", "expf(gate)", "failed 7 of the checks"),
        ("task->input_rows[i]", "(task->input_rows[0] + i) % 40", "of the checks"),
        ("i < length; ++i", "i < length / 4 * 4; ++i", "failed 1 of the checks"),
        (".version = MX_BACKEND_VERSION", ".version = 2", "version 2"),
        ("host_version >= MX_BACKEND_VERSION", "host_version > 9", "interface version 1"),
    ],
)
def test_a_planted_fault_fails_the_check(prefix, tmp_path, old, new, words):
    assert words in mx("check-backend", build_plugin(prefix, tmp_path, old, new), status=1)

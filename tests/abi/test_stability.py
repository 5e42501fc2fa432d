"""The ABI changes only on purpose, and what was built against its first version keeps running."""

import re
import subprocess

import baseline
import pytest
from libmx import LIBRARY, ROOT, mx
from programs import WARNINGS, run

FROZEN = ROOT / "tests/abi/v1"
ADVICE = "If the change only adds to the ABI, store it with ./dev abi-baseline"


def abidiff(stored, folder):
    (folder / "old.abi").write_text(stored)
    (folder / "new.abi").write_text(baseline.describe_types(LIBRARY))
    command = ["abidiff", "--harmless", folder / "old.abi", folder / "new.abi"]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_export_has_a_version():
    symbols = re.findall(r" T (\S+)", run("nm", "-D", "--defined-only", LIBRARY))
    assert symbols
    assert all(re.fullmatch(r"mx_\w+@@MX_\d+\.\d+", symbol) for symbol in symbols)


def test_the_abi_is_the_stored_one(tmp_path):
    result = abidiff(baseline.TYPES.read_text(), tmp_path)
    assert result.returncode == 0, f"{result.stdout}{ADVICE}"
    assert baseline.describe_constants() == baseline.CONSTANTS.read_text(), ADVICE


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        (r"(bits=)'\d+'(>\s*<var-decl name='max_tokens')", r"\1'8'\2", "max_tokens"),
        (r"(bits=)'\d+'(>\s*<var-decl name='row_count')", r"\1'8'\2", "row_count"),
        ("mx_session_rewind", "mx_session_unwind", "Removed function"),
    ],
)
def test_abidiff_sees_a_planted_change(tmp_path, pattern, replacement, words):
    result = abidiff(re.sub(pattern, replacement, baseline.TYPES.read_text()), tmp_path)
    assert result.returncode != 0
    assert words in result.stdout


def test_the_frozen_client_and_plugin_still_run(tiny_mixtral, tmp_path):
    compiler = ["cc", "-std=c99", "-O1", *WARNINGS, "-Wno-unused-parameter"]
    client, plugin = tmp_path / "client", tmp_path / "plugin.so"
    run(*compiler, FROZEN / "client.c", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-o", client)
    run(*compiler, "-shared", "-fPIC", FROZEN / "plugin.c", "-lm", "-o", plugin)

    expected = mx("run", tiny_mixtral, "Hello", "--max-tokens", 64)
    assert run(client, tiny_mixtral, "Hello") == expected
    assert run(client, tiny_mixtral, "Hello", plugin) == expected
    assert "FAILED" not in mx("check-backend", plugin)

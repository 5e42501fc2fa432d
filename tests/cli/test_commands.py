import contextlib
import functools
import json
import os
import pty
import subprocess
from xml.etree import ElementTree

import pytest
from libmx import MX, mx, mx_json

TWO_GROUPS = ["--devices", "cpu:0,cpu:1"]


@pytest.fixture
def run(tiny_mixtral):
    return lambda *options: mx("run", tiny_mixtral, "--max-tokens", 24, "--ignore-eos", *options)


def test_run_is_greedy_unless_asked_and_seeds_repeat(run):
    greedy = run("Hi")
    assert greedy == run("Hi", "--temperature", 0, "--seed", 5) == run("Hi", "--top-k", 1)
    sampled = run("Hi", "--temperature", 1, "--seed", 0)
    assert sampled == run("Hi", "--temperature", 1, "--seed", 0)
    assert sampled not in (greedy, run("Hi", "--temperature", 1, "--seed", 1))


def test_run_stops_before_a_stop_string(run):
    whole = run("Hi")
    stop = next(char for char in whole[3:] if char.isalnum())
    assert run("--stop", stop, "Hi") == whole[: whole.index(stop)]


def test_a_prompt_is_the_same_however_it_was_saved(tiny_mixtral, tmp_path):
    path = tmp_path / "инструкция 1.txt"
    path.write_text("héllo\n\n🦙", encoding="utf-8-sig", newline="\r\n")
    routed = ["experts", tiny_mixtral]
    assert mx_json(*routed, "--file", path)["layers"] == mx_json(*routed, "héllo\n\n🦙")["layers"]
    tokenize = functools.partial(mx, "tokenize", tiny_mixtral)
    assert tokenize(stdin="é\r\n".encode("utf-8-sig")) == tokenize(stdin="é\r\n".encode())
    assert "UTF-16" in tokenize(stdin="é".encode("utf-16"), status=1)


@pytest.mark.parametrize("option", ["--file", "--batch", "--json-schema"])
def test_an_endless_or_missing_file_is_refused(option):
    assert "limit of 67108864" in mx("run", "/no/model", option, "/dev/zero", status=1)
    assert "/no/[2Jfile: No such" in mx("run", "/no/model", option, "/no/\x1b[2Jfile", status=1)


def test_score_gives_the_same_digits_with_any_threads_and_map(tiny_mixtral, tmp_path):
    expert_map = {"placements": [{"experts": [0, 1], "devices": ["cpu:0", "cpu:1"]}]}
    (tmp_path / "map.json").write_text(json.dumps(expert_map))
    score = ["score", tiny_mixtral, "--ids", "1,5,9,200"]
    expected = mx_json(*score, "--threads", 1)
    assert len(expected["logprobs"]) == 3
    assert mx_json(*score, *TWO_GROUPS, "--expert-map", tmp_path / "map.json") == expected
    assert mx_json("score", tiny_mixtral, "--ids", "1, 05, 09, 0200") == expected
    assert mx_json("score", tiny_mixtral, "--ids", "1") == {"logprobs": []}


def test_bench_reports_its_figures(tiny_mixtral):
    for batch in (1, 3):
        result = mx_json("bench", tiny_mixtral, "--prompt", 9, "--generate", 4, "--batch", batch)
        for key in ("prefill_tps", "decode_tps", "load_seconds", "peak_rss_bytes"):
            assert result[key] > 0


def test_info_and_devices(tiny_mixtral):
    assert "2 of 7 experts" in mx("info", tiny_mixtral)
    f16, f32 = (mx_json("info", tiny_mixtral, "--kv", kv) for kv in ("f16", "f32"))
    assert f32["kv_bytes_per_token"] == 2 * f16["kv_bytes_per_token"]
    assert mx_json("devices")["devices"][0]["name"] == "cpu:0"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["fly"],
        ["run", "MODEL"],
        ["run", "MODEL", "a", "--weights", "q3"],
        ["run", "MODEL", "a", "--memory", "lots"],
        ["run", "MODEL", "a", "--temperature", "-1"],
        ["score", "MODEL", "--ids", "1,x"],
        ["score", "MODEL", "--ids", ""],
        ["score", "MODEL", "--ids", ","],
        ["score", "MODEL", "--ids", "1,4294967297"],
        ["score", "MODEL", "--ids", "1,,5"],
        ["run", "MODEL", "a", "--temperature", "nan"],
        ["run", "MODEL", "a", "--memory", "0.5"],
        ["run", "MODEL", "a", "--devices", "cpu:x"],
        ["info", "MODEL", "--devices", "cpu:0=lots"],
        ["score", "MODEL", "--ids", "1", "--devices", "cpu:0,cpu:0"],
        ["bench", "MODEL", "--prompt", "0"],
        ["experts", "MODEL"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(tiny_mixtral, arguments):
    assert mx(*[tiny_mixtral if word == "MODEL" else word for word in arguments], status=2)


def test_failures_exit_with_1_and_name_the_cause(tiny_mixtral):
    assert "/no/such" in mx("info", "/no/such", status=1)
    assert "301" in mx("score", tiny_mixtral, "--ids", "1,301", status=1)
    assert "memory limit is 100 KiB" in mx("run", tiny_mixtral, "a", "--memory", "100K", status=1)
    assert "limit of 512" in mx("run", tiny_mixtral, "a" * 600, status=1)
    assert "byte 1" in mx("tokenize", tiny_mixtral, stdin=b"a\xff", status=1)


def test_profile_then_heat_map_then_plan(tiny_mixtral, run, tmp_path):
    start, profile, svg, plan = (tmp_path / n for n in ("a.json", "p.pb", "h.svg", "b.json"))
    start.write_text('{"placements": [{"devices": ["cpu:0"]}]}')
    text = run("Some text", *TWO_GROUPS, "--expert-map", start, "--profile", profile)

    assert "32 tokens, each routed to 2 of 7 experts" in mx("experts", profile, "--svg", svg)
    titles = [title.text for title in ElementTree.parse(svg).findall(".//{*}title")]
    tokens = mx_json("experts", profile)["layers"][2]["expert_tokens"][6]
    assert f"layer 2, expert 6: {tokens} tokens" in titles

    assert mx_json("plan", profile, "-o", plan)["expected_speedup"] > 1.8
    assert run("Some text", *TWO_GROUPS, "--expert-map", plan) == text
    assert "expected gain" in mx("plan", profile, "-o", plan, "--devices", "cpu:0,cpu:1,cpu:2")
    assert "cpu:2" in plan.read_text()
    assert "npu:0" in mx("plan", profile, "-o", plan, "--devices", "cpu:0,npu:0", status=1)
    assert "--devices: ''" in mx("plan", profile, "-o", plan, "--devices", "cpu:0,", status=2)
    mx("plan", profile, "-o", plan, "--devices", "rank:1/cpu,rank:1/disk=1G", "--speeds", "1,1")
    assert '"rank:1/disk"' in plan.read_text()

    named = profile.read_bytes().replace(b"cpu:1", b"<a\x1b[>")
    profile.write_bytes(named)
    assert "'<a\\x1b[>' is not a device name" in mx("experts", profile, "--svg", svg, status=1)


def test_progress_bars_appear_on_a_terminal_and_change_nothing(tiny_mixtral, tmp_path):
    for name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to(tiny_mixtral / name)
    config = json.loads((tiny_mixtral / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2000}))
    arguments = ["run", tmp_path, "ab" * 600, "--max-tokens", "9"]

    screen, terminal = pty.openpty()
    with subprocess.Popen([MX, *arguments], stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):  # how a terminal reports its end
            while chunk := os.read(screen, 4096):
                drawn += chunk
        assert process.stdout.read().decode() == mx(*arguments)
    os.close(screen)
    assert b"loading [##" in drawn
    assert b"reading the prompt [##" in drawn

"""Ranks as real processes, over Gloo."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from libmx import LIBRARY, MX, ROOT, Model, id_list, mx, mx_json
from random_models import random_ids, random_model
from random_t5 import random_t5
from rank import logit_bits

TIMEOUT = 3
LAUNCHERS = {
    "torchrun": ["RANK", "WORLD_SIZE", "MASTER_PORT"],
    "mpirun": ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"],
    "slurm": ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID"],
}


class Rank:
    def __init__(self, environment, prefix):
        command = [*prefix, sys.executable, Path(__file__).with_name("rank.py")]
        environment = os.environ | environment | {"PYTHONPATH": str(ROOT / "tests/support")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment, text=True, **pipes)
        self.ask("cpu_seconds")  # it has started

    def send(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)

    def receive(self):
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]

    def ask(self, *command):
        self.send(*command)
        return self.receive()


def ask_all(ranks, *command):
    for rank in ranks:
        rank.send(*command)
    return [rank.receive() for rank in ranks]


@pytest.fixture
def start(tmp_path):
    started = []

    def start_ranks(count, launcher="torchrun", prefix=lambda rank: []):
        for rank in range(count):
            variables = zip(LAUNCHERS[launcher], map(str, [rank, count, 29500]), strict=True)
            started.append(Rank(dict(variables) | {"HOME": str(tmp_path)}, prefix(rank)))
        return started[-count:]

    yield start_ranks
    for rank in started:
        rank.process.kill()
        rank.process.communicate()


def assert_all_fail_in_time(ranks, cause):
    began = time.monotonic()
    for rank in ranks:
        rank.send("bits", random_ids(30))
    for rank in ranks:
        with pytest.raises(RuntimeError, match=cause):
            rank.receive()
    assert time.monotonic() - began < 2 * TIMEOUT


@pytest.mark.parametrize(("count", "launcher"), [(2, "torchrun"), (3, "mpirun"), (3, "slurm")])
def test_each_rank_gives_the_bits_of_one_process(start, tmp_path, tiny_mixtral, count, launcher):
    ranks = start(count, launcher)
    ask_all(ranks, "load", str(tiny_mixtral), 60)
    prompts = [random_ids(10 + 50 * rank, seed=rank) for rank in range(count)]
    for rank, prompt in zip(ranks, prompts, strict=True):
        rank.send("bits", prompt)
    alone = Model(tiny_mixtral)
    assert [rank.receive() for rank in ranks] == [logit_bits(alone, ids) for ids in prompts]
    ask_all(ranks, "wait")
    assert not list((tmp_path / ".cache/mx").iterdir())


@pytest.mark.parametrize("count", [2, 3])
def test_each_holds_only_its_share(start, tmp_path, record_property, count):
    sizes = {"hidden_size": 384, "intermediate_size": 4096, "num_local_experts": 6}
    random_model("mixtral", num_hidden_layers=2, **sizes).save_pretrained(tmp_path / "model")
    expert_bytes = 2 * 6 * 3 * 384 * 4096 * 4
    grown = ask_all(start(count), "load", str(tmp_path / "model"), 60)
    record_property("shares", [round(size / expert_bytes, 3) for size in grown])
    assert all(0 < size - expert_bytes / count < 0.1 * expert_bytes for size in grown), grown


def test_idle_ranks_use_no_cpu_and_outlast_the_deadline(start, tiny_mixtral, record_property):
    ranks = start(3)
    ask_all(ranks, "load", str(tiny_mixtral), TIMEOUT)
    expected = ranks[0].ask("bits", [1, 2, 3])
    before = ask_all(ranks, "cpu_seconds")
    ranks[2].send("wait")
    time.sleep(2.2 * TIMEOUT)
    used = [
        after - start
        for after, start in zip(ask_all(ranks[:2], "cpu_seconds"), before, strict=False)
    ]
    assert ranks[0].ask("bits", [1, 2, 3]) == expected
    ask_all(ranks[:2], "wait")
    ranks[2].receive()
    used.append(ranks[2].ask("cpu_seconds") - before[2])
    record_property("cpu_seconds", used)
    assert max(used[:2]) < 0.01
    assert used[2] < 0.05  # it has also served a prompt


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_rank_is_an_error_on_every_other(start, tiny_mixtral, how):
    ranks = start(3)
    ask_all(ranks, "load", str(tiny_mixtral), TIMEOUT)
    ranks[1].process.send_signal(how)
    assert_all_fail_in_time([ranks[0], ranks[2]], "rank")


def test_files_that_a_killed_run_left_do_no_harm(start, tmp_path, tiny_mixtral):
    lone = start(2)[1]
    lone.send("load", str(tiny_mixtral), 60)
    while not list(tmp_path.rglob("mx-rank-1")):
        time.sleep(0.01)
    lone.process.kill()
    first, second = start(2)
    first.send("load", str(tiny_mixtral), 60)
    time.sleep(0.2)
    second.ask("load", str(tiny_mixtral), 60)
    first.receive()
    assert first.ask("bits", [5]) == logit_bits(Model(tiny_mixtral), [5])


def test_ranks_listen_on_loopback(start, tiny_mixtral):
    ranks = start(2)
    ask_all(ranks, "load", str(tiny_mixtral), 60)
    own = Path(f"/proc/{ranks[0].process.pid}")
    sockets = {os.readlink(link) for link in (own / "fd").iterdir()}
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in (own / "net" / name).read_text().splitlines()[1:]
    ]
    assert {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in sockets} == {"0100007F"}


@pytest.fixture
def hosts():
    """Three network namespaces of this test's own, joined by a bridge in a fourth."""
    names = [f"mx-test-{os.getpid()}-{part}" for part in ("0", "1", "2", "hub")]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[3]]).returncode:
        pytest.skip("cannot make network namespaces")

    def ip(host, command):
        subprocess.run(["ip", "-n", names[host], *command.split()], check=True)

    try:
        ip(3, "link add name bridge0 up type bridge")
        for host in range(3):
            subprocess.run(["ip", "netns", "add", names[host]], check=True)
            ip(3, f"link add name port{host} type veth peer name eth0 netns {names[host]}")
            ip(3, f"link set port{host} master bridge0 up")
            ip(host, f"address add 192.0.2.{host + 1}/24 dev eth0")
            ip(host, "link set eth0 up")
        yield (lambda rank: ["ip", "netns", "exec", names[rank]]), ip
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.parametrize("fault", ["killed", "cut"])
def test_across_hosts(hosts, start, tiny_mixtral, fault):
    inside, ip = hosts
    ranks = start(3, prefix=inside)
    ask_all(ranks, "load", str(tiny_mixtral), TIMEOUT, "eth0")
    assert (
        ask_all(ranks, "bits", random_ids(40))
        == [logit_bits(Model(tiny_mixtral), random_ids(40))] * 3
    )
    if fault == "killed":
        ranks.pop().process.kill()
    else:
        ip(3, "link set port2 nomaster")
    assert_all_fail_in_time(ranks, "rank")


def test_the_command_starts_local_ranks(tmp_path, tiny_mixtral):
    run = ["run", tiny_mixtral, "Hello", "--max-tokens", 20]
    assert mx(*run, "--ranks", 3) == mx(*run) == mx(*run, "--ranks", 1)
    random_t5(expert_capacity=9).save_pretrained(tmp_path)
    score = ["score", tmp_path, "--source-ids", id_list(random_ids(90)), "--ids", "0,5,9"]
    assert mx_json(*score, "--ranks", 2) == mx_json(*score)
    devices = mx_json("experts", tiny_mixtral, "Hello there", "--ranks", 2)["devices"]
    assert [device["name"] for device in devices if device["rows"]] == [
        "rank:0/cpu:0",
        "rank:1/cpu:0",
    ]


def test_the_command_under_torchrun(tmp_path, tiny_mixtral):
    run = ["run", str(tiny_mixtral), "Hello", "--max-tokens", "20"]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [*launcher, "--nproc-per-node=2", "--no-python", MX, *run, "--ranks", "env"]
    environment = os.environ | {"HOME": str(tmp_path)}
    assert subprocess.check_output(command, env=environment).decode() == mx(*run)


def test_each_torchrun_job_has_its_own_folder(tmp_path, tiny_mixtral):
    def folder(**variables):
        job = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        run = ["run", tiny_mixtral, "Hello", "--ranks", "env", "--rank-timeout", 0.05]
        return mx(*run, env=job | {"HOME": str(tmp_path)} | variables, status=1).split(", in ")[1]

    assert socket.gethostname() in folder()
    assert folder(MASTER_ADDR="localhost") == folder()
    jobs = [{}, {"MASTER_ADDR": "node9"}, {"SLURM_JOB_ID": "7"}, {"TORCHELASTIC_RUN_ID": "a"}]
    assert len({folder(**job) for job in jobs}) == len(jobs)


@pytest.mark.parametrize("option", ["--batch", "--file"])
def test_only_the_first_rank_needs_the_input(tmp_path, tiny_mixtral, option):
    (tmp_path / "input").write_text('"Hello"')
    run = ["run", tiny_mixtral, "--max-tokens", "5", option]
    job = {"WORLD_SIZE": "2", "MX_RENDEZVOUS": str(tmp_path)}
    command = [MX, *run, tmp_path / "missing", "--ranks", "env"]
    with subprocess.Popen(command, env=os.environ | job | {"RANK": "1"}) as second:
        output = mx(*run, tmp_path / "input", "--ranks", "env", env=job | {"RANK": "0"})
    assert (output, second.returncode) == (mx(*run, tmp_path / "input"), 0)


def test_a_terminated_command_leaves_no_folder(tmp_path, tiny_mixtral):
    command = [MX, "run", tiny_mixtral, "Hello", "--ignore-eos", "--ranks", "3"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.terminate()
    assert not list(tmp_path.iterdir())


def test_the_errors_of_local_ranks_are_whole_lines(tmp_path, tiny_mixtral):
    nowhere = {"MX_PLUGIN_DIR": str(tmp_path)}
    errors = mx("run", tiny_mixtral, "Hello", "--ranks", 16, env=nowhere, status=1)
    assert re.fullmatch(r"(mx: several ranks need \S+, which is missing\n)+", errors)


def test_what_is_missing_is_named(tmp_path, tiny_mixtral):
    run = ["run", tiny_mixtral, "Hello"]
    nowhere = {"MX_PLUGIN_DIR": str(tmp_path)}
    assert f"{tmp_path}/libmx_gloo.so" in mx(*run, "--ranks", 2, env=nowhere, status=1)
    assert f"{tmp_path}/libmx_cuda.so" in mx(*run, "--devices", "cuda:0", env=nowhere, status=1)
    assert "WORLD_SIZE" in mx(*run, "--ranks", "env", status=1)
    alone = {"RANK": "0", "WORLD_SIZE": "2", "MX_RENDEZVOUS": str(tmp_path)}
    assert "rank 1 of 2 did not join" in mx(
        *run, "--ranks", "env", "--rank-timeout", 0.2, env=alone, status=1
    )


def test_no_driver_is_an_error_and_not_the_cpu(tiny_mixtral):
    if not (LIBRARY.parent / "mx/libmx_cuda.so").exists() or shutil.which("nvidia-smi"):
        pytest.skip("needs the CUDA plugin on a machine with no driver")
    assert "libcuda.so.1" in mx("run", tiny_mixtral, "Hello", "--devices", "cuda:0", status=1)

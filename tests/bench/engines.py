"""mx and its peers, behind one way of timing them."""

import re
import statistics
import tempfile
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from running import BUILD, MX, run, run_mx

# The peers leave their logs in build/, and their allocator asks for huge pages, as mx's does.
AS_PEER = ["env", f"--chdir={BUILD}", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]


@dataclass(frozen=True)
class Work:
    """Each sequence takes a prompt of random tokens, and then random ones one at a time."""

    prompt: int
    generate: int
    sequences: int = 1
    repeat: int = 1


@dataclass(frozen=True)
class Speed:
    prefill: float
    decode: float


class Engine(ABC):
    def __init__(self, name: str, threads: int) -> None:
        self.name = name
        self.threads = threads

    @abstractmethod
    def time(self, model: Path, work: Work) -> Speed: ...

    @abstractmethod
    def short_run(self, model: Path, prompt: int) -> list[object]:
        """A command that runs one prompt and exits."""

    def first_token_seconds(self, model: Path) -> float:
        start = time.perf_counter()
        run(*self.short_run(model, 1))
        return time.perf_counter() - start

    def peak_bytes(self, model: Path) -> int:
        with tempfile.NamedTemporaryFile("r") as report:
            run("time", "-f", "%M", "-o", report.name, *self.short_run(model, 512))
            return int(report.read()) * 1024


class Mx(Engine):
    def time(self, model: Path, work: Work) -> Speed:
        tokens = ["--prompt", work.prompt, "--generate", work.generate]
        counts = ["--batch", work.sequences, "--repeat", work.repeat, "--threads", self.threads]
        result = run_mx("bench", model, *tokens, *counts)
        return Speed(result["prefill_tps"], result["decode_tps"])

    def short_run(self, model: Path, prompt: int) -> list[object]:
        ids = ",".join(str(1 + 61 * index) for index in range(prompt))
        return [MX, "run", model, "--ids", ids, "--max-tokens", 1, "--threads", self.threads]


class LlamaCpp(Engine):
    def __init__(self, name: str, threads: int, programs: Path) -> None:
        super().__init__(name, threads)
        self.programs = programs.resolve()

    def flag_sets(self) -> list[list[object]]:
        """Each is timed, and the best counts in each phase."""
        return [["-fa", "on"], ["-fa", "off"]]

    def start_flags(self) -> list[object]:
        return ["--no-warmup"]

    def time(self, model: Path, work: Work) -> Speed:
        speeds = [self.time_with(model, work, flags) for flags in self.flag_sets()]
        return Speed(max(s.prefill for s in speeds), max(s.decode for s in speeds))

    def time_with(self, model: Path, work: Work, flags: list[object]) -> Speed:
        context = (work.prompt + work.generate + 256) * work.sequences
        prompts = ",".join([str(work.prompt)] * work.repeat)
        table = run(
            *AS_PEER,
            self.programs / "llama-batched-bench",
            *["-m", model, "-c", context, "-t", self.threads, "-tb", self.threads, *flags],
            *["-npp", prompts, "-ntg", work.generate, "-npl", work.sequences],
            with_errors=True,
        )
        rows = [line.split("|") for line in table.splitlines() if re.match(r"\| *\d", line)]
        return Speed(*(statistics.median(float(row[column]) for row in rows) for column in (6, 8)))

    def short_run(self, model: Path, prompt: int) -> list[object]:
        work = ["-p", prompt, "-n", 0, "-r", 1, "-t", self.threads, *self.start_flags()]
        return [*AS_PEER, self.programs / "llama-bench", "-m", model, *work]


class Ik(LlamaCpp):
    def flag_sets(self) -> list[list[object]]:
        return [["-rtr", "-thp"]]

    def start_flags(self) -> list[object]:
        return ["-w", 0, "-rtr", 1]

"""Talks to the programs in drivers/, which do the same work in C and through each binding.

A driver loads `MODEL WEIGHTS`, then answers each line of input with a number of seconds:
  threads N STEPS   N threads each take STEPS steps of a session of their own
  streams N STEPS   one thread starts N asynchronous streams of STEPS steps
  cold 1 STEPS      the median step whose pass an evaluation has just run, emptying the caches
  warm 1 STEPS      the median step that, after a rewind, chooses again from the same logits
  closed 1 COUNT    COUNT sessions each take a step and are closed
  dropped 1 COUNT   likewise, but they are left to the collector
  chat 1 STEPS      the reply to request.json, in the working folder
  json 1 STEPS      an answer that fits schema.json, likewise
  snapshot 1 COUNT  a session of COUNT more tokens is saved there, and restored
"""

import re
import subprocess
from pathlib import Path
from typing import Self

from programs import Command, Installation, environment, source_of

LANGUAGES = ["c", "python", "java", "csharp"]


def build_driver(installation: Installation, language: str, folder: Path) -> Command:
    return installation.build(
        source_of(Path(__file__).parent / "drivers", "drive", language), folder
    )


class Driver:
    def __init__(
        self, command: Command, model: str | Path, weights: str = "stored", cwd: Path | None = None
    ) -> None:
        pipe, arguments = subprocess.PIPE, [*command, model, weights]
        self._process = subprocess.Popen(
            arguments, stdin=pipe, stdout=pipe, text=True, cwd=cwd, env=environment()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()
        assert self._process.returncode == 0

    def ask(self, work: str, workers: int, count: int) -> float:
        assert self._process.stdin
        assert self._process.stdout
        print(work, workers, count, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

"""Times mx at q4 on random checkpoints, in turns with llama.cpp at Q4_0 if that is given."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkpoints import SHAPES, write_folder, write_gguf

BUILD = Path(__file__).resolve().parents[2] / "build"
MX = BUILD / "bin/mx"
REPEATS = 2
MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Speed:
    prefill: float
    decode: float


def run(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def prepare(name: str, folder: Path, llama_cpp: Path | None) -> None:
    """Files get their final names last, so that an interrupted run leaves nothing half made."""
    if not (folder / "hf/config.json").exists():
        print(f"writing {folder}/hf", file=sys.stderr)
        write_folder(SHAPES[name], folder / "hf")
    if llama_cpp and not (folder / "q4_0.gguf").exists():
        print(f"writing {folder}/q4_0.gguf", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            exact, rounded = Path(scratch, "bf16.gguf"), Path(scratch, "q4_0.gguf")
            write_gguf(SHAPES[name], exact)
            run(llama_cpp / "llama-quantize", exact, rounded, "Q4_0")
            rounded.rename(folder / "q4_0.gguf")
    os.sync()


def run_mx(command: str, folder: Path, *options: object) -> Any:
    return json.loads(run(MX, command, folder / "hf", "--weights", "q4", "--json", *options))


def time_llama_cpp(folder: Path, options: argparse.Namespace) -> Speed:
    """With flash attention or without, whichever is faster in each phase."""

    def best(prompt: int, generate: int, depth: int) -> float:
        command = [options.llama_cpp / "llama-bench", "-m", folder / "q4_0.gguf", "-o", "json"]
        work = ["-p", prompt, "-n", generate, "-d", depth, "-r", REPEATS, "-fa", "0,1"]
        results = json.loads(run(*command, *work, "-t", options.threads))
        return max(float(result["avg_ts"]) for result in results)

    # Decode goes last, so that the next run of mx is close to it in time.
    prefill = best(options.prompt, 0, 0)
    return Speed(prefill, best(0, options.generate, options.prompt))


def summary(values: list[float], digits: int) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    prepare(name, folder, options.llama_cpp)
    work = ["--prompt", options.prompt, "--generate", options.generate, "--repeat", REPEATS]
    runs, theirs = [], []
    for _ in range(options.rounds):
        if options.llama_cpp:
            theirs.append(time_llama_cpp(folder, options))
        runs.append(run_mx("bench", folder, "--threads", options.threads, *work))

    print(f"{name}: {options.threads} threads, {runs[0]['instruction_set']}; median (range)")
    for phase in ("prefill", "decode"):
        ours = [result[f"{phase}_tps"] for result in runs]
        line = f"  {phase:8} mx {summary(ours, 1)} tok/s"
        if theirs:
            peer = [getattr(speed, phase) for speed in theirs]
            ratios = [a / b for a, b in zip(ours, peer, strict=True)]
            line += f", llama.cpp {summary(peer, 1)}, ratio {summary(ratios, 2)}"
        print(line)

    info = run_mx("info", folder)
    needed = info["weight_bytes"] + info["kv_bytes_per_token"] * (options.prompt + options.generate)
    peak = max(result["peak_rss_bytes"] for result in runs)
    print(f"  memory   peak {peak / MEGABYTE:.0f} MB; weights and KV {needed / MEGABYTE:.0f} MB")
    print(f"  load     {summary([result['load_seconds'] for result in runs], 1)} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["small", "wide"])
    parser.add_argument(
        "--llama-cpp", type=Path, help="a folder with a native llama-bench and llama-quantize"
    )
    parser.add_argument("--keep", type=Path, help="keep the checkpoints here (wide takes 16 GB)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in options.shapes:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            compare(name, (options.keep or Path(scratch)) / name, options)


if __name__ == "__main__":
    main()

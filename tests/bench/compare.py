"""Times mx on random checkpoints, in turns with llama.cpp if that is given."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from checkpoints import SHAPES, ensure_gguf, write_folder
from running import BUILD, MEGABYTE, beside, quantize_with_llama_cpp, run, run_mx, summary


def prepare(name: str, kind: str, folder: Path, options: argparse.Namespace) -> list[object]:
    """Returns the model as mx is given it."""
    if kind != "q4":
        return [peers_file(name, kind, folder, options)]
    if not (folder / "hf/config.json").exists():
        print(f"writing {folder}/hf", file=sys.stderr)
        write_folder(SHAPES[name], folder / "hf")
    return [folder / "hf", "--weights", "q4"]


def peers_file(name: str, kind: str, folder: Path, options: argparse.Namespace) -> Path:
    exact = ensure_gguf(SHAPES[name], folder / "BF16.gguf")
    if kind == "BF16":
        return exact
    recipe = "Q4_0" if kind == "q4" else kind
    return quantize_with_llama_cpp(options.llama_cpp, exact, recipe, options.pure)


def time_llama_cpp(path: Path, options: argparse.Namespace) -> dict[str, float]:
    """With flash attention or without, whichever is faster in each phase."""

    def best(prompt: int, generate: int, depth: int) -> float:
        command = [options.llama_cpp / "llama-bench", "-m", path, "-o", "json", "-fa", "0,1"]
        work = ["-p", prompt, "-n", generate, "-d", depth, "-r", options.repeat]
        results = json.loads(run(*command, *work, "-t", options.threads))
        return max(float(result["avg_ts"]) for result in results)

    # Decode goes last, so that the next run of mx is close to it in time.
    prefill = best(options.prompt, 0, 0)
    return {"prefill": prefill, "decode": best(0, options.generate, options.prompt)}


def compare(name: str, kind: str, folder: Path, options: argparse.Namespace) -> None:
    model = prepare(name, kind, folder, options)
    peers = peers_file(name, kind, folder, options) if options.llama_cpp else None
    os.sync()
    work = ["--prompt", options.prompt, "--generate", options.generate, "--repeat", options.repeat]
    runs, theirs = [], []
    for _ in range(options.rounds):
        if peers:
            theirs.append(time_llama_cpp(peers, options))
        runs.append(run_mx("bench", *model, "--threads", options.threads, *work))

    print(f"{name} {kind}: {options.threads} threads, {runs[0]['instruction_set']}; median (range)")
    for phase in ("prefill", "decode"):
        ours = [result[f"{phase}_tps"] for result in runs]
        print(f"  {phase:8} {beside(ours, [speed[phase] for speed in theirs])}")

    info = run_mx("info", *model)
    needed = info["weight_bytes"] + info["kv_bytes_per_token"] * (options.prompt + options.generate)
    peak = max(result["peak_rss_bytes"] for result in runs)
    print(f"  memory   peak {peak / MEGABYTE:.0f} MB; weights and KV {needed / MEGABYTE:.0f} MB")
    print(f"  load     {summary([result['load_seconds'] for result in runs], 1)} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["small", "wide"])
    parser.add_argument(
        "--types",
        nargs="+",
        default=["q4"],
        help="q4 is mx's own rounding beside Q4_0; for a type of llama-quantize both read one file",
    )
    parser.add_argument("--pure", action="store_true", help="give every matrix that one type")
    parser.add_argument(
        "--llama-cpp", type=Path, help="a folder with a native llama-bench and llama-quantize"
    )
    parser.add_argument("--keep", type=Path, help="keep the checkpoints here (wide takes 28 GB)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--repeat", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.types != ["q4"] and not options.llama_cpp:
        parser.error("--types needs --llama-cpp")
    for name in options.shapes:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            for kind in options.types:
                compare(name, kind, (options.keep or Path(scratch)) / name, options)


if __name__ == "__main__":
    main()

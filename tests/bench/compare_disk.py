"""Times a Q4_0 Mixtral that is larger than its memory budget, with random weights."""

import argparse
import json
import mmap
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from checkpoints import SHAPES, ensure_gguf
from running import BUILD, MEGABYTE, beside, run, run_mx, summary


def forget_cached(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_rate(path: Path) -> float:
    """Bytes a second over the file's last 2 GiB, in direct reads with several in flight."""
    piece, readers = 4 << 20, 4
    offsets = range(0, path.stat().st_size - piece, piece)[-512:]
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(first: int) -> int:
        with mmap.mmap(-1, piece, mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            return sum(os.preadv(descriptor, [buffer], at) for at in offsets[first::readers])

    start = time.perf_counter()
    with ThreadPoolExecutor(readers) as pool:
        total = sum(pool.map(read, range(readers)))
    os.close(descriptor)
    return total / (time.perf_counter() - start)


def time_llama_cpp(path: Path, budget: int, options: argparse.Namespace) -> dict[str, float]:
    """It pages the mapped file. Repacking would need memory for all of it, so that is off."""
    limit = next(options.cgroup.glob("memory.max"), options.cgroup / "memory.limit_in_bytes")
    limit.write_text(str(budget))
    capped = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', options.cgroup]
    command = [options.llama_cpp / "llama-bench", "-m", path, "-o", "json", "--repack", 0]
    work = ["-p", options.prompt, "-n", options.generate, "-r", 1, "--no-warmup"]
    prefill, decode = json.loads(run(*capped, *command, *work, "-t", options.threads))
    return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"]}


def compare(path: Path, options: argparse.Namespace) -> None:
    budget = int(options.memory * 2**30) if options.memory else path.stat().st_size // 2
    work = ["--prompt", options.prompt, "--generate", options.generate, "--repeat", 1]
    runs, theirs, rates = [], [], []
    for _ in range(options.rounds):
        if options.llama_cpp:
            forget_cached(path)
            theirs.append(time_llama_cpp(path, budget, options))
        forget_cached(path)
        runs.append(run_mx("bench", path, "--memory", budget, "--threads", options.threads, *work))
        rates.append(disk_rate(path))

    print(f"{path.stat().st_size / MEGABYTE:.0f} MB in {budget / MEGABYTE:.0f} MB; median (range)")
    for phase in ("prefill", "decode"):
        ours = [result[f"{phase}_tps"] for result in runs]
        print(f"  {phase:8} {beside(ours, [speed[phase] for speed in theirs])}")
    read = [result["disk_bytes_per_token"] for result in runs]
    shares = [100 * read[i] * runs[i]["decode_tps"] / rate for i, rate in enumerate(rates)]
    print(f"  reads    {summary([size / MEGABYTE for size in read], 0)} MB a decoded token")
    print(f"  disk     {summary([rate / MEGABYTE for rate in rates], 0)} MB/s", end=", ")
    print(f"of which decode used {summary(shares, 0)}%")
    print(f"  memory   peak {max(result['peak_rss_bytes'] for result in runs) / MEGABYTE:.0f} MB")
    if not options.memory:
        score = ["score", path, "--ids", ",".join(map(str, range(1, 4000, 97)))]
        print(f"  same bits as in memory: {run_mx(*score) == run_mx(*score, '--memory', budget)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench disk", description=__doc__)
    parser.add_argument("--layers", type=int, default=4, help="of Mixtral 8x7B's 32; 0.8 GB each")
    parser.add_argument("--memory", type=float, help="in GiB; the default is half of the file")
    parser.add_argument("--llama-cpp", type=Path, help="a folder with a native llama-bench")
    parser.add_argument("--cgroup", type=Path, help="an empty memory cgroup, to cap llama.cpp")
    parser.add_argument("--keep", type=Path, help="keep the checkpoint here")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.llama_cpp and not options.cgroup:
        parser.error("--llama-cpp needs --cgroup")
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        path = (options.keep or Path(scratch)) / f"layers-{options.layers}.gguf"
        shape = replace(SHAPES["wide"], layers=options.layers)
        compare(ensure_gguf(shape, path, as_q4_0=True), options)


if __name__ == "__main__":
    main()

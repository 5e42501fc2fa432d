"""Times mx and its peers in turn, on the same GGUF files of random weights."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import chart
from ceilings import Ceilings, Costs
from checkpoints import SHAPES, ensure_gguf
from engines import Engine, Ik, LlamaCpp, Mx, Work
from running import BUILD, MEGABYTE, MX, quantize_with_llama_cpp, run, summary

# What to run, and the titles of the phases that count.
WORKS: dict[str, tuple[Work, dict[str, str]]] = {
    "usual": (Work(512, 64, repeat=2), {"prefill": "Prefill of 512", "decode": "Decode"}),
    "short": (Work(32, 1, repeat=7), {"prefill": "Prefill of 32"}),
    "four": (Work(16, 32, sequences=4), {"decode": "Decode of 4 sequences"}),
    "sixteen": (Work(16, 16, sequences=16), {"decode": "Decode of 16 sequences"}),
    "long": (Work(8192, 64), {"prefill": "Prefill of 8,192", "decode": "Decode after 8,192"}),
}


def prepare(name: str, kind: str, folder: Path, options: argparse.Namespace) -> Path:
    path = folder / name / f"{kind}{'-pure' if options.pure and kind != 'BF16' else ''}.gguf"
    if path.exists():
        return path
    exact = ensure_gguf(SHAPES[name], path.with_name("BF16.gguf"))
    if options.llama_cpp and kind != "BF16":
        quantize_with_llama_cpp(options.llama_cpp, exact, kind, options.pure)
    elif kind != "BF16":
        run(MX, "quantize", exact, path, "--type", kind)
    os.sync()
    return path


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


class Comparison:
    """Of one file. Each figure is a median of rounds, and each ratio is taken within a round."""

    def __init__(self, title: str, model: Path, engines: list[Engine], rounds: int) -> None:
        self.title, self.model, self.engines, self.rounds = title, model, engines, range(rounds)
        self.ratios: dict[str, float] = {}

    def report(self, case: str, rounds: list[list[float]], ceiling: str, unit: str = "") -> None:
        """Figures with a unit are costs, where less is better. mx's is first in each round."""
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        cells = [
            f"{median:,.{2 if median < 10 else int(median < 100)}f}{unit}" for median in medians
        ]
        ratios = [min(p) / ours if unit else ours / max(p) for ours, *p in rounds if p]
        print_row(self.title, case, *cells, summary(ratios, 2) if ratios else "", ceiling)
        if ratios and not unit:
            self.ratios[case] = statistics.median(ratios)

    def time(self, work: Work, phases: dict[str, str], costs: Costs | None = None) -> None:
        speeds, ceilings = [], []
        for _ in self.rounds:
            ceilings.append(Ceilings.measure(self.engines[0].threads))
            speeds.append([engine.time(self.model, work) for engine in self.engines])
        for phase, case in phases.items():
            rounds = [[getattr(speed, phase) for speed in in_round] for in_round in speeds]
            if costs is None:
                self.report(case, rounds, "")
                continue
            least = getattr(costs, f"{phase}_seconds_a_token")
            shares = [r[0] * least(work, c) for r, c in zip(rounds, ceilings, strict=True)]
            self.report(case, rounds, f"{statistics.median(shares):.0%}")

    def time_start(self) -> None:
        engines, model = self.engines, self.model
        peaks = [engine.peak_bytes(model) / MEGABYTE for engine in engines]
        times = [[engine.first_token_seconds(model) for engine in engines] for _ in self.rounds]
        self.report("Start to first token", times, "", " s")
        self.report("Peak memory", [peaks], "", " MB")


def add_peer_options(parser: argparse.ArgumentParser) -> None:
    programs = "a folder with a native llama-bench and llama-batched-bench"
    parser.add_argument("--llama-cpp", type=Path, help=f"{programs}, and llama-quantize")
    parser.add_argument("--ik", type=Path, help=f"{programs} of ik_llama.cpp")
    parser.add_argument("--keep", type=Path, help="keep the checkpoints here")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)


def engines_of(options: argparse.Namespace) -> list[Engine]:
    engines: list[Engine] = [Mx("mx", options.threads)]
    if options.ik:
        engines.append(Ik("ik", options.threads, options.ik))
    if options.llama_cpp:
        engines.append(LlamaCpp("llama.cpp", options.threads, options.llama_cpp))
    return engines


def print_header(engines: list[Engine]) -> None:
    print_row("Model", "Work", *(engine.name for engine in engines), "Ratio", "Of the ceiling")
    print_row(*["---"] * (len(engines) + 4))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["small"])
    parser.add_argument("--types", nargs="+", default=["Q4_0", "Q4_K_M"], help="of GGUF")
    parser.add_argument("--pure", action="store_true", help="give every matrix that one type")
    usual_works = [name for name in [*WORKS, "start"] if name != "long"]
    parser.add_argument("--works", nargs="+", choices=[*WORKS, "start"], default=usual_works)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    add_peer_options(parser)
    options = parser.parse_args()
    if options.pure and not options.llama_cpp:
        parser.error("--pure needs --llama-cpp")
    return options


def main() -> None:
    options = parse_options()
    engines = engines_of(options)
    print_header(engines)

    ratios = {}
    for name in options.shapes:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            for kind in options.types:
                model = prepare(name, kind, Path(options.keep or scratch).resolve(), options)
                comparison = Comparison(f"{name} {kind}", model, engines, options.rounds)
                costs = Costs(SHAPES[name], model)
                for work in options.works:
                    if work == "start":
                        comparison.time_start()
                    else:
                        comparison.time(*WORKS[work], costs)
                ratios[comparison.title] = comparison.ratios
    if options.chart:
        chart.draw(ratios, options.chart)


if __name__ == "__main__":
    main()

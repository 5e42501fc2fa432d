"""Times Python, Java and C# beside C. They take turns, and each figure is a median of rounds."""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

from driver import LANGUAGES, Driver, build_driver
from programs import ROOT, Installation

WARM_STEPS = 5000


def medians(drivers: list[Driver], rounds: int, work: str, workers: int, steps: int) -> list[float]:
    times = [[driver.ask(work, workers, steps) for driver in drivers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def print_row(title: str, cells: list[str]) -> None:
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def compare(drivers: list[Driver], options: argparse.Namespace) -> None:
    rounds, steps = options.rounds, options.steps
    medians(drivers, 4, "warm", 1, WARM_STEPS)  # for the just-in-time compilers
    for title, work, count, per in [
        ("A whole step", "threads", steps, steps),
        ("A step less its pass, caches warm", "warm", WARM_STEPS, 1),
        ("A step less its pass, caches as the pass left them", "cold", steps, 1),
    ]:
        in_c, *others = (1e6 * time / per for time in medians(drivers, rounds, work, 1, count))
        print_row(title, [f"{in_c:.1f} µs", *(f"{time - in_c:+.1f} µs" for time in others)])
    for work, workers in [("threads", 8), ("streams", 64)]:
        count = max(steps // 4, 1)
        medians(drivers, options.warm_up_rounds, work, workers, count)
        in_c, *others = (
            workers * count / t for t in medians(drivers, rounds, work, workers, count)
        )
        shares = (f"{speed / in_c:.0%}" for speed in others)
        print_row(f"{workers} {work}", [f"{in_c:.0f} tokens/s", *shares])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench bindings", description=__doc__)
    parser.add_argument("model", help="a folder, or a hub name that is in the cache")
    parser.add_argument("--weights", choices=["stored", "q4"], default="stored")
    parser.add_argument(
        "--steps", type=int, default=32, help="of a lone session; a quarter of that in a batch"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--warm-up-rounds", type=int, default=1)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        installation = Installation.of_build(ROOT / "build", folder / "prefix")
        commands = [build_driver(installation, name, folder / name) for name in LANGUAGES]
        drivers = [
            stack.enter_context(Driver(command, options.model, options.weights))
            for command in commands
        ]
        print_row("", ["C", "Python", "Java", "C#"])
        print_row("---", ["---"] * len(drivers))
        compare(drivers, options)


if __name__ == "__main__":
    main()

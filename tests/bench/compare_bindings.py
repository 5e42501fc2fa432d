"""Times Python, Java and C# beside C. They take turns, and each figure is a median of rounds."""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

from driver import LANGUAGES, Driver, build_driver
from programs import ROOT, Command, Installation, run

WARM_STEPS = 5000
ANSWER_STEPS = 16
# The words of a message, the properties of a schema, and the tokens of a snapshot.
SIZES = {"small": (10, 2, 32), "large": (2000, 500, 2048)}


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


def write_inputs(folder: Path, words: int, properties: int) -> str:
    """Gives the message that it puts in the request."""
    message = "Tell me about the sea. " * (words // 5)
    fields = {f"field_{index}": {"type": "string"} for index in range(properties)}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    (folder / "request.json").write_text(json.dumps([{"role": "user", "content": message}]))
    (folder / "schema.json").write_text(json.dumps(schema))
    return message


def compare_features(drivers: list[Driver], rounds: int, folder: Path) -> None:
    """The first round leaves each prompt in the prefix cache."""
    for size, (words, properties, tokens) in SIZES.items():
        write_inputs(folder, words, properties)
        for work, count in [("chat", ANSWER_STEPS), ("json", ANSWER_STEPS), ("snapshot", tokens)]:
            medians(drivers, 1, work, 1, count)
            times = medians(drivers, rounds, work, 1, count)
            print_row(f"{work}, {size}", [f"{1e3 * seconds:.1f} ms" for seconds in times])


def compare_command(in_c: Command, options: argparse.Namespace, folder: Path) -> None:
    """Whole processes, so loading and the prompt count."""
    print()
    print_row("", ["C", "`mx`"])
    print_row("---", ["---", "---"])
    settings = ["--weights", options.weights, "--max-tokens", ANSWER_STEPS, "--temperature", 0]
    for size, (words, properties, _) in SIZES.items():
        message = write_inputs(folder, words, properties)
        for work, arguments in [
            ("chat", ["chat", options.model, message]),
            ("json", ["run", options.model, "--ids", 5, "--json-schema", "schema.json"]),
        ]:
            rounds = []
            for _ in range(options.rounds):
                start = time.perf_counter()
                with Driver(in_c, options.model, options.weights, folder) as driver:
                    driver.ask(work, 1, ANSWER_STEPS)
                between = time.perf_counter()
                run(ROOT / "build/bin/mx", *arguments, *settings, cwd=folder)
                rounds.append((between - start, time.perf_counter() - between))
            times = map(statistics.median, zip(*rounds, strict=True))
            print_row(f"{work}, {size}", [f"{seconds:.2f} s" for seconds in times])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench bindings", description=__doc__)
    parser.add_argument("model", help="a folder's full path, or a hub name that is in the cache")
    parser.add_argument("--weights", choices=["stored", "q4"], default="stored")
    parser.add_argument(
        "--steps", type=int, default=32, help="of a lone session; a quarter of that in a batch"
    )
    parser.add_argument(
        "--features", action="store_true", help="time chat, JSON output and snapshots instead"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--warm-up-rounds", type=int, default=1)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        installation = Installation.of_build(ROOT / "build", folder / "prefix")
        commands = [build_driver(installation, name, folder / name) for name in LANGUAGES]
        drivers = [
            stack.enter_context(Driver(command, options.model, options.weights, folder))
            for command in commands
        ]
        print_row("", ["C", "Python", "Java", "C#"])
        print_row("---", ["---"] * len(drivers))
        if not options.features:
            compare(drivers, options)
            return
        compare_features(drivers, options.rounds, folder)
        compare_command(commands[0], options, folder)


if __name__ == "__main__":
    main()

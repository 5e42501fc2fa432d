"""Draws each case's ratio to the fastest peer."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """`ratios` is by model, then by case."""
    cases = list(dict.fromkeys(case for of_model in ratios.values() for case in of_model))
    figure = Figure(figsize=(8, 1 + 0.12 * len(cases) * (len(ratios) + 1)), layout="constrained")
    axes = figure.subplots()
    height = 1 / (len(ratios) + 1)
    for index, (model, of_model) in enumerate(ratios.items()):
        places = [cases.index(case) + (index + 1) * height - 0.5 for case in of_model]
        axes.barh(places, list(of_model.values()), height, label=model)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(cases)), cases)
    axes.invert_yaxis()
    axes.set_xlabel("mx's speed over the fastest peer's")
    figure.legend(loc="outside right upper")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mx"}):
        figure.savefig(path, metadata={"Date": None})

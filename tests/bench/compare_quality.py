"""How far quantised files of a trained model are from its BF16 weights, in mx and in llama.cpp."""

import argparse
import pydoc_data.topics
import re
import tempfile
from pathlib import Path

import huggingface_hub
import mxinfer
import numpy as np
from running import BUILD, MX, quantize_with_llama_cpp, run

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
RECIPES = ["Q2_K", "Q3_K_M", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "IQ4_XS"]
OWN_RECIPES = ["Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"]
CONTEXT = 256


def run_perplexity(path: Path, base: Path, options: argparse.Namespace, *more: object) -> str:
    command = [options.llama_cpp / "llama-perplexity", "-m", path, "-c", CONTEXT]
    return run(*command, "--kl-divergence-base", base, *more)


def divergence_in_llama_cpp(path: Path, base: Path, options: argparse.Namespace) -> str:
    output = run_perplexity(path, base, options, "--kl-divergence")
    mean, error = re.findall(r"Mean +KLD: +(\S+) \S+ +(\S+)", output)[0]
    return f"{float(mean):.4f} ± {float(error):.4f}"


def divergence_in_mx(path: Path, base: Path) -> str:
    """As llama-perplexity counts it, and from the log-probabilities that it stored."""
    context, vocabulary, chunks = map(int, np.fromfile(base, np.int32, 3, offset=8))
    tokens = np.fromfile(base, np.int32, chunks * context, offset=20).reshape(chunks, context)
    row = [("scale", "f4"), ("lowest", "f4"), ("steps", "u2", (vocabulary + 1) // 2 * 2)]
    rows = iter(np.fromfile(base, np.dtype(row), offset=20 + tokens.nbytes))
    divergences = []
    with mxinfer.Model(path) as model:
        for ids in tokens:
            with model.session() as session:
                session.append(ids[: context // 2])
                for position in range(context // 2, context - 1):
                    session.append(ids[position : position + 1])
                    session.evaluate()
                    ours = session.logits.astype(np.float64)
                    ours -= ours.max() + np.log(np.exp(ours - ours.max()).sum())
                    stored = next(rows)
                    exact = stored["scale"] * stored["steps"][:vocabulary] + stored["lowest"]
                    divergences.append((np.exp(exact) * (exact - ours))[exact > -16].sum())
    return f"{np.mean(divergences):.4f} ± {np.std(divergences) / len(divergences) ** 0.5:.4f}"


def compare(folder: Path, options: argparse.Namespace) -> None:
    huggingface_hub.snapshot_download(MODEL)
    exact, text, base = folder / "BF16.gguf", folder / "text.txt", folder / "base.logits"
    if not base.exists():
        run(MX, "quantize", MODEL, exact, "--type", "BF16")
        text.write_text(pydoc_data.topics.topics["specialnames"])
        run_perplexity(exact, base, options, "-f", text, "--chunks", options.chunks)
        print(f"BF16     mx {divergence_in_mx(exact, base)}")
    for recipe in options.types:
        files = {"llama-quantize": quantize_with_llama_cpp(options.llama_cpp, exact, recipe)}
        if recipe in OWN_RECIPES:
            files["mx quantize"] = folder / "own.gguf"
            run(MX, "quantize", MODEL, files["mx quantize"], "--type", recipe)
        for writer, path in files.items():
            print(f"{recipe:8} mx {divergence_in_mx(path, base)}", end=", ")
            print(f"llama.cpp {divergence_in_llama_cpp(path, base, options)}", end="; ")
            print(f"{path.stat().st_size / 1e6:.0f} MB by {writer}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    parser.add_argument(
        "--llama-cpp", type=Path, required=True, help="has llama-quantize and llama-perplexity"
    )
    parser.add_argument("--types", nargs="+", default=RECIPES)
    parser.add_argument("--chunks", type=int, default=6, help=f"of {CONTEXT} tokens")
    parser.add_argument("--keep", type=Path, help="keep the files here (10 GB)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(folder, options)


if __name__ == "__main__":
    main()

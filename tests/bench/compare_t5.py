"""Times mx in turns with transformers on Switch's shape, and with CTranslate2 on dense T5."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import huggingface_hub
import torch
import transformers
from running import BUILD, MX, run, summary

VOCABULARY = 32000
DENSE_MODELS = ["google-t5/t5-small", "google/flan-t5-base"]


@dataclass(frozen=True)
class Work:
    source: int
    answer: int
    batch: int

    def rates(self, first_token: float, rest: float) -> dict[str, float]:
        """The time to the first token counts as encoding."""
        return {
            "encode": self.batch * self.source / first_token,
            "decode": self.batch * self.answer / rest,
            "whole": self.batch * (self.source + self.answer) / (first_token + rest),
        }


# Gives the seconds to the first token, and those for the rest.
Engine = Callable[[Work], tuple[float, float]]


def time_mx(model: object, weights: str, threads: int, work: Work) -> tuple[float, float]:
    sizes = ["--prompt", work.source, "--generate", work.answer, "--batch", work.batch]
    options = ["--weights", weights, "--threads", threads, "--repeat", 3, "--json"]
    result = json.loads(run(MX, "bench", model, *sizes, *options))
    return (
        work.batch * work.source / result["prefill_tps"],
        work.batch * work.answer / result["decode_tps"],
    )


def time_transformers(model: Any, work: Work) -> tuple[float, float]:
    """A bare loop on random tokens, as mx is timed. `generate` is slower."""
    source = torch.randint(VOCABULARY, (work.batch, work.source))
    tokens = torch.randint(VOCABULARY, (work.answer + 1, work.batch, 1))
    with torch.inference_mode():
        times = [time.perf_counter()]
        encoded = model.encoder(source)
        cache = None
        for token in tokens:
            output = model(encoder_outputs=encoded, decoder_input_ids=token, past_key_values=cache)
            output.logits.argmax(-1)
            cache = output.past_key_values
            times.append(time.perf_counter())
    return times[1] - times[0], times[-1] - times[1]


def time_ctranslate2(translator: Any, pieces: list[str], work: Work) -> tuple[float, float]:
    ids = torch.randint(VOCABULARY, (work.batch, work.source)).tolist()
    sources = [[pieces[index] for index in row] for row in ids]

    def seconds(length: int) -> float:
        start = time.perf_counter()
        translator.translate_batch(
            sources, beam_size=1, min_decoding_length=length, max_decoding_length=length
        )
        return time.perf_counter() - start

    first_token = seconds(1)
    return first_token, seconds(work.answer + 1) - first_token


def compare(
    title: str, ours: dict[str, Engine], peers: dict[str, Engine], options: argparse.Namespace
) -> None:
    for batch in options.batches:
        work = Work(options.source, options.answer, batch)
        for peer in peers.values():
            peer(work)  # to warm it up
        rounds = [
            {name: work.rates(*engine(work)) for name, engine in (ours | peers).items()}
            for _ in range(options.rounds)
        ]
        print(f"{title}, batch {batch}: tokens per second, median (range)")
        for name in ours | peers:
            for phase in ("encode", "decode", "whole"):
                line = f"  {name:18} {phase:7} {summary([r[name][phase] for r in rounds], 0)}"
                for peer_name in peers if name in ours else []:
                    ratios = [r[name][phase] / r[peer_name][phase] for r in rounds]
                    line += f"; {summary(ratios, 2)} x {peer_name}"
                print(line, flush=True)


def compare_switch(scratch: Path, options: argparse.Namespace) -> None:
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        "switch_transformers",
        d_ff=3072,
        num_sparse_encoder_layers=6,
        num_sparse_decoder_layers=6,
        decoder_start_token_id=0,
    )
    transformers.AutoModelForSeq2SeqLM.from_config(config).bfloat16().save_pretrained(scratch)
    os.sync()
    load = transformers.AutoModelForSeq2SeqLM.from_pretrained
    compare(
        "switch-base-8's shape",
        {f"mx {w}": partial(time_mx, scratch, w, options.threads) for w in ("stored", "q8")},
        {
            f"transformers {name}": partial(time_transformers, load(scratch, dtype=dtype))
            for name, dtype in [("F32", torch.float32), ("BF16", torch.bfloat16)]
        },
        options,
    )


def compare_dense(name: str, scratch: Path, options: argparse.Namespace) -> None:
    files = ["*.json", "*.model", "model.safetensors"]
    folder = huggingface_hub.snapshot_download(name, allow_patterns=files)
    converter = ctranslate2.converters.TransformersConverter(folder)
    converter.convert(str(scratch), quantization="int8", force=True)
    translator = ctranslate2.Translator(
        str(scratch), compute_type="int8", intra_threads=options.threads
    )
    pieces = json.loads((scratch / "shared_vocabulary.json").read_text())
    compare(
        name,
        {"mx q8": partial(time_mx, folder, "q8", options.threads)},
        {"CTranslate2 int8": partial(time_ctranslate2, translator, pieces)},
        options,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench t5", description=__doc__)
    parser.add_argument("--models", nargs="+", default=["switch", *DENSE_MODELS])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--source", type=int, default=64)
    parser.add_argument("--answer", type=int, default=32)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for name in options.models:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            if name == "switch":
                compare_switch(Path(scratch), options)
            else:
                compare_dense(name, Path(scratch), options)


if __name__ == "__main__":
    main()

"""Every character is classed and normalised as the latest `tokenizers` does it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from libmx import ROOT, Tokenizer
from test_tokenizers import LLAMA3_PATTERN, then_bytes
from tokenizers import AddedToken, Regex, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Builder

# The planes that have characters, without the surrogates and the private use area.
CODES = [*range(0xD800), *range(0xF900, 0x40000), *range(0xE0000, 0xE0200)]
BY_CASE = r"\p{Lu}*[\p{Ll}\p{M}]+|\p{Lu}+|[\p{Lt}\p{Lm}\p{Lo}]+|\p{N}+|\p{P}+|\p{S}+"
BYTES_ALONE = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
PIPELINES = {
    "gpt-2": (None, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "llama 3": (None, then_bytes(pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated"))),
    "by case": (None, then_bytes(pre_tokenizers.Split(Regex(BY_CASE), "isolated"))),
    "digits": (None, then_bytes(pre_tokenizers.Digits(individual_digits=False))),
    "nfc": (normalizers.NFC(), BYTES_ALONE),
    "nfkc": (normalizers.NFKC(), BYTES_ALONE),
    "nfd": (normalizers.NFD(), BYTES_ALONE),
}
NEIGHBOURS = "aA1!"


def latest_ids(path, texts):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("latest_tokenizers.py"), path],
        input=json.dumps(texts).encode(),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT / "build/latest-tokenizers")},
        check=True,
    )
    return json.loads(result.stdout)


def revealing_tokenizer():
    """Each neighbour merges with any byte after it, so the ids show whether a split lay between."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(left, right) for left in NEIGHBOURS for right in alphabet]
    tokens = [*alphabet, *map("".join, merges)]
    return Builder(models.BPE({token: id for id, token in enumerate(tokens)}, merges))


def assert_alike(tokenizer, folder, surround):
    path = folder / "tokenizer.json"
    tokenizer.save(str(path))
    ours = Tokenizer(path)

    def differing(groups):
        texts = ["\n".join(surround(chr(code)) for code in group) for group in groups]
        pairs = zip(groups, texts, latest_ids(path, texts), strict=True)
        return [code for group, text, ids in pairs if ours.encode(text) != ids for code in group]

    suspects = differing([CODES[at : at + 256] for at in range(0, len(CODES), 256)])
    assert not suspects, [f"{code:X}" for code in differing([[code] for code in suspects])]


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_every_character(pipeline, tmp_path):
    tokenizer = revealing_tokenizer()
    tokenizer.normalizer, tokenizer.pre_tokenizer = PIPELINES[pipeline]
    assert_alike(tokenizer, tmp_path, lambda c: " ".join(n + c for n in NEIGHBOURS) + "\u0323")


def test_every_character_beside_a_whole_word(tmp_path):
    tokenizer = revealing_tokenizer()
    tokenizer.pre_tokenizer = BYTES_ALONE
    tokenizer.add_tokens([AddedToken("cat", single_word=True)])
    assert_alike(tokenizer, tmp_path, lambda c: f"{c}cat cat{c}")

"""Token ids against SentencePiece and tokenizers."""

import json
import random
import shutil

import pytest
import sentencepiece
import tokenizers
from libmx import ROOT, Tokenizer, mx, mx_json
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers

SENTENCEPIECE_FILES = [
    "mistral-common/tokenizer.model.v1",
    "mistral-common/mistral_instruct_tokenizer_240216.model.v2",
    "mistral-common/mistral_instruct_tokenizer_240323.model.v3",
    "sd-scripts/t5/spiece.model",
]
GRANITE = "fms-hf-tuning/granite/tokenizer.json"
PHI3 = "onnxruntime-extensions/phi-3-mini/tokenizer.json"
FRAGMENTS = [
    *["Hello", "world", "the", "don't", "I'LL", "x", "3", "2024", "1234567", "½", "٣", "...", "?!"],
    *[" ", " ", " ", "  ", "        ", "\n", "\n\n", "\r\n", "\t", "\0", "\x1c", "\x85", "\xa0"],
    *["\u180e", "\u2028", "\u3000", "\ufeff", "▁", "é", "e\u0301", "ﬁ", "Привет", "漢字", "한글"],
    *["🦙", "👨‍👩‍👧", "<s>", "</s>", "<unk>", "<0x41>", "[INST]", "[REFERENCE_DOC_3]", "_"],
    *["<|end_of_text|>", "<|assistant|>", "<fim_prefix>", "<tag>", "cat"],
]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts():
    generator = random.Random(1)
    yield from ["", *FRAGMENTS]
    yield from [(ROOT / name).read_text() for name in ("LICENSE", "include/mx/mx.h")]
    for _ in range(1500):
        yield "".join(generator.choices(FRAGMENTS, k=generator.randint(2, 12)))


def assert_same_ids(path):
    ours, theirs = Tokenizer(path), tokenizers.Tokenizer.from_file(str(path))
    for parse_control in (False, True):
        theirs.encode_special_tokens = not parse_control
        for text in texts():
            expected = theirs.encode(text, add_special_tokens=False).ids
            assert ours.encode(text, parse_control) == expected, repr(text)
    return ours, theirs


@pytest.mark.parametrize("name", SENTENCEPIECE_FILES)
def test_sentencepiece(test_data, name):
    ours = Tokenizer(test_data / name)
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(test_data / name))
    for text in texts():
        ids = theirs.encode(text)
        assert ours.encode(text) == ids, repr(text)
        assert ours.decode(ids) == theirs.decode(ids), repr(text)


@pytest.mark.parametrize("name", [GRANITE, PHI3])
def test_tokenizer_json(test_data, name):
    ours, theirs = assert_same_ids(test_data / name)
    for text in texts():
        ids = theirs.encode(text, add_special_tokens=False).ids
        assert ours.decode(ids) == theirs.decode(ids), repr(text)


def then_bytes(step, use_regex=False):
    bytes_step = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    return pre_tokenizers.Sequence([step, bytes_step])


PIPELINES = {
    "metaspace first": (PHI3, None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "metaspace always": (PHI3, None, pre_tokenizers.Metaspace(prepend_scheme="always")),
    "metaspace never": (PHI3, None, pre_tokenizers.Metaspace(prepend_scheme="never", split=False)),
    "prefix space": (GRANITE, normalizers.NFKC(), pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "digits": (GRANITE, None, then_bytes(pre_tokenizers.Digits(True), use_regex=True)),
    "llama 3": (
        GRANITE,
        normalizers.NFC(),
        then_bytes(pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated")),
    ),
    "inverted": (GRANITE, None, then_bytes(pre_tokenizers.Split(Regex(r"\S+"), "removed", True))),
    "joined": (GRANITE, None, then_bytes(pre_tokenizers.Split(".", "merged_with_previous"))),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_other_pipelines(test_data, tmp_path, pipeline):
    name, normalizer, pre_tokenizer = PIPELINES[pipeline]
    tokenizer = tokenizers.Tokenizer.from_file(str(test_data / name))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.model.ignore_merges = pipeline == "llama 3"
    tokenizer.add_tokens([AddedToken("<tag>", lstrip=True), AddedToken("cat", single_word=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tmp_path / "tokenizer.json")


def test_normalised_added_tokens_of_an_old_style_file(test_data, tmp_path):
    tokenizer = tokenizers.Tokenizer.from_file(str(test_data / PHI3))
    tokenizer.add_tokens([AddedToken("<tag>", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tmp_path / "tokenizer.json")


@pytest.mark.parametrize("name", SENTENCEPIECE_FILES[:3])
def test_sentencepiece_on_a_text_long_enough_to_be_cut_into_parts(test_data, name):
    text = "".join(random.Random(2).choices(FRAGMENTS, k=100_000))
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(test_data / name))
    assert Tokenizer(test_data / name).encode(text) == theirs.encode(text)


def test_which_file_of_a_folder_wins(test_data, tmp_path):
    shutil.copyfile(test_data / SENTENCEPIECE_FILES[0], tmp_path / "tokenizer.model")
    shutil.copyfile(test_data / GRANITE, tmp_path / "tokenizer.json")
    for family, winner in [("mixtral", "tokenizer.model"), ("llama", "tokenizer.json")]:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
        expected = Tokenizer(tmp_path / winner).encode("a    b")
        assert mx_json("tokenize", tmp_path, stdin=b"a    b") == {"ids": expected}


def test_a_fine_tunes_tokens_on_top_of_sentencepiece(test_data, tmp_path):
    shutil.copyfile(test_data / SENTENCEPIECE_FILES[0], tmp_path / "tokenizer.model")
    added = {"added_tokens_decoder": {"32000": {"content": "<|im_end|>", "special": True}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(added))
    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.encode("Hello<|im_end|>", parse_control=True, add_bos=True) == [
        1,
        22557,
        32000,
    ]
    assert max(tokenizer.encode("<|im_end|>")) < 32000


def test_a_fine_tune_that_renames_a_spare_token(test_data, tmp_path):
    shutil.copyfile(test_data / SENTENCEPIECE_FILES[2], tmp_path / "tokenizer.model")
    added = {"10": {"content": "<|im_start|>", "special": True}, "32768": {"content": "<tool>"}}
    config = {"added_tokens_decoder": added, "legacy": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.encode("<|im_start|>", parse_control=True) == [10]
    assert tokenizer.decode(tokenizer.encode("foo<tool>bar")) == "foo<tool>bar"


def test_a_cut_sentencepiece_file_is_refused(test_data, tmp_path):
    whole = (test_data / SENTENCEPIECE_FILES[0]).read_bytes()
    for size in [0, *range(200_000, 200_020), len(whole) - 1]:
        (tmp_path / "tokenizer.model").write_bytes(whole[:size])
        assert "tokenizer.model is cut short" in mx("tokenize", tmp_path, status=1)


def test_long_runs_are_encoded_whole(test_data):
    for name in (SENTENCEPIECE_FILES[0], GRANITE, PHI3):
        tokenizer = Tokenizer(test_data / name)
        for unit in ("a", " ", "7", "\n "):
            text = unit * 200_000 + "x"
            assert tokenizer.decode(tokenizer.encode(text)) == text

"""Token ids against SentencePiece and tokenizers."""

import json
import random
import shutil

import pytest
import sentencepiece
import tokenizers
from libmx import ROOT, Model, Session, Tokenizer, mx, mx_json
from random_t5 import random_t5
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers

SENTENCEPIECE_FILES = [
    "mistral-common/tokenizer.model.v1",
    "mistral-common/mistral_instruct_tokenizer_240216.model.v2",
    "mistral-common/mistral_instruct_tokenizer_240323.model.v3",
    "sd-scripts/t5/spiece.model",
]
GRANITE = "fms-hf-tuning/granite/tokenizer.json"
PHI3 = "onnxruntime-extensions/phi-3-mini/tokenizer.json"
T5 = "onnxruntime-extensions/t5-small/tokenizer.json"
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


def test_unigram_ties_far_into_a_text(test_data):
    """The score of a path grows with the text, until rounding makes ties of near misses."""
    path = test_data / SENTENCEPIECE_FILES[3]
    text = (ROOT / "LICENSE").read_text() * 20 + "".join(random.Random(4).choices(".-_ ", k=50_000))
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    assert Tokenizer(path).encode(text) == theirs.encode(text)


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


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [
        ([], None),
        ([normalizers.Replace(Regex(" {2,}"), " ")], pre_tokenizers.Metaspace()),
        (
            [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")],
            pre_tokenizers.Metaspace(prepend_scheme="first"),
        ),
    ],
    ids=["t5", "flan-t5", "later conversions"],
)
def test_unigram_tokenizer_json(test_data, tmp_path, normalizer, pre_tokenizer):
    path = test_data / T5
    theirs = tokenizers.Tokenizer.from_file(str(path))
    if pre_tokenizer:
        path = tmp_path / "tokenizer.json"
        theirs.normalizer = normalizers.Sequence([theirs.normalizer, *normalizer])
        theirs.pre_tokenizer = pre_tokenizer
        theirs.save(str(path))
    # As transformers builds it: tokenizers' own JSON parser misreads the last bit of some scores.
    vocabulary = json.loads(path.read_text())["model"]["vocab"]
    theirs.model = tokenizers.models.Unigram([tuple(entry) for entry in vocabulary], 2, False)
    ours = Tokenizer(path)
    generator = random.Random(3)
    characters = [
        chr(code) for code in [*range(0x250), *range(0x300, 0x370), *range(0xFF00, 0xFFA0)]
    ]
    jumbles = ["".join(generator.choices(characters, k=8)) for _ in range(2000)]
    marked = [" <extra_id_7>".join(pair) for pair in zip(FRAGMENTS, FRAGMENTS[::-1], strict=True)]
    for text in [*texts(), *jumbles, *marked, "." * 5000 + "-" * 777]:
        expected = theirs.encode(text, add_special_tokens=False).ids
        assert ours.encode(text, parse_control=True) == expected, repr(text)


def test_t5_control_tokens_stay_text_and_sentinels_do_not(test_data):
    for name in (T5, SENTENCEPIECE_FILES[3]):
        tokenizer = Tokenizer(test_data / name)
        assert not {0, 1} & set(tokenizer.encode("a</s> <pad>"))
        ids = tokenizer.encode("The human walks into a bar and orders a <extra_id_0>")
        assert ids == [37, 936, 10681, 139, 3, 9, 1207, 11, 5022, 3, 9, 32099]
        assert tokenizer.decode([0, 32099, 388, 32000, 1]) == "<extra_id_0> man<extra_id_99>"


def test_text_after_a_sentinel(test_data):
    text = "<extra_id_0> walks <extra_id_1>."
    assert Tokenizer(test_data / T5).encode(text) == [32099, 10681, 32098, 3, 5]
    assert Tokenizer(test_data / SENTENCEPIECE_FILES[3]).encode(text) == [32099, 10681, 32098, 5]


@pytest.mark.parametrize("name", [T5, SENTENCEPIECE_FILES[3]])
def test_a_space_between_two_appended_texts_is_kept(test_data, tmp_path, name):
    random_t5("t5", vocab_size=32128).save_pretrained(tmp_path)
    shutil.copy(test_data / name, tmp_path)
    for parts in (["Hello ", "world"], ["Hello", " world"], ["Hello", " ", "", "world"]):
        session = Session(Model(tmp_path))
        for part in parts:
            session.append_text(part)
        assert session.tokens() == [8774, 296]

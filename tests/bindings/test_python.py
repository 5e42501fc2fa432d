"""The Python package."""

import asyncio
import copy
import gc
import inspect
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import hypothesis
import mxinfer
import numpy as np
import pytest
from hypothesis import strategies as st
from libmx import id_list, mx_json
from programs import run

LONG_PROMPT = np.full(100_000, 5)
seeded = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=50)


@pytest.fixture(scope="module")
def model(materials):
    return mxinfer.Model(materials / "mixtral")


@pytest.fixture(scope="module")
def slow_model(materials):
    return mxinfer.Model(materials / "slow")


def ids_of(tokens):
    return [token.id for token in tokens]


def wait_until_busy(session):
    while True:
        try:
            session.tokens  # noqa: B018
        except mxinfer.BusyError:
            return
        time.sleep(0.01)


def step_when_free(session):
    """wait_until_busy holds the session for an instant each time that it looks."""
    while True:
        try:
            return session.step()
        except mxinfer.BusyError:
            continue


def assert_usable(session):
    session.rewind(3)
    assert session.step().id == session.tokens[3]


def test_scores_are_those_of_the_command(materials):
    ids, source = [0, 7, 200, 9], [4, 5, 6, 1]
    for name, more in [("mixtral", {}), ("switch", {"source_ids": source})]:
        flags = ["--source-ids", id_list(source)] if more else []
        expected = mx_json("score", materials / name, "--ids", id_list(ids), "--kv", "f32", *flags)
        scores = mxinfer.Model(materials / name, kv="f32").score(ids, **more)
        assert scores.tolist() == np.float32(expected["logprobs"]).tolist()


def test_everything_public_has_a_docstring():
    for name in mxinfer.__all__:
        value = getattr(mxinfer, name)
        members = vars(value).items() if inspect.isclass(value) else []
        kinds = (property, classmethod, staticmethod, type(ids_of))
        public = [m for key, m in members if not key.startswith("_") and isinstance(m, kinds)]
        assert all(item.__doc__ for item in [value, *public]), name


def test_loading_options_reach_the_library(materials):
    reports = []
    with mxinfer.Model(
        materials / "mixtral",
        weights="q8",
        threads=1,
        context_length=40,
        memory_limit="1G",
        devices="cpu:0,cpu:1",
        expert_map=mxinfer.ExpertMap(mxinfer.Placement("cpu:1")),
        progress=lambda done, total: reports.append(done / total),
    ) as model:
        assert (model.info.context_length, reports[0], reports[-1]) == (40, 0, 1)
        assert model.info.weight_bytes < mxinfer.Model.inspect(materials / "mixtral").weight_bytes
        assert [device.experts for device in model.devices] == [0, 21]
        assert list(model.stream([1], ignore_eos=True))[-1].finish is mxinfer.Finish.CONTEXT_FULL


def test_a_model_loads_from_part_of_a_file(materials, model):
    with (materials / "packed").open("rb") as file:
        length = os.fstat(file.fileno()).st_size - 100
        packed = mxinfer.Model.from_descriptor(file.fileno(), 100, length)
    assert packed.generate("Hi", max_tokens=9) == model.generate("Hi", max_tokens=9)


def test_from_pretrained_downloads_only_what_it_needs(tmp_path):
    script = """import mxinfer
model = mxinfer.Model.from_pretrained("google-t5/t5-small")
print(model.generate("translate English to German: Good morning.", max_tokens=9))"""
    environment = {"HF_HUB_CACHE": str(tmp_path), "PYTHONPATH": mxinfer.__path__[0] + "/.."}
    assert "Morgen" in run(sys.executable, "-c", script, env=environment)
    files = {file.suffix for file in tmp_path.glob("*/snapshots/*/*")}
    assert files == {".json", ".model", ".safetensors"}


def test_from_pretrained_takes_a_local_path(materials, model, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert mxinfer.Model.from_pretrained(materials / "mixtral").info == model.info
    mxinfer.quantize(materials / "mixtral", tmp_path / "a.gguf")
    assert mxinfer.Model.from_pretrained(str(tmp_path), gguf_file="a.gguf").info.experts == 7


@pytest.mark.parametrize(
    ("files", "gguf_file", "fetched"),
    [
        (["model.safetensors", "consolidated.safetensors", "pytorch_model.bin"], None, 1),
        (["consolidated.safetensors", "consolidated.00.pt"], None, 1),
        (["pytorch_model-1.bin", "pytorch_model.bin.index.json", "tf_model.h5"], None, 2),
        (["a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "b.gguf"], "a-00001-of-00002.gguf", 2),
    ],
)
def test_only_one_form_of_the_weights_is_fetched(files, gguf_file, fetched, tmp_path, monkeypatch):
    def fake_download(name, revision, allow_patterns):
        for file in huggingface_hub.utils.filter_repo_objects(files, allow_patterns=allow_patterns):
            (tmp_path / file).touch()
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fake_download)
    assert mxinfer._hub.download("org/name", None, gguf_file) == tmp_path / (gguf_file or "")
    assert {file.name for file in tmp_path.iterdir()} == set(files[:fetched])


def test_quantize_writes_a_file_that_loads(materials, model, tmp_path):
    done = []
    output = tmp_path / "模型.gguf"
    mxinfer.quantize(
        materials / "mixtral", output, type="F32", progress=lambda *at: done.append(at)
    )
    assert done
    assert np.allclose(mxinfer.Model(output).score([1, 5, 9]), model.score([1, 5, 9]), atol=1e-3)


def test_zero_means_zero(model):
    def draw(**sampling):
        return ids_of(model.stream("Hi", max_tokens=20, ignore_eos=True, **sampling))

    assert draw(temperature=0, top_k=50) == draw()
    assert draw(temperature=1, seed=0) == draw(temperature=1, seed=0, top_k=0, min_p=0) != draw()


def test_stops_and_bias(model):
    first, second = ids_of(model.stream("Hi", max_tokens=2))
    assert ids_of(model.stream("Hi", stop_tokens=[second]))[-1] == second
    assert model.stream("Hi", bias={first: -np.inf}).step().id != first
    letter = int(model.tokenizer.encode("x")[0])
    tokens = list(model.stream("Hi", bias={letter: 100}, stop_strings=["never", "xxx"]))
    assert (len(tokens), tokens[-1].finish) == (3, mxinfer.Finish.STOP_STRING)


@seeded
@hypothesis.given(st.text())
def test_any_text_survives_the_round_trip(model, text):
    assert model.tokenizer.decode(model.tokenizer.encode(text)) == text


@seeded
@hypothesis.given(st.lists(st.integers(0, 127), min_size=1), st.sampled_from("bBhHiIlL"))
def test_ids_may_be_any_integers_in_any_layout(model, ids, kind):
    session = model.stream(np.repeat(np.array(ids, kind), 2)[::2])
    assert session.tokens.tolist() == ids


def test_arrays_are_views_that_outlive_their_owners(materials):
    with mxinfer.Model(materials / "mixtral") as model, model.stream("Hi") as session:
        token = session.step()
        logits, (best, _) = session.logits, session.top_logprobs(np.int64(3))
        assert np.shares_memory(logits, session.logits)
        with model.profile() as profile:
            counts = profile.layers[0].expert_tokens
            assert np.shares_memory(counts, profile.layers[0].expert_tokens)
    del model, session, profile
    gc.collect()
    assert logits.argmax() == token.id == best[0]
    assert counts.sum() == 4
    with pytest.raises(ValueError, match="read-only"):
        logits[0] = 0


def test_routing_is_traced_profiled_and_planned(materials, tmp_path):
    model = mxinfer.Model(materials / "mixtral", devices="cpu:0,cpu:1")
    session = model.session(trace_routing=True)
    session.append([1, 2, 3])
    session.evaluate()
    first_layer = np.array([session.trace(position)[0][0] for position in range(3)])
    model.profile(reset=True).write(tmp_path / "profile")
    assert model.profile().layers[0].tokens == 0

    profile = mxinfer.Profile.parse(mxinfer.Profile.read(tmp_path / "profile").serialize("json"))
    assert (profile.layers[0].expert_tokens == np.bincount(first_layer.flat, minlength=7)).all()
    assert profile.pairs(0)[tuple(first_layer[0])] > 0
    assert [device.name for device in profile.devices] == ["cpu:0", "cpu:1"]
    model.set_expert_map(profile.plan(speeds=[1, 1000]).expert_map)
    assert "cpu:1" in model.get_expert_map().lookup(0, first_layer[0, 0])
    with pytest.raises(mxinfer.InvalidArgumentError, match="length"):
        profile.plan(speeds=[1, 2], transfer_costs=[1])


def test_maps_are_values(tmp_path):
    base = mxinfer.ExpertMap(mxinfer.Placement("cpu:0"))
    base.with_placements(mxinfer.Placement("cpu:1", [2], [3])).write(tmp_path / "map.json")
    extended = mxinfer.ExpertMap.read(tmp_path / "map.json")
    assert [base.lookup(2, 3), extended.lookup(2, 3), extended.lookup(3, 2)] == [
        "cpu:0",
        "cpu:1",
        "cpu:0",
    ]


def test_an_embedding_has_a_row_for_each_token(materials):
    session = mxinfer.Model(materials / "switch").stream([4, 5, 6])
    assert session.embed("none").shape == (3, 84)
    assert np.allclose(session.embed("none").mean(0), session.embed(), atol=1e-6)


def test_a_plugin_loads_and_passes_its_check(materials):
    assert mxinfer.load_backend(materials / "plugin.so") == "example"
    assert "example:0" in [device.name for device in mxinfer.available_devices()]
    assert mxinfer.check_backend("example:0").failures == 0


def test_two_ranks_share_the_experts(materials, model, tmp_path):
    def answer(rank):
        ranks = mxinfer.Ranks(rank=rank, count=2, rendezvous=tmp_path, timeout=10)
        with mxinfer.Model(materials / "mixtral", ranks=ranks, threads=1) as shared:
            text = shared.generate("Hi", max_tokens=9)
            shared.wait_for_ranks()
            return shared.info.rank, text

    with ThreadPoolExecutor(2) as threads:
        assert dict(threads.map(answer, [0, 1])) == dict.fromkeys(
            [0, 1], model.generate("Hi", max_tokens=9)
        )


def test_capacity_and_random_weights(materials, tmp_path):
    shutil.copy(materials / "switch/config.json", tmp_path)
    for limit in [{"expert_capacity": 1}, {"capacity_factor": 0.1}]:
        model = mxinfer.Model(tmp_path, random_weights=True, **limit)
        model.stream([4] * 20).step()
        assert model.profile().layers[0].dropped > 0


def test_threads_and_tasks_get_their_solo_answers(model):
    def stream(seed):
        return model.stream([seed], temperature=1, seed=seed, max_tokens=20, ignore_eos=True)

    async def answer(seed):
        return [token async for token in stream(seed)]

    async def answer_all():
        answers = await asyncio.gather(*map(answer, range(64)))
        assert sum(thread.name == "mxinfer" for thread in threading.enumerate()) == 1
        return answers

    alone = [list(stream(seed)) for seed in range(64)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(list, map(stream, range(64)))) == alone
        assert list(threads.map(asyncio.run, [answer_all(), answer_all()])) == [alone, alone]


@pytest.mark.parametrize(
    "call", [lambda s: s.step(), lambda s: s.evaluate(), lambda s: s.score([1]), list]
)
def test_ctrl_c_cancels(slow_model, call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    session = slow_model.stream(LONG_PROMPT)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        call(session)
    assert time.monotonic() - start < 2
    assert_usable(session)


def test_cancelling_a_task_cancels_its_step(slow_model):
    async def scenario():
        session = slow_model.stream(LONG_PROMPT)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.step_async(), 0.05)
        session.rewind(3)
        for delay in range(100):  # some of these come after the step has finished
            task = asyncio.create_task(session.step_async())
            await asyncio.sleep(0)
            time.sleep(delay * 1e-5)
            task.cancel()
            await asyncio.wait([task])
            assert (await session.step_async()).id == session.tokens[-1]

    asyncio.run(scenario())


def test_a_timeout_leaves_the_session_usable(slow_model):
    session = slow_model.stream(LONG_PROMPT)
    session.set_timeout(1e-9)
    with pytest.raises(mxinfer.TimedOutError):
        asyncio.run(session.step_async())
    session.set_timeout(None)
    assert_usable(session)


def test_closing_during_another_threads_step(materials):
    model = mxinfer.Model(materials / "slow")
    session = model.stream(LONG_PROMPT)
    with ThreadPoolExecutor(1) as thread:
        step = thread.submit(step_when_free, session)
        wait_until_busy(session)  # which it could not if the step held the GIL
        model.close()
        session.close()
        assert isinstance(step.exception(timeout=5), mxinfer.CancelledError)


def test_use_after_close(materials):
    model = mxinfer.Model(materials / "mixtral")
    session = model.stream("Hi")
    session.step()
    tokenizer, profile, expert_map = model.tokenizer, model.profile(), model.get_expert_map()
    for resource, use in [
        (model, model.session),
        (tokenizer, lambda: tokenizer.encode("a")),
        (profile, profile.plan),
        (expert_map, expert_map.serialize),
        (session, lambda: asyncio.run(session.step_async())),
    ]:
        use()
        resource.close()
        resource.close()
        with pytest.raises(mxinfer.ClosedError, match=type(resource).__name__):
            use()


def test_what_a_callback_raises_comes_out_of_the_load(materials):
    with pytest.raises(ZeroDivisionError):
        mxinfer.Model(materials / "mixtral", progress=lambda done, total: 1 / (done == 0))


def test_the_interpreter_exits_cleanly_with_steps_under_way(materials):
    script = """import asyncio, mxinfer, sys, threading, time
model = mxinfer.Model(sys.argv[1])
def forever(): list(model.stream([1], ignore_eos=True))
async def forever_async(): [token async for token in model.stream([1], ignore_eos=True)]
def load(): mxinfer.Model(sys.argv[1], progress=lambda done, total: time.sleep(0.001))
class SlowToGo:
    def __del__(self, sleep=time.sleep): sleep(0.05)
slow_to_go = SlowToGo()
threading.Thread(target=lambda: [load() for _ in range(9999)], daemon=True).start()
threading.Thread(target=forever, daemon=True).start()
threading.Thread(target=asyncio.run, args=[forever_async()], daemon=True).start()
time.sleep(0.2)
print("done")"""
    environment = {"PYTHONPATH": mxinfer.__path__[0] + "/.."}
    assert run(sys.executable, "-c", script, materials / "slow", env=environment) == "done\n"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda model: model.stream([1.5]), TypeError),
        (lambda model: model.stream(np.ones(3, np.float32)), TypeError),
        (lambda model: model.stream([[1]]), TypeError),
        (lambda model: model.stream(b"bytes"), TypeError),
        (lambda model: model.stream(None), TypeError),
        (lambda model: model.stream([1 << 32]), mxinfer.InvalidArgumentError),
        (lambda model: model.stream([301]), mxinfer.InvalidArgumentError),
        (lambda model: model.stream([1] * 513), mxinfer.ContextFullError),
        (lambda model: model.stream("\ud800"), UnicodeError),
        (lambda model: model.session(max_token=1), TypeError),
        (lambda model: model.session(top_k=1 << 31), OverflowError),
        (lambda model: model.session(top_p="1"), TypeError),
        (lambda model: model.session(temperature=-1), mxinfer.InvalidArgumentError),
        (lambda model: model.session().step(), mxinfer.InvalidArgumentError),
        (lambda model: model.score([]), mxinfer.InvalidArgumentError),
        (lambda model: model.set_expert_map(model), TypeError),
        (lambda model: mxinfer.Session(model.tokenizer), (TypeError, AttributeError)),
        (copy.copy, TypeError),
        (lambda _: mxinfer.Model("/no/such/folder"), mxinfer.NotFoundError),
        (lambda _: mxinfer.Model("a\0b"), ValueError),
        (lambda _: mxinfer.Model(None), mxinfer.InvalidArgumentError),
        (lambda _: mxinfer.Model(".", weights="q3"), mxinfer.InvalidArgumentError),
        (lambda _: mxinfer.ExpertMap.parse("{"), mxinfer.BadFileError),
        (lambda _: mxinfer.ExpertMap(mxinfer.Placement("cpu:0", [])), mxinfer.InvalidArgumentError),
        (lambda _: mxinfer.register_backend(0), mxinfer.InvalidArgumentError),
    ],
)
def test_bad_input_raises(model, call, error):
    with pytest.raises(error):
        call(model)

"""What must hold in every language."""

import json
import re
import shutil
import zipfile

import mxinfer
import numpy as np
import pytest
from driver import Driver, build_driver
from libmx import BUILD, mx
from programs import ROOT, SUFFIXES, run, source_of
from random_models import byte_tokenizer

HERE = ROOT / "tests/bindings"
BINDINGS = ["python", "java", "csharp"]
PROMPTS = ["Hello", "😀 👩‍👩‍👧 𝄞", "混合专家モデル 한국어", "a\0b\0", "é\u0301\ufeff\uffff\r\n"]


def failure_of(*command, **options):
    with pytest.raises(AssertionError) as failure:
        run(*command, **options)
    return str(failure.value)


def run_vectors(installation, language, materials, folder):
    """Each program in vectors/ takes MODEL MAP_FILE HEX_PROMPT..., and prints labelled bytes."""
    command = installation.build(source_of(HERE / "vectors", "vectors", language), folder / "app")
    results = {}
    for name in ("mixtral", "switch"):
        written = folder / f"{name} 地图 😀.json"
        printed = run(*command, materials / name, written, *(p.encode().hex() for p in PROMPTS))
        results[name] = (printed.splitlines(), written.read_text())
    return results


@pytest.fixture(scope="module")
def results_in_c(installation, materials, tmp_path_factory):
    return run_vectors(installation, "c", materials, tmp_path_factory.mktemp("vectors"))


def test_the_vectors_are_right_in_c(results_in_c):
    for lines, _ in results_in_c.values():
        fields = [line.split(" ") for line in lines]

        def values(wanted, fields=fields):
            return [bytes.fromhex(data) for label, data in fields if label == wanted]

        assert [text.decode() for text in values("text")] == PROMPTS
        ids = [np.frombuffer(data, np.int32).tolist() for data in values("ids")]
        assert ids == [byte_tokenizer().encode(prompt).ids for prompt in PROMPTS]
        assert len(values("id")) == 40 * len(PROMPTS)
        assert len(set(values("logits"))) == len(PROMPTS)


@pytest.mark.parametrize("language", ["cpp", *BINDINGS])
def test_the_vectors_give_the_same_bits(installation, materials, results_in_c, language, tmp_path):
    assert run_vectors(installation, language, materials, tmp_path) == results_in_c


@pytest.mark.parametrize("language", SUFFIXES)
def test_the_examples_print_what_the_command_does(installation, tiny_mixtral, language, tmp_path):
    prompts = ["Hello", "你好 😀", "The third"]
    answers = [mx("run", tiny_mixtral, prompt, "--max-tokens", 64) for prompt in prompts]
    assert all(answers)

    def example(task, *arguments):
        source = source_of(ROOT / "examples" / language, task, language)
        return run(*installation.build(source, tmp_path / task), tiny_mixtral, *arguments)

    assert example("stream", prompts[0]) == answers[0]
    assert example("rebalance", prompts[1]) == answers[1]
    assert example("serve", *prompts) == "".join(answer + "\n" for answer in answers)


@pytest.mark.parametrize("language", SUFFIXES)
def test_the_chat_examples_agree(installation, tiny_chat_model, language, tmp_path):
    questions = ['Say "你好" 😀\\\n', "Again"]
    model, messages = mxinfer.Model(tiny_chat_model), []
    for question in questions:
        messages.append({"role": "user", "content": question})
        messages.append(model.chat(messages, max_tokens=64))

    source = source_of(ROOT / "examples" / language, "chat", language)
    command = [*installation.build(source, tmp_path / "chat"), tiny_chat_model]
    if language in BINDINGS:
        assert run(*command, *questions) == "".join(m["content"] + "\n" for m in messages[1::2])
    else:
        assert json.loads(run(*command, json.dumps(messages[:-1]))) == messages[-1]


@pytest.mark.parametrize("language", BINDINGS)
def test_every_function_and_field_of_the_header_is_in_reach(language):
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/mx/mx.h").read_text(), flags=re.S)
    files = [*(ROOT / "bindings" / language).rglob("*" + SUFFIXES[language])]
    files += [*(ROOT / "bindings/swig").glob(f"{language}_support.h")]
    public = "\n".join(file.read_text() for file in files)
    interface = "\n".join(
        (ROOT / f"bindings/swig/{name}.i").read_text() for name in ("mx", "structs", language)
    )

    functions = set(re.findall(r"MX_API [^(]*?(mx_\w+)\(", header))
    assert len(functions) > 60
    used = set(re.findall(r"(?:[.:\s(])(mx_\w+)\b(?=[(),])", public))
    for helper, body in re.findall(r"^static [^(]*?(\w+)\((.*?)^}", interface, flags=re.S | re.M):
        if helper in public:
            used |= set(re.findall(r"(mx_\w+)\(", body))
    assert functions - used == set()

    # mx_session_set_sampling, a completion's session and closures do the work of the last three.
    needless = {"struct_size", "sampling", "user_data", "progress_user_data"}
    structs = "".join(re.findall(r"typedef struct \w+ \{(.*?)\}", header, flags=re.S))
    fields = set(re.findall(r"(\w+)(?:\[\d+\])?;", structs)) - needless
    in_helpers = set(re.findall(r"(?:\$self->|\$1\.)(\w+)", interface)) | {"data", "length"}
    pattern = {"python": r"[. ](\w+)\b", "java": r"[gs]et(\w+)\b", "csharp": r"[. ]([a-z_]+)\b"}
    named = {name.lower() for name in re.findall(pattern[language], public)}
    assert fields - in_helpers - named == set()


@pytest.mark.parametrize("language", BINDINGS)
def test_sessions_leave_memory_flat(
    installation, tiny_mixtral, language, tmp_path, record_property
):
    command = build_driver(installation, language, tmp_path / "app")
    if language == "java":  # a large, resident heap, which seldom needs collecting and cannot grow
        command[1:1] = ["-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch"]
    with Driver(command, tiny_mixtral) as driver:
        driver.ask("closed", 1, 1)
        start = driver.peak_megabytes()
        for work in ("closed", "dropped"):
            driver.ask(work, 1, 10_000)
            warm = driver.peak_megabytes()
            driver.ask(work, 1, 10_000)
            end = driver.peak_megabytes()
            record_property(work, f"{start:.0f}, {warm:.0f}, {end:.0f} MB")
            # Keeping 10,000 sessions takes over 250 MB.
            assert end - start < 100
            assert end - warm < 10


def test_the_java_tests(installation, materials, tmp_path):
    console = "/usr/share/java/junit-platform-console-standalone.jar"
    class_path = f"{installation.jar}:{console}:{tmp_path}"
    lint = ["-encoding", "UTF-8", "-Xlint:all,-path,-try", "-Werror"]
    run("javac", *lint, "-cp", class_path, "-d", tmp_path, *(HERE / "java").glob("*.java"))
    launcher = ["org.junit.platform.console.ConsoleLauncher", "--fail-if-no-tests", "-c", "SdkTest"]
    printed = run("java", "-Xcheck:jni", f"-Dmaterials={materials}", "-cp", class_path, *launcher)
    assert "WARNING" not in printed


def test_the_csharp_tests(installation, materials, tmp_path):
    command = installation.build(HERE / "csharp/SdkTests.cs", tmp_path / "app")
    assert re.search(r"^[1-9]\d* passed, 0 failed$", run(*command, materials), re.M)


@pytest.mark.parametrize("language", BINDINGS)
def test_a_library_that_cannot_load_says_which_and_why(installation, language, tmp_path):
    damaged = b"not a library" * 100
    command = installation.build(
        source_of(ROOT / "examples" / language, "stream", language), tmp_path / "app"
    )
    if language == "python":
        shutil.copytree(BUILD / "python/mxinfer", tmp_path / "app/mxinfer")
    if language == "java":
        command[2] = f"{tmp_path}/app:{installation.jar}"
        with zipfile.ZipFile(installation.jar) as jar:
            jar.extractall(tmp_path / "app")
    for library in (tmp_path / "app").rglob("libmx.so.0"):
        library.write_bytes(damaged)
    assert re.search(r"/libmx\.so\.0: invalid ELF header", failure_of(*command, "model", "prompt"))

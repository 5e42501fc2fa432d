"""Runs the manual's fenced blocks, as they are written, on tiny models."""

import json
import re
import subprocess

import jsonschema
import mxinfer
import pytest
from libmx import BUILD, mx
from manual import BLOCKS, PAGES, samples
from programs import ROOT, SUFFIXES, environment, run, source_of

# How a shell line starts, and why it is not run here.
NOT_RUN = {
    "./dev ": "builds, downloads, measures, or runs this test; only its name is checked",
    "cmake -S . -B build": "builds all of mx; ./dev test-packages and test-aarch64 do that",
    "pip install": "downloads packages; ./dev test-packages installs mx that way",
    "dotnet add package": "may ask nuget.org; the C# samples are built against that folder",
    "python examples/python/openai_server.py": "serves on a fixed port; see test_server.py",
    "PYTHON=build/venv/bin/python tests/gpu/run": "needs a GPU",
    "torchrun --nproc-per-node 8": "needs eight GPUs",
    "srun": "needs Slurm and two hosts",
}
# Any other line must start one of these, so that none can reach the network unnoticed.
PROGRAMS = {"mx", "hf", "cc", "c++", "stream", "java", "python"}

# The file that a page's block of data stands for.
DATA_FILES = {
    ("chat.md", "json"): "request.json",
    ("command.md", "jsonl"): "in.jsonl",
    ("experts.md", "json"): "map.json",
    ("json.md", "json"): "schema.json",
    ("json.md", "text"): "refusals.txt",
}

# For each compiled language: its imports, a case that runs one page, and the program around those.
FRAMES = {
    "c": (
        r"^#include .*\n",
        'if (strcmp(argv[argc - 1], "{page}") == 0) {{\n{body}}}\n',
        "#include <string.h>\n{imports}int main(int argc, char** argv) {{\n{cases}}}\n",
    ),
    "java": (
        r"^import .*\n",
        'if (args[0].equals("{page}")) {{\n{body}}}\n',
        "{imports}class Samples {{ public static void main(String[] args) {{\n{cases}}} }}\n",
    ),
    "csharp": (r"^using [\w.]+;\n", 'if (args[0] == "{page}") {{\n{body}}}\n', "{imports}{cases}"),
}
FRAMES["cpp"] = FRAMES["c"]


def one_program(language):
    """All pages' samples, of which the argument picks one. Compilers are slow to start."""
    import_line, case, program = FRAMES[language]
    imports, cases = {}, ""
    for page, text in samples(language).items():
        imports |= dict.fromkeys(re.findall(import_line, text, re.M))
        cases += case.format(page=page, body=re.sub(import_line, "", text, flags=re.M))
    return program.format(imports="".join(imports), cases=cases)


def output_of(*command):
    """A sample reports its errors on standard error."""
    result = subprocess.run(command, env=environment(), capture_output=True)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return result.stdout.decode()


def lines_to_run(page):
    return [line for line in samples("sh")[page].splitlines() if not line.startswith((*NOT_RUN,))]


def save_data(page, folder):
    for (owner, language), name in DATA_FILES.items():
        if owner == page:
            (folder / name).write_text(samples(language)[page])


def test_every_block_is_run_or_has_a_reason():
    data = [(b.page, b.language) for b in BLOCKS if b.language not in {"sh", *SUFFIXES}]
    assert sorted(data) == sorted(DATA_FILES)
    lines = "".join(samples("sh").values()).splitlines()
    assert [start for start in NOT_RUN if not any(s.startswith(start) for s in lines)] == []


def test_dev_has_the_commands_that_are_named():
    usage = subprocess.run([ROOT / "dev"], capture_output=True, text=True).stderr
    named = {name for page in PAGES for name in re.findall(r"\./dev ([\w-]+)", page.read_text())}
    assert named - set(re.findall(r"^  (\S+)", usage, re.M)) == set()


@pytest.mark.parametrize("language", SUFFIXES)
def test_the_programs_print_the_models_answers(language, checkout, installation, model):
    question = [{"role": "user", "content": "What is a mixture of experts?"}]
    beginnings = {
        "README.md": mx("run", model, "The capital of France is"),
        f"{language}.md": mxinfer.Model(model, weights="q8").chat(question)["content"],
    }
    assert all(beginnings.values())

    if language == "python":
        printed = {page: output_of("python", "-c", t) for page, t in samples(language).items()}
    else:
        source = source_of(checkout, "samples", language)
        source.write_text(one_program(language))
        command = installation.build(source, checkout / "app")
        printed = {page: output_of(*command, page) for page in samples(language)}

    assert all(printed.values())
    assert printed["README.md"] == beginnings["README.md"]
    assert all(printed[page].startswith(text) for page, text in beginnings.items())
    assert language == "c" or "no-such-folder" in printed[f"{language}.md"]


@pytest.mark.parametrize("page", [page for page in samples("sh") if lines_to_run(page)])
def test_the_commands_succeed(page, checkout):
    save_data(page, checkout)
    simulator = BUILD / "simulated"
    for line in sorted(lines_to_run(page), key=lambda line: "cuda" in line):
        program = next(word for word in line.split() if "=" not in word)
        assert program.split("/")[-1] in PROGRAMS, f"run this, or add it to NOT_RUN: {line}"
        if "cuda" in line and not (simulator / "libmx_cuda.so").exists():
            pytest.skip("the lines for GPUs need the simulator, and so the CUDA toolkit")
        plugins = {"MX_PLUGIN_DIR": str(simulator)} if "cuda" in line else {}
        files = set(checkout.iterdir())
        printed = run("bash", "-c", line, env=plugins)
        assert printed or any(new.stat().st_size for new in set(checkout.iterdir()) - files), line


def test_the_batch_gives_a_line_for_each_prompt(checkout):
    save_data("command.md", checkout)
    results = [json.loads(line) for line in mx("run", "MODEL", "--batch", "in.jsonl").splitlines()]
    assert [set(result) - {"id"} for result in results] == [{"text", "ids", "finish"}] * 3
    assert (results[1]["id"], len(results[1]["ids"])) == (7, 20)


def test_the_expert_map_places_experts(model):
    expert_map = mxinfer.ExpertMap.parse(samples("json")["experts.md"])
    with mxinfer.Model(model, devices="cpu:0,cpu:1", expert_map=expert_map) as loaded:
        placed = loaded.get_expert_map()
    assert [placed.lookup(0, 3), placed.lookup(1, 2)] == ["cpu:0", "cpu:0,cpu:1"]


def test_the_request_gets_its_call(model):
    reply = mxinfer.Model(model).chat(json.loads(samples("json")["chat.md"]), max_tokens=200)
    assert [call["function"]["name"] for call in reply["tool_calls"]] == ["weather"]


def test_the_schema_is_met(model):
    schema = samples("json")["json.md"]
    answer = mxinfer.Model(model).generate("Ada", json_schema=schema, max_tokens=200)
    jsonschema.validate(json.loads(answer), json.loads(schema))


def test_schemas_are_refused_in_the_words_shown(checkout):
    impossible = {"type": "integer", "minimum": 2, "maximum": 1}
    refused = [
        {"properties": {"zip": {"type": "string", "pattern": "[0-9]+"}}},
        {"type": "object", "required": ["age"], "properties": {"age": impossible}},
    ]
    for schema, shown in zip(refused, samples("text")["json.md"].splitlines(), strict=True):
        (checkout / "schema.json").write_text(json.dumps(schema))
        assert shown in mx("run", "MODEL", "Ada", "--json-schema", "schema.json", status=1)

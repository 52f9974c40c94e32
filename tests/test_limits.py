"""Input past a stated limit is refused before it costs time or memory."""

import json
import os
import shlex
import subprocess
import sys

import pytest

MODEL = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
EXPERTS = {"model_type": "mixtral", "num_hidden_layers": 64}
JOB = "model_name_or_path: ./config.json\nmax_length: 64\n"
MIB = 2**20
# The kernel ends the program at either cap. Processor time does not count other programs' load.
CAPPED = (
    "import resource; from willfit.cli import main;"
    "resource.setrlimit(resource.RLIMIT_AS, (512 * 2**20,) * 2); resource.setrlimit(resource.RLIMIT_CPU, (2, 2));"
    "raise SystemExit(main())"
)


def multiplied(first, form):
    levels = (f"a{n}: &a{n} {form.format(', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 20))
    return f"a0: &a0 {first}\n" + "".join(levels)


def job(text="", options="", **model):
    return lambda: ({"job.yaml": JOB + text, "config.json": json.dumps(MODEL | model)}, options)


def file(name, make):
    return lambda: ({name: make()}, "")


PAST_A_LIMIT = {
    "notebook": (file("job.ipynb", lambda: " " * 17 * MIB), "16 MiB"),
    "endless file": (lambda: ({}, "/dev/zero"), "16 MiB"),
    "YAML": (file("job.yaml", lambda: "- 1\n" * MIB), "2 MiB"),
    "TOML": (file("job.toml", lambda: "a = [" + "1," * 2**18 + "]"), "256 KiB"),
    "Python": (file("job.py", lambda: "a=1\n" * MIB), "2 MiB"),
    "shell": (file("job.sh", lambda: "a=1\n" * MIB), "2 MiB"),
    "YAML keys": (file("job.yaml", lambda: "".join(f"\u00e9{n}: 1\n" for n in range(90_000))), "5,000 keys"),
    "JSON keys": (file("job.json", lambda: json.dumps(dict.fromkeys(range(100_000)))), "5,000 keys"),
    "TOML keys": (file("job.toml", lambda: "".join(f"a{n} = 1\n" for n in range(20_000))), "5,000 keys"),
    "YAML values": (file("job.yaml", lambda: "a: [" + "1," * 10**6 + "]"), "100,000 values"),
    "JSON values": (file("job.json", lambda: "[" + "[]," * 600_000 + "1]"), "100,000 values"),
    "bullets": (file("job.yaml", lambda: "a:\n" + "\u2022 1\n" * 500_000), "100,000 lines"),
    "aliases": (job(multiplied("[1]", "[{}]")), "100,000 values"),
    "merge keys": (job(multiplied("{a: 1}", "{{<<: [{}]}}")), "100,000 values"),
    "aliases of a long text": (job(f"a: &a {'x' * MIB}\nb: [{'*a,' * 4000}]"), "expands"),
    "YAML depth": (job("a: " + "[" * MIB), "nest"),
    "JSON depth": (file("job.json", lambda: "[" * MIB), "nest"),
    "TOML depth": (file("job.toml", lambda: "a = " + "[" * 10**5), "nest"),
    "TOML key depth": (file("job.toml", lambda: "a." * 30_000 + "a = 1"), "nest"),
    "Python depth": (file("job.py", lambda: "(" * MIB), "nest"),
    "shell depth": (file("job.sh", lambda: "a " + "$(a " * 5000 + ")" * 5000), "nest"),
    "layers": (job(num_hidden_layers=2049), "2,048"),
    "experts": (job(**EXPERTS, num_local_experts=4097), "4,096"),
    "all experts": (job(**EXPERTS, num_local_experts=4096), "131,072"),
    "width": (job(hidden_size=2**26 + 32), "67,108,864"),
    "length": (job(options=f"--set max_length={2**24 + 1}"), "16,777,216"),
    "tokens": (job(options=f"--set per_device_train_batch_size={2**19}"), "tokens"),
    "GPUs": (job(options="--gpus 1025xL4"), "1024"),
    "nodes": (job(options="--nodes 2000000000"), "nodes"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_in_two_seconds_and_half_a_gibibyte(tmp_path, case):
    make, words = PAST_A_LIMIT[case]
    files, options = make()
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, "check", *list(files)[:1], "--json", "--gpus", "L4", *shlex.split(options)],
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 2, run.stdout[:300] + run.stderr
    assert words in json.loads(run.stdout)["error"]["message"]

"""Each target yields cases without end, and is told whether the last one was answered."""

import json
import pickle
import re
import shlex
from collections.abc import Callable, Generator
from random import Random
from typing import Any, NamedTuple

import yaml

from validation.fuzz import grammars, jobs
from validation.fuzz.damage import ROOT, core_text, core_words, damaged_document, damaged_text, odd_value
from validation.model_types import config_of, model_types

GIB = 2**30
READ = r'\.(flag|is_on|count|number|word|words|choice|loose_choice|spelling)\(\s*"([\w.-]+)"(?:,\s*"([^"]+)")?'
LIKE = {"flag": True, "is_on": True, "count": 1, "number": 1.0}


class Case(NamedTuple):
    arguments: list[str]
    files: dict[str, bytes]


Cases = Generator[Case, bool, None]


def command(rng: Random, name: str, line: str, files: dict[str, bytes]) -> Case:
    """Now and then as text and as a page, which for `check` also searches for a fix."""
    output = ["--json"] if rng.random() < (0.99 if name == "check" else 0.7) else ["--html", "page.html"]
    return Case([name, *output, *([] if name == "diff" else ["--no-environment"]), *shlex.split(line)], files)


def example(name: str) -> bytes:
    return (ROOT / "examples" / name).read_bytes()


def random_change(rng: Random, job: jobs.Job) -> str:
    folders = tuple(f"frameworks/{folder}" for folder in job.folders)
    words, typed = core_words(*folders), re.findall(READ, core_text(*folders))
    kind, key, allowed = rng.choice(typed) if typed and rng.random() < 0.6 else ("", rng.choice(words), "")
    value = rng.choice(allowed.split()) if allowed else odd_value(rng, words, LIKE.get(kind))
    prefix = "" if "." in key else rng.choice(job.prefixes)
    return f"--set {shlex.quote(f'{prefix}{key}={json.dumps(value)}')}"


def any_model(rng: Random) -> dict[str, Any]:
    config = config_of(rng.choice(list(model_types())), rng)
    return config | {"quantization_config": rng.choice(jobs.PACKINGS)} if rng.random() < 0.25 else config


def settings(rng: Random) -> Cases:
    """A walk from a sound job. A change that is answered stays, so that odd values come to meet."""
    while True:
        job, kept = rng.choice(jobs.JOBS), ""
        model = any_model(rng) if rng.random() < 0.6 else jobs.MODEL
        files = jobs.FILES | {"config.json": json.dumps(model).encode()}
        own, cut, launch = job.line.partition(" -- ")
        if not (yield command(rng, "check", job.line, files)):
            continue
        for _ in range(12):
            changes = " ".join([kept, *(random_change(rng, job) for _ in range(3))])
            if (yield command(rng, "check", f"{own} {changes}{cut}{launch}", files)):
                kept = changes


def model_configs(rng: Random) -> Cases:
    words = core_words("models/*", "models/families/*")
    lines = [job.line for job in jobs.JOBS if "./config.json" in job.line] + ["axolotl.yaml --gpus 2xL4"]
    while True:
        config = damaged_document(rng, any_model(rng), words)
        yield command(rng, "check", rng.choice(lines), jobs.FILES | {"config.json": json.dumps(config).encode()})


def scripts(rng: Random, name: str, grammar: grammars.Grammar) -> Cases:
    sound = example("train" + name[-3:]).decode()
    while True:
        text = grammars.expand(rng, grammar)
        if rng.random() < 0.15:
            text = damaged_text(rng, rng.choice([text, sound]), grammar["NAME"])
        yield command(rng, "check", f"{name} --gpus L4 --model ./config.json", jobs.FILES | {name: text.encode()})


def documents(rng: Random) -> Cases:
    """Files of settings as damaged text, and manifests as damaged trees."""
    words = core_words("clusters/*")
    launch = f"trl sft {jobs.FLAGS}"
    manifest = yaml.safe_load(example("pytorchjob.yaml"))
    manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["args"] = [launch]
    task = {"resources": {"accelerators": "L4:2", "memory": "32+"}, "num_nodes": 2, "envs": {"A": 1}, "run": launch}
    texts = {
        "job.yaml": "model_name_or_path: ./config.json\nbase: &b {use_reentrant: yes}\nc:\n  <<: *b\n  d:\n  - 3e3\n",
        "job.json": '{"model_name_or_path": "./config.json",\n "max_length": 64, "a": [true, null, {"b": 1.5}]}',
        "job.toml": 'model_name_or_path = "./config.json"\nmax_length = 64\n[a]\nb = [1, 2]\n',
        "job.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": ["!pip install trl==0.23\n!", launch]}]}),
    }
    pins = {
        "uv.lock": '[[package]]\nname = "trl"\nversion = "0.23.0"\n',
        "pyproject.toml": '[project]\ndependencies = ["trl>=0.23"]\n',
        "Pipfile.lock": '{"default": {"trl": {"version": "==0.23.0"}}}',
        ".wslconfig": "[wsl2]\nmemory=8GB\nswap = 0\n",
    }
    while True:
        name, text = rng.choice([*texts.items(), *pins.items()])
        line = name if name in texts else f"{'' if name == '.wslconfig' else '--with'} {name} -- {launch}"
        if rng.random() < 0.4:
            name = line = "job.yaml"
            text = yaml.safe_dump(damaged_document(rng, rng.choice([manifest, task]), words))
        elif text.startswith("{") and rng.random() < 0.5:
            text = json.dumps(damaged_document(rng, json.loads(text), words))
        else:
            text = damaged_text(rng, text, words)
        yield command(rng, "check", f"--gpus L4 {line}", jobs.FILES | {name: text.encode()})


def snapshots(rng: Random) -> Cases:
    frames = [{"filename": "train.py", "line": 3, "name": "forward"}]
    actions = re.findall(
        r"\w+", "segment_alloc alloc free_requested free_completed alloc segment_map segment_unmap oom"
    )
    events = [
        {"action": action, "addr": GIB, "size": GIB, "stream": 0, "device_free": 1, "frames": frames}
        for action in actions
    ]
    block = {"size": GIB, "requested_size": GIB, "state": "active_allocated", "frames": frames}
    segment = {"device": 0, "address": 4 * GIB, "total_size": GIB, "is_expandable": False, "blocks": [block]}
    options = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:128"}
    sound = {"segments": [segment], "device_traces": [events], "allocator_settings": options}
    while True:
        snapshot = damaged_document(rng, sound, actions)
        yield command(rng, "why", "oom.pickle", {"oom.pickle": pickle.dumps(snapshot)})


def sound_recording() -> list[dict[str, Any]]:
    room = {"capacity_bytes": 16 * GIB, "free_bytes": GIB}
    records: list[dict[str, Any]] = [
        {"willfit_recording": 1, "node": "n0", "task": 0, "command": ["python", "t.py"], "environment": {}},
        {"type": "cards", "cards": [{"index": 0, "name": "L4", "uuid": "u", "capacity_bytes": 24 * GIB}]},
        {"type": "process", "pid": 1, "parent": 0, "name": "python", "rank": 0},
        {"type": "process", "pid": 2, "parent": 1, "name": "pt_data_worker", "forked": True},
    ]
    for step in range(1, 4):
        gpu = {"index": 0, "used_bytes": step * GIB, "hidden": False, "processes": [[1, GIB]]}
        sample = {"type": "sample", "resident": [[pid, step * GIB, 1, 1, 0] for pid in (1, 2)], "gpus": [gpu]}
        records.append(sample | {"shares": [[2, GIB, 1, 1, 1]], "ram": room, "shm": room})
    records += [
        {"type": "sample", "gone": [2], "oom_kills": {"cgroup": 1, "machine": 1}, "ram": room},
        {"type": "torch", "pid": 1, "card": "u", "allocated_bytes": GIB, "peak_reserved_bytes": 2 * GIB},
        {"type": "oom", "pid": 1, "card": "0", "requested_bytes": GIB},
        {"type": "exception", "pid": 1, "text": "torch.OutOfMemoryError: CUDA out of memory."},
        {"type": "end", "status": 137, "signal": "SIGKILL", "largest_process_bytes": GIB},
    ]
    return [record | {"time": 1000.0 + 100 * index} for index, record in enumerate(records)]


def recordings(rng: Random) -> Cases:
    """And the saved checks that `diff` sets beside them."""
    import willfit

    def lines(records: list[Any]) -> bytes:
        return "".join(json.dumps(record) + "\n" for record in records).encode()

    words, sound = core_words("recordings/*"), sound_recording()
    saved = json.loads(json.dumps(willfit.check(model="gpt2", gpus="L4", no_environment=True)))
    saved["gpu"]["tensors"] = []
    while True:
        check = damaged_document(rng, saved, words) if rng.random() < 0.3 else saved
        records = damaged_document(rng, sound, words)
        records.insert(4, {"type": "job", "time": 1350, "check": check})
        files = {"a.rec": lines(records), "b.rec": lines(sound), "a.json": lines([check])}
        name, line = rng.choice([("why", "a.rec"), ("diff", "a.rec b.rec a.json")])
        yield command(rng, name, line, files)


TARGETS: dict[str, Callable[[Random], Cases]] = {
    "settings": settings,
    "models": model_configs,
    "python": lambda rng: scripts(rng, "job.py", grammars.python()),
    "shell": lambda rng: scripts(rng, "job.sh", grammars.shell()),
    "documents": documents,
    "snapshots": snapshots,
    "recordings": recordings,
}

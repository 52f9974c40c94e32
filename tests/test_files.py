import json

import pytest

YAML = """\
model_name_or_path: Qwen/Qwen3-0.6B
dtype: bfloat16
per_device_train_batch_size: 2
gradient_checkpointing_kwargs:
  use_reentrant: true
eval_strategy: no
"""
SETTINGS = {
    "model_name_or_path": "Qwen/Qwen3-0.6B",
    "dtype": "bfloat16",
    "per_device_train_batch_size": 2,
    "gradient_checkpointing_kwargs": {"use_reentrant": True},
}
TOML = """\
model_name_or_path = "Qwen/Qwen3-0.6B"
dtype = "bfloat16"
per_device_train_batch_size = 2
gradient_checkpointing_kwargs.use_reentrant = true
"""
FLAGS = "--model_name_or_path Qwen/Qwen3-0.6B --dtype bfloat16 --per_device_train_batch_size 2"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("job.yaml", YAML.encode()),
        ("my jöb.yml", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("job.yaml", YAML.encode("utf-16")),
        ("job.yaml", f"```yaml\n{YAML}```\n".replace(": ", ":\xa0").encode()),
        ("job.yaml", YAML.replace(": 2", ': "2"').replace("true", "Yes").encode()),
        ("job.yaml", (YAML + "optim:\nrun_name: 2025-01-01\n").encode()),
        ("job.json", json.dumps(SETTINGS, indent="\t").encode("utf-8-sig")),
        ("job.toml", TOML.encode()),
    ],
)
def test_a_file_gives_the_answer_of_its_flags(willfit, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    by_flags = willfit(
        f"check --gpus L4 --json --set gradient_checkpointing_kwargs.use_reentrant=true -- trl sft {FLAGS}"
    ).json
    assert willfit("check --gpus L4 --json", name).json["gpu"] == by_flags["gpu"]
    by_file = willfit("check --gpus L4 --json -- trl sft --config", name).json
    by_file["assumptions"] = [line for line in by_file["assumptions"] if "was read with repairs" not in line]
    assert by_file | {"settings": None} == by_flags | {"settings": None}  # those are given as they were written


def test_standard_input_is_a_file(willfit):
    assert willfit("check - --gpus L4", stdin=YAML).status == 0


@pytest.mark.parametrize(
    ("name", "data", "where", "words"),
    [
        ("job.yaml", b"a: 1\nb: [1, 2\nc: 3\n", "job.yaml:3", "from line 2"),
        ("job.yaml", b"a: 1\n\tb: 2\n", "job.yaml:2", "broken YAML"),
        ("job.yaml", b"a: 1\nb: caf\xe9\n", "job.yaml:2", "UTF-8"),
        ("job.yaml", YAML.replace(": 2", ": two").encode(), "job.yaml:3", "must be a whole number"),
        ("job.yaml", YAML.replace("true", "[1]").encode(), "job.yaml:5", "true or false"),
        ("job.yaml", b"", "job.yaml", "empty"),
        ("job.yaml", b"- a\n- b\n", "job.yaml", "name: value"),
        ("job.yaml", b"a: &a [*a]\n", "job.yaml:1", "recursive"),
        ("job.yaml", b"a: " + b"[" * 100 + b"]" * 100, "job.yaml", "nest"),
        ("job.json", b'{\n"a": 1,\n}', "job.json:3", "broken JSON"),
        ("job.json", json.dumps(SETTINGS | {"max_length": 1.5}, indent=1).encode(), "job.json:8", "max_length"),
        ("job.toml", b"a = \n", "job.toml", "line 1"),
    ],
)
def test_a_broken_file_is_named_with_its_place(willfit, tmp_path, name, data, where, words):
    (tmp_path / name).write_bytes(data)
    run = willfit(f"check {name} --gpus L4 --json")
    assert (run.status, run.json["error"]["where"]) == (2, where)
    assert words in run.json["error"]["message"]


def test_nothing_in_a_file_is_run(willfit, tmp_path):
    (tmp_path / "job.yaml").write_text("a: !!python/object/apply:os.mkdir [ran]\n")
    (tmp_path / "train.py").write_text("import os; os.mkdir('ran')\n")
    assert willfit("check job.yaml --gpus L4").status == 2
    assert willfit("check train.py --gpus L4").status == 3
    assert willfit(f"check --gpus L4 -- python train.py {FLAGS} --max_length 8").status == 0
    assert not (tmp_path / "ran").exists()


def test_a_name_from_a_file_cannot_drive_the_terminal(willfit, tmp_path):
    (tmp_path / "job.yaml").write_text(YAML + '"\\e[2Jkey": 1\n')
    assert "Not modelled: \\x1b[2Jkey (job.yaml:7)" in willfit("check job.yaml --gpus L4").out
    assert "\x1b" not in willfit("check job.yaml --gpus", "\x1b[2J").err


def test_a_finding_has_the_line_of_its_setting(willfit, tmp_path):
    (tmp_path / "job.yaml").write_text(YAML + "max_seq_length: 4096\n")
    (finding,) = willfit("check job.yaml --gpus L4 --with trl==0.23.0 --json").json["findings"]
    assert (finding["code"], finding["where"], finding["settings"]) == (
        "ignored-setting",
        "job.yaml:7",
        ["max_seq_length"],
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "numpy==2.0\ntrl==0.23.0 \\\n    --hash=sha256:00\n"),
        ("uv.lock", '[[package]]\nname = "trl"\nversion = "0.23.0"\n'),
        ("pyproject.toml", '[project]\ndependencies = ["trl==0.23.0"]\n'),
        ("Pipfile.lock", '{"default": {"trl": {"version": "==0.23.0"}}}'),
    ],
)
def test_versions_come_from_a_file(willfit, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    versions = willfit(f"check --gpus L4 --json --with {name} -- trl sft {FLAGS}").json["versions"]
    assert versions["trl"] == {"version": "0.23.0", "from": "option"}

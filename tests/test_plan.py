"""`willfit plan`, on a small model whose large batches are quick to simulate."""

import difflib
import json
import random
import re
import shlex

import pytest

MODEL = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}
WITH = "--with trl==0.23.1 --no-environment"
ON_CARD = f"--gpus 1x8GiB {WITH}"
JOB = "model_name_or_path: ./tiny\ndtype: bfloat16\nmax_length: 2048\nper_device_train_batch_size: 32  # rows\n"


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny" / "config.json").write_text(json.dumps(MODEL))
    (tmp_path / "job.yaml").write_text(JOB)


def as_python(settings):
    keywords = "".join(f"    {key}={value!r},  # é\n" for key, value in settings.items())
    return (
        "from transformers import AutoModelForCausalLM\nfrom trl import SFTConfig, SFTTrainer\n\n"
        "model = AutoModelForCausalLM.from_pretrained('./tiny', dtype='bfloat16')\n"
        f"config = SFTConfig(\n{keywords})\nSFTTrainer(model=model, args=config).train()\n"
    )


def as_file(suffix, settings):
    if suffix in ("py", "ipynb"):
        code = as_python(settings)
        cells = [{"cell_type": "code", "source": part.splitlines(True)} for part in code.split("\n\n")]
        return code if suffix == "py" else json.dumps({"cells": cells}, indent=1)
    settings = {"model_name_or_path": "./tiny", "dtype": "bfloat16"} | settings
    if suffix == "json":
        return json.dumps(settings, indent=3)
    if suffix == "sh":
        return "# é\ntrl sft" + "".join(f" \\\n  --{key} {value}" for key, value in settings.items()) + " > log\n"
    sign = " =" if suffix == "toml" else ":"
    return "# é\n" + "".join(f"{key}{sign} {json.dumps(value)}   # why\n" for key, value in settings.items())


def without_places(check):
    return {key: check[key] for key in ("verdict", "gpu", "host", "shm", "model", "job")}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("suffix", ["yaml", "json", "toml", "sh", "py", "ipynb"])
def test_the_written_file_gives_the_plans_answer_and_differs_in_nothing_else(willfit, tmp_path, suffix, seed):
    chance = random.Random(f"{suffix}{seed}")
    settings = [
        ("per_device_train_batch_size", chance.choice([16, 24, 64])),
        ("max_length", chance.choice([2048, 4096])),
        ("gradient_checkpointing", chance.choice([True, False])),
        ("learning_rate", 0.5),
        *chance.sample([("gradient_accumulation_steps", 2), ("seed", 1)], 1),
    ]
    newline, mark = chance.choice(["\n", "\r\n"]), chance.choice(["", "\ufeff"])
    before = mark + as_file(suffix, dict(chance.sample(settings, len(settings)))).replace("\n", newline)
    (tmp_path / f"old.{suffix}").write_bytes(before.encode())
    keep = chance.choice(
        ["use_liger_kernel", "per_device_train_batch_size", "use_liger_kernel,per_device_train_batch_size"]
    )
    keep += ",env" if suffix in ("py", "ipynb") else ",env,deepspeed"  # so that one file holds the plan

    answer = willfit(f"plan old.{suffix} {ON_CARD} --keep {keep} --write new.{suffix} --json").json
    plan = answer["plans"][0]
    assert answer["written"]["confirmed"]
    assert without_places(willfit(f"check new.{suffix} {ON_CARD} --json").json) == without_places(plan["check"])
    assert (tmp_path / f"old.{suffix}").read_bytes() == before.encode()

    after = (tmp_path / f"new.{suffix}").read_bytes().decode()
    assert after.count("\n") == after.count(newline)
    # Between the words of the old file lie only new lines and the settings of the plan.
    old, new = (re.findall(r"\w+|\W", text) for text in (before, after))
    for kind, begin, end, start, stop in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            assert re.fullmatch(r"\w*", "".join(old[begin:end]))
            around = "".join(new[max(start - 5, 0) : stop + 5])
            assert any(key in around for key in plan["changes"])


ZERO = (
    '{\n  "train_micro_batch_size_per_gpu": 32,\n  "bf16": {"enabled": true},\n  "zero_optimization": {"stage": 2}\n}\n'
)


def test_a_second_file_is_written_beside_the_job_and_replaces_nothing(willfit, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB + "deepspeed: ds.json\n")
    (tmp_path / "ds.json").write_text(ZERO)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "new.ds.json").write_text("mine")
    run = willfit(f"plan job.yaml {ON_CARD} --keep use_liger_kernel --write out/new.yaml")
    assert "Saved: out/new.yaml and out/new.ds.2.json." in run.out
    assert "Warning" not in run.out
    assert "deepspeed: out/new.ds.2.json\n" in (tmp_path / "out" / "new.yaml").read_text()
    assert '"train_micro_batch_size_per_gpu": "auto",\n' in (tmp_path / "out" / "new.ds.2.json").read_text()
    assert (tmp_path / "ds.json").read_text() == ZERO
    assert (tmp_path / "out" / "new.ds.json").read_text() == "mine"
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_a_shell_script_is_pointed_at_the_copy_of_its_python_script(willfit, tmp_path):
    (tmp_path / "train.py").write_text(as_python({"per_device_train_batch_size": 32, "max_length": 2048}))
    (tmp_path / "run.sh").write_text("python train.py\n")
    (tmp_path / "run.sh").chmod(0o755)
    assert willfit(f"plan run.sh {ON_CARD} --write run.sh --json").json["written"]["confirmed"]
    assert (tmp_path / "run.sh").read_text() == "python run.train.py\n"
    assert (tmp_path / "run.sh").stat().st_mode & 0o777 == 0o755


def test_a_command_comes_back_changed_and_is_saved_as_a_script(willfit, tmp_path):
    command = "trl sft --model_name_or_path ./tiny --max_length 2048 --per_device_train_batch_size=32 --run_name 'a $b'"
    answer = willfit(f"plan {ON_CARD} --json --write job.sh -- {command}").json
    new = answer["plans"][0]["command"]
    assert "a $b" in shlex.split(new)
    assert willfit(f"check {ON_CARD} -- {new}").status == 0
    assert (tmp_path / "job.sh").read_text().splitlines()[1] == new


def test_check_ends_with_a_fix_whose_command_works(willfit):
    report = willfit(f"check job.yaml {ON_CARD}", COLUMNS="60").out
    command = re.search(r"Save it: willfit ((?:.*\\\n)*.*)", report)[1].replace("\\\n", "")
    assert willfit(command).status == 0
    assert willfit(f"check job.fixed.yaml {ON_CARD}").status == 0
    assert "plans" not in willfit(f"check job.yaml {ON_CARD} --json").json


def test_vary_is_a_table_with_the_most_tokens_first(willfit):
    run = willfit(f"plan job.yaml {ON_CARD} --vary max_length,per_device_train_batch_size")
    rows = [(int(size), int(length)) for size, length in re.findall(r"(?m)^ +(\d+) +(\d+) +[\d.]+$", run.out)]
    tokens = [size * length for size, length in rows]
    assert len(rows) > 2
    assert tokens == sorted(tokens, reverse=True)
    assert "max_length: each further 1,000 tokens cost about" in run.out


def test_when_nothing_fits_it_says_by_how_much_and_writes_nothing(willfit, tmp_path):
    run = willfit(f"plan job.yaml --gpus 1x0.5GiB {WITH} --write new.yaml")
    assert run.status == 1
    assert re.search(r"No settings make it fit.*GiB over", " ".join(run.out.split()))
    assert "fits on 1x" in run.out.partition("Beyond settings")[2]
    assert not (tmp_path / "new.yaml").exists()


def test_a_model_alone_gets_ways_whose_commands_fit(willfit):
    plans = willfit("plan --model Qwen/Qwen3-0.6B --gpus 1xRTX4090 --no-environment --json").json["plans"]
    commands = [plan["command"] for plan in plans if plan["command"]]
    assert {command.split()[0] for command in commands} >= {"ollama", "llama-server", "vllm", "trl"}
    assert [command for command in commands if willfit(f"check --gpus 1xRTX4090 --json -- {command}").status] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("job.yaml --keep max_lenght", "Did you mean max_length?"),
        ("job.yaml --vary max_length --keep max_length", "cannot both vary and stay"),
        ("job.yaml --vary ,", "--vary"),
        ("job.yaml --write nowhere/new.yaml", "there is no folder nowhere"),
        ("job.yaml --write tiny", "not the name of a file"),
        ("job.yaml --write new.json", "such as job.fixed.yaml"),
        ("- --write new.yaml", "Give the job as a file"),
    ],
)
def test_bad_input_names_its_cause(willfit, line, message):
    run = willfit(f"plan {line} {ON_CARD}", stdin=JOB)
    assert (run.status, run.out) == (2, "")
    assert message in run.err


SKYPILOT = """\
resources:
  accelerators: T4:1
run: |
  trl sft --model_name_or_path ./tiny --max_length 2048 \\
    --per_device_train_batch_size 64 --gradient_accumulation_steps 1
"""


def test_flags_in_a_manifest_are_changed_where_they_stand(willfit, tmp_path):
    (tmp_path / "task.yaml").write_text(SKYPILOT)
    answer = willfit(f"plan task.yaml {ON_CARD} --json --write new.yaml").json
    rows = answer["plans"][0]["changes"]["per_device_train_batch_size"]
    expected = SKYPILOT.replace("size 64", f"size {rows}").replace("steps 1", f"steps {64 // rows}")
    assert (tmp_path / "new.yaml").read_text() == expected
    assert answer["written"]["confirmed"]


def test_a_launcher_is_pointed_at_the_copy_of_its_config_and_keeps_its_script(willfit, tmp_path):
    config = "distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config:\n  gradient_accumulation_steps: 1\n"
    (tmp_path / "two.yaml").write_text(config + "  zero_stage: 2\n")
    command = "accelerate launch --config_file two.yaml sft.py --config job.yaml"
    written = willfit(f"plan --gpus 2x8GiB {WITH} --keep use_liger_kernel --json --write new.yaml -- {command}").json[
        "written"
    ]
    assert written["command"].endswith("accelerate launch --config_file new.two.yaml sft.py --config new.yaml")
    assert written["confirmed"]

import json
import re
import shlex

import pytest

SFT = "-- trl sft --model_name_or_path Qwen/Qwen3-0.6B --dtype bfloat16 --per_device_train_batch_size 1"
QLORA_14B = (
    "check --gpus RTX3080Ti --with trl==0.23.0 -- trl sft --model_name_or_path Qwen2.5-14B-Instruct --dtype bfloat16 "
    "--load_in_4bit --use_peft --per_device_train_batch_size 1 --max_length 512"
)


def test_the_json_is_consistent(willfit):
    run = willfit(f"check --gpus 1xL4 --json {SFT}")
    answer, gpu = run.json, run.json["gpu"]
    assert (run.status, answer["schema"], answer["verdict"], answer["limit"], run.err) == (0, 1, "fits", None, "")
    assert answer["model"]["parameters"] == answer["model"]["trainable_parameters"] == 596_049_920
    assert sum(gpu["parts"].values()) == gpu["peak_allocated_bytes"] == gpu["phases"][gpu["peak_phase"]]
    assert (
        gpu["peak_requested_bytes"]
        <= gpu["peak_allocated_bytes"]
        <= gpu["peak_reserved_bytes"]
        < gpu["peak_total_bytes"]
    )
    assert gpu["low_bytes"] <= gpu["capacity_bytes"] - gpu["headroom_bytes"] <= gpu["high_bytes"]
    assert list(gpu["phases"]) == ["load", "forward", "backward", "optimizer", "save"]


def test_memory_in_use_moves_the_verdict_through_tight_to_oom(willfit):
    gpu = willfit(f"check --gpus L4 --json {SFT}").json["gpu"]
    for spare, verdict in [
        (gpu["high_bytes"] + 2**28, "fits"),
        (gpu["high_bytes"] - 2**25, "tight"),
        (gpu["low_bytes"] - 2**28, "oom"),
    ]:
        run = willfit(f"check --gpus L4 --json --in-use {gpu['capacity_bytes'] - spare}B {SFT}")
        assert (run.json["verdict"], run.status) == (verdict, int(verdict != "fits"))


def test_the_report_gives_the_answer_then_the_cause_and_the_fix(willfit):
    lines = willfit(QLORA_14B).out.splitlines()
    assert re.match(r"WILL NOT FIT: the job needs about 1\d\.\d GiB \(.*\), and the RTX3080Ti has 11.8", lines[0])
    assert lines[0].endswith("It fails while the model loads.")
    assert lines[1].startswith("Why: PEFT's prepare_model_for_kbit_training")
    assert lines[3].startswith("Fix: Use TRL 0.26 or later")
    assert "Shorter rows would not be enough" in lines[4]
    assert len(lines) <= 34


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_report_fits_the_terminal(willfit, width):
    out = willfit(QLORA_14B, COLUMNS=str(width)).out
    assert max(map(len, out.splitlines())) <= width
    assert "\x1b" not in out


def test_verbose_names_tensors_with_their_shapes(willfit):
    assert re.search(
        r"28 x \[3072, 1024\] bfloat16  model.layers.\*.mlp.up_proj.weight",
        willfit(f"check --gpus L4 --verbose {SFT}").out,
    )


def test_a_job_that_would_crash_exits_1_although_it_fits(willfit):
    run = willfit(f"check --gpus L4 {SFT} --dtype float16 --fp16")
    assert (run.status, run.out.split(":")[0]) == (1, "FITS, BUT WILL NOT RUN")


def test_set_reads_yaml_and_reaches_nested_keys(willfit):
    flags = (
        """--use_peft --lora_target_modules q_proj up_proj --gradient_checkpointing_kwargs '{"use_reentrant": true}'"""
    )
    changes = "--set use_peft=yes --set 'lora_target_modules=[q_proj, up_proj]' "
    changes += "--set gradient_checkpointing_kwargs.use_reentrant=true --set optim=null"
    assert (
        willfit(f"check --gpus L4 --json {changes} {SFT} --optim sgd").json
        == willfit(f"check --gpus L4 --json {SFT} {flags}").json
    )


def test_a_command_may_be_one_quoted_word(willfit):
    assert willfit("check --gpus L4 --json --", SFT[3:]).json == willfit(f"check --gpus L4 --json {SFT}").json


def test_the_command_in_a_message_runs_once_it_is_filled_in(willfit):
    message = willfit("check --gpus 'RTX 4090' -- python train.py --run_name 'a b'").err
    line = message.splitlines()[-1].replace("OWNER/MODEL", "gpt2").replace("TOKENS", "64")
    assert shlex.split(line)[-1] == "a b"
    assert willfit(line.removeprefix("  willfit ")).status == 0


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "name a command"),
        ("check", 2, "no job"),
        ("check --gpus L4 --dtype bfloat16", 2, "go after --"),
        (f"check --gpus H10 {SFT}", 2, "Did you mean"),
        (f"check --machine g5.xlrage {SFT}", 2, "g5.xlarge"),
        (f"check --gpus L4 --in-use 3 {SFT}", 2, "a number and a unit"),
        (f"check --gpus L4 --longest-row 0 {SFT}", 2, "--longest-row"),
        (f"check --gpus L4 --set max_length {SFT}", 2, "key=value"),
        (f"check --gpus L4 --set max_length=[ {SFT}", 2, "broken YAML"),
        (f"check --gpus L4 --model Qwen/Qwen3-9B {SFT}", 2, "Qwen/Qwen3-8B"),
        (f"check --gpus L4 {SFT} --dtype bf16", 2, "one of auto, bfloat16"),
        (f"check --gpus L4 {SFT} --optim adamw_torhc", 2, "Did you mean adamw_torch"),
        (f"check --gpus L4 {SFT} --max_length 99999999999999999999999", 2, "max_length must be"),
        (f"check --gpus L4 {SFT} --max_length 9999999 --per_device_train_batch_size 9999", 2, "over the limit"),
        (f"check --gpus L4 {SFT} --use_peft --lora_target_modules q_proj,v_proj", 2, "Separate names by spaces"),
        (f"check --gpus L4 {SFT} --gradient_checkpointing_kwargs {{use_reentrant:false}}", 2, "broken JSON"),
        ("check --gpus 2xL4 -- python run_clm.py --model_name_or_path gpt2 --block_size 64", 3, "DataParallel"),
    ],
)
def test_bad_input_gets_its_status_and_cause(willfit, line, status, words):
    run = willfit(line)
    assert (run.status, run.out) == (status, "")
    assert words in run.err


def test_an_error_as_json_is_all_that_is_printed(willfit):
    run = willfit("check absent.yaml --gpus L4 --json")
    assert (run.status, run.err) == (2, "")
    assert run.json == {"schema": 1, "error": {"message": "there is no such file", "where": "absent.yaml"}}


def test_sizes_that_overflow_are_refused(willfit, tmp_path):
    config = {"model_type": "llama", "hidden_size": 2**26, "intermediate_size": 2**26, "num_hidden_layers": 2000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = willfit(f"check --gpus L4 --model . {SFT}")
    assert run.status == 2
    assert "overflow" in run.err


def test_the_environment_counts_unless_it_is_ignored(willfit, tmp_path):
    (tmp_path / "trl-0.23.1.dist-info").mkdir()
    (tmp_path / "trl-0.23.1.dist-info" / "METADATA").write_text("Name: trl\nVersion: 0.23.1\n")
    found = willfit(f"check --gpus L4 --json {SFT}").json["versions"]["trl"]
    assert found == {"version": "0.23.1", "from": "environment"}
    assert willfit(f"check --gpus L4 --json --no-environment {SFT}").json["versions"]["trl"]["from"] == "newest"

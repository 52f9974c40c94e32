import json

import pytest

VERSIONS = "--with unsloth==2025.11.3 --with unsloth-zoo==2025.11.4 --with vllm==0.11.0"
LOAD = """
import os
os.environ["UNSLOTH_VLLM_STANDBY"] = "{standby}"
from unsloth import FastLanguageModel
from trl import *
model, tokenizer = FastLanguageModel.from_pretrained("{model}", max_seq_length=1024, {load})
model = FastLanguageModel.get_peft_model(model, r=16, {peft})
"""
SFT = "SFTTrainer(model=model, args=SFTConfig(per_device_train_batch_size=2, {config})).train()"
DPO = "DPOTrainer(model=model, args=DPOConfig(per_device_train_batch_size=2, {config})).train()"
GRPO = "GRPOTrainer(model=model, args=GRPOConfig(per_device_train_batch_size=1, num_generations=4, {config})).train()"
GIB = 2**30


@pytest.fixture
def check(willfit, tmp_path):
    def run(trainer, options=f"--gpus H100-80GB {VERSIONS}", **parts):
        usual = {"standby": 0, "model": "unsloth/Llama-3.2-1B-bnb-4bit", "load": "", "peft": "", "config": ""}
        (tmp_path / "train.py").write_text((LOAD + trainer).format(**usual | parts))
        return willfit(f"check train.py --no-environment --json {options}").json

    return run


def named(answer, code):
    return [finding["settings"][0] for finding in answer["findings"] if finding["code"] == code]


def test_its_defaults_are_four_bits_and_offloaded_checkpoints(check):
    answer = check(SFT)
    assert "LoRA of rank 16 on 4-bit weights, 2 rows x 1,024 tokens" in answer["job"]["summary"]
    assert "Adam 8-bit" in answer["job"]["summary"]
    assert answer["model"]["trainable_parameters"] == 11_272_192
    checkpoints, batch = 16 * 2 * 1024 * 2048 * 2, 3 * 2 * 1024 * 8
    assert answer["host"]["pinned_bytes"] == checkpoints + batch
    assert (answer["findings"], answer["unmodelled"]) == ([], [])


def test_dpo_holds_both_rows_of_a_pair(check):
    assert check(DPO)["job"]["summary"].startswith("DPO, LoRA of rank 16 on 4-bit weights, 4 rows x 1,024 tokens")


def test_the_models_length_replaces_max_length(check):
    answer = check(SFT, config="max_length=256")
    assert "1,024 tokens" in answer["job"]["summary"]
    assert named(answer, "rewritten-setting") == ["max_length"]


def test_an_unseen_dynamic_upload_widens_the_range(check):
    plain, swapped = check(SFT), check(SFT, model="meta-llama/Llama-3.2-1B")
    assert named(swapped, "rewritten-setting") == ["model_name"]
    assert swapped["gpu"]["high_bytes"] - plain["gpu"]["high_bytes"] > 0.25 * GIB


def test_an_uploads_own_list_of_whole_layers_is_read(check, tmp_path):
    config = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 1024, "intermediate_size": 4096}
    weights = []
    for skipped in ([], ["model.layers.1.mlp"]):
        packing = {"quant_method": "bitsandbytes", "llm_int8_skip_modules": ["lm_head", *skipped]}
        (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": packing}))
        weights.append(check(SFT, model="./config.json")["gpu"]["parts"]["weights"])
    assert weights[1] - weights[0] == pytest.approx(3 * 1024 * 4096 * (2 - 0.516), rel=0.1)


def test_grpo_rewrites_the_batch_and_standby_the_share(check):
    answer = check(GRPO, standby=1, load="fast_inference=True, gpu_memory_utilization=0.6")
    assert named(answer, "rewritten-setting") == ["per_device_train_batch_size", "gpu_memory_utilization"]
    assert "8 completions at a time" in answer["job"]["summary"]
    assert answer["gpu"]["phases"]["wake"] > 70 * GIB > 10 * GIB > answer["gpu"]["phases"]["backward"]


def test_without_standby_the_engine_keeps_its_share_and_the_weights_count_once(check):
    answer = check(GRPO, load="fast_inference=True, max_lora_rank=16")
    assert answer["gpu"]["phases"]["backward"] == pytest.approx(0.5 * 79 * GIB, rel=0.08)
    assert answer["gpu"]["parts"]["weights"] < 1.2 * GIB


def test_the_releases_that_never_sleep_are_named(check):
    options = "--gpus H100-80GB --with unsloth==2025.10.12 --with vllm==0.11.0"
    answer = check(GRPO, options, standby=1, load="fast_inference=True")
    assert named(answer, "standby-never-sleeps") == ["env.UNSLOTH_VLLM_STANDBY"]
    assert answer["gpu"]["phases"]["backward"] > 70 * GIB


def test_a_rank_above_the_engines_is_an_error(check):
    assert named(check(GRPO, load="fast_inference=True, max_lora_rank=8"), "refused-setting") == ["max_lora_rank"]


def test_a_gguf_save_merges_and_converts(check):
    answer = check(SFT + "\nmodel.save_pretrained_gguf('out', tokenizer)")
    assert answer["host"]["phases"]["merge"] - answer["host"]["phases"]["load"] > 128256 * 2048 * 6


def test_without_a_script_it_trains_adapters(willfit):
    answer = willfit("check --framework unsloth --model Llama-3.2-1B --gpus L4 --json").json
    assert (answer["verdict"], answer["model"]["trainable_parameters"]) == ("fits", 11_272_192)


def test_a_card_without_flash_attention_is_no_error(willfit):
    settings = "--set load_in_4bit=true --set max_seq_length=512 --set per_device_train_batch_size=1"
    run = willfit(f"check --framework unsloth --model Qwen/Qwen3-0.6B {settings} --gpus T4 --json")
    assert run.status == 0


def test_a_plan_may_load_the_four_bit_upload(willfit):
    settings = "--set load_in_4bit=false --set max_seq_length=512 --set per_device_train_batch_size=1 --set r=16"
    run = willfit(f"plan --framework unsloth --model Qwen/Qwen2.5-7B-Instruct {settings} --gpus T4 --json")
    assert run.json["plans"][0]["changes"] == {"load_in_4bit": True}


def test_gpt_oss_in_four_bits_packs_its_experts(check):
    answer = check(
        SFT,
        f"--gpus T4 {VERSIONS}",
        model="openai/gpt-oss-20b",
        peft="target_modules=['q_proj', 'k_proj', 'v_proj', 'o_proj']",
    )
    embeddings = 2 * 201_088 * 2880
    packed = (answer["model"]["parameters"] - embeddings) * 4.127 / 8
    assert answer["gpu"]["parts"]["weights"] == pytest.approx(2 * embeddings + packed, rel=0.01)


def test_its_first_releases_with_gemma3_make_whole_logits(check):
    before, after = (
        check(SFT, f"--gpus H100-80GB --with unsloth=={release}", model="google/gemma-3-4b-it")["gpu"]["parts"][
            "logits"
        ]
        for release in ("2025.3.14", "2025.3.19")
    )
    assert before == pytest.approx(3 * 4 * 2 * 1024 * 262_208, rel=0.02)
    assert after < 0.01 * GIB

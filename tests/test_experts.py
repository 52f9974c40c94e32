"""gpt-oss, DeepSeek, GLM and Llama 4, and what their experts and their attention change in an answer."""

import json

import pytest

from willfit.errors import BadInputError, NotModelledError

SMALL = {
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "num_experts_per_tok": 2,
}
GPT_OSS = SMALL | {"model_type": "gpt_oss", "num_local_experts": 8}
LLAMA4 = SMALL | {"model_type": "llama4_text", "num_local_experts": 8, "intermediate_size_mlp": 1024}
DEEPSEEK = SMALL | {
    "model_type": "deepseek_v3",
    "n_routed_experts": 8,
    "moe_intermediate_size": 1024,
    "first_k_dense_replace": 0,
    "q_lora_rank": 128,
}
GLM5 = DEEPSEEK | {"model_type": "glm_moe_dsa"}
V4 = DEEPSEEK | {"model_type": "deepseek_v4", "num_key_value_heads": 1}
SFT = "-- trl sft --model_name_or_path m --dtype bfloat16 --per_device_train_batch_size 1"


@pytest.fixture
def check(check_files):
    def run(config, line, gpus="H100"):
        return check_files(f"--gpus {gpus} {line}", {"m/config.json": json.dumps(config)})

    return run


def fixes(answer, code):
    return " ".join(finding["fix"] for finding in answer["findings"] if finding["code"] == code)


# As transformers builds them, without the layers for multi-token prediction.
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("openai/gpt-oss-20b", 20_914_757_184),
        ("deepseek-ai/DeepSeek-V2-Lite", 15_706_484_224),
        ("zai-org/GLM-4.7-Flash", 29_943_390_976),
        ("meta-llama/Llama-4-Scout-17B-16E-Instruct", 108_641_793_536),
    ],
)
def test_shipped_shapes_have_their_parameters(check_files, name, parameters):
    answer = check_files(f"--gpus 1024GiB --model {name} --longest-row 8")
    assert answer["model"]["parameters"] == parameters


def test_latent_attention_caches_the_latent_from_transformers_5_15(check):
    def cache(version):
        answer = check(DEEPSEEK, f"--with transformers=={version} --model m --longest-row 2048")
        return answer["gpu"]["parts"]["kv_cache"]

    assert cache("5.14.0") / cache("5.15.0") == pytest.approx(8 * (192 + 128) / (512 + 64), rel=0.02)


@pytest.mark.parametrize(
    ("config", "attention", "fix"),
    [
        (GPT_OSS, "sdpa", "eager"),
        (V4, "sdpa", "Use eager."),
        (V4, "flash_attention_2", "Use eager."),
        (LLAMA4, "flash_attention_2", "Use sdpa."),
        (GLM5, "flash_attention_2", "Use sdpa."),
    ],
)
def test_an_attention_that_the_model_lacks_is_refused(check, config, attention, fix):
    assert fix in fixes(check(config, f"{SFT} --max_length 64 --attn_implementation {attention}"), "refused-setting")


@pytest.mark.parametrize(("gpus", "kernel"), [("H100", "vllm-flash-attn3"), ("A100-80GB", "flex_attention")])
def test_gpt_oss_is_pointed_to_a_kernel_that_takes_sinks(check, gpus, kernel):
    config = GPT_OSS | {"num_attention_heads": 64}
    assert kernel in fixes(check(config, f"{SFT} --max_length 32768", gpus), "quadratic-attention")


def test_uneven_routing_is_in_the_range_of_looped_experts_only(check):
    def allows_a_busy_expert(config, version):
        answer = check(config, f"--with transformers=={version} {SFT} --max_length 64")
        return any("one expert to get every token" in line for line in answer["assumptions"])

    assert allows_a_busy_expert(DEEPSEEK, "4.57.6")
    assert not allows_a_busy_expert(DEEPSEEK, "5.15.0")


def test_a_busy_expert_widens_the_range(check):
    def spread(count):
        config = DEEPSEEK | {"n_routed_experts": count, "num_experts_per_tok": 1, "moe_intermediate_size": 16384}
        config |= {"n_shared_experts": 0}
        gpu = check(config, "--with transformers==4.57.6 --model m --longest-row 4096")["gpu"]
        return gpu["high_bytes"] - gpu["peak_total_bytes"]

    assert spread(8) - spread(1) > 4096 * 16384 * 2


@pytest.mark.parametrize(("config", "reached"), [(DEEPSEEK, True), (GPT_OSS, False)])
def test_all_linear_reaches_fused_experts_only_where_peft_knows_their_old_names(check, config, reached):
    def trained(experts):
        counts = {"n_routed_experts": experts, "num_local_experts": experts}
        line = f"{SFT} --max_length 64 --use_peft --lora_target_modules all-linear --lora_dropout 0"
        return check(config | counts, line)["model"]["trainable_parameters"]

    assert (trained(8) > trained(4)) == reached


@pytest.mark.parametrize(("config", "module"), [(LLAMA4, "router"), (V4, "o_a_proj")])
def test_all_linear_is_refused_where_it_breaks_the_model(check, config, module):
    answer = check(config, f"{SFT} --max_length 64 --use_peft --lora_target_modules all-linear --lora_dropout 0")
    assert f"without {module}" in fixes(answer, "refused-setting")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (GLM5 | {"mlp_layer_types": ["dense"]}, "mlp_layer_types has 1 entries for 2 layers"),
        (GLM5 | {"indexer_types": ["full", 3]}, "indexer_types takes full or shared, not 3"),
        (V4 | {"compress_ratios": [0, 5]}, "compress_ratios needs 0, 4 or 128 for layer 1"),
        (V4 | {"o_groups": 3}, "o_groups"),
    ],
)
def test_a_config_that_transformers_cannot_build_is_bad_input(check, config, message):
    with pytest.raises(BadInputError, match=message):
        check(config, "--model m")


def test_an_earlier_release_of_a_rewritten_model_is_not_called_traced(check):
    answer = check(GLM5, "--with transformers==5.2.0 --model m --longest-row 8")
    assert answer["basis"] == "source"
    assert "glm_moe_dsa was taken to run as in transformers 5.27" in " ".join(answer["assumptions"])


def test_only_dense_latent_attention_is_split_among_cards(check):
    launch = "accelerate launch --num_processes 2 --use_deepspeed --zero_stage 2 --parallelism_config_sp_size {}"
    script = "-m trl.scripts.sft --model_name_or_path m --dtype bfloat16 --max_length 4096"

    def peak(config, ranks):
        return check(config, f"-- {launch.format(ranks)} {script}", "2xH100")["gpu"]["parts"]["activations"]

    assert peak(DEEPSEEK, 2) < 0.7 * peak(DEEPSEEK, 1)
    for config in (GLM5, V4):
        with pytest.raises(NotModelledError, match="rows that are split"):
            peak(config, 2)


def test_qwen3_vls_loop_keeps_a_copy_of_the_experts(check):
    config = SMALL | {"num_experts": 8, "moe_intermediate_size": 1024}
    line = f"--with transformers==4.57.6 {SFT} --max_length 16 --gradient_checkpointing false --use_peft"
    line += " --lora_target_modules q_proj"
    listed, fused = (
        check(config | {"model_type": name}, line)["gpu"]["peak_allocated_bytes"]
        for name in ("qwen3_moe", "qwen3_vl_moe_text")
    )
    assert fused - listed == pytest.approx(2 * 8 * 3 * 512 * 1024 * 2, rel=0.15)


def test_flash_attention_takes_no_values_wider_than_the_keys(check):
    with pytest.raises(BadInputError, match="v_head_dim"):
        check(DEEPSEEK | {"v_head_dim": 256}, f"{SFT} --attn_implementation flash_attention_2")

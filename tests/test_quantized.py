"""Checkpoints that come quantised, and saved adapters."""

import json

import pytest

from willfit.errors import BadInputError, NotModelledError

LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
}
MLP = 3 * 1024 * 2048
LINEARS = 2 * (4 * 1024 * 1024 + MLP)
REST = 2 * (2 * 1024 * 1024 + 5 * 1024)  # bytes of the embeddings, the head and the norms
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
BNB = {"quant_method": "bitsandbytes", "load_in_4bit": True}
W4A16 = {
    "quant_method": "compressed-tensors",
    "ignore": ["lm_head"],
    "config_groups": {"a": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 128}}},
}
GENERATE = "--model m"
SFT = "-- trl sft --model_name_or_path m --dtype bfloat16 --max_length 64"
LORA = f"{SFT} --use_peft"
ADAPTER = {"base_model_name_or_path": "m", "peft_type": "LORA", "r": 32, "target_modules": ["q_proj"]}
AXOLOTL = "base_model: m\nsequence_len: 64\nmicro_batch_size: 1\ngradient_accumulation_steps: 1\n"
FACTORY = "model_name_or_path: m\nstage: sft\ndo_train: true\nfinetuning_type: lora\ncutoff_len: 64\n"
LOAD = "from transformers import *\nfrom peft import *\nmodel = AutoModelForCausalLM.from_pretrained('m'{})\n"


@pytest.fixture
def check(check_files):
    def run(packing, line, gpus="H100", files=(), model=LLAMA):
        config = model | ({"quantization_config": packing} if packing else {})
        return check_files(f"--gpus {gpus} {line}", {"m/config.json": json.dumps(config), **dict(files)})

    return run


def weights(answer):
    return answer["gpu"]["parts"]["weights"]


def messages(answer, code):
    return " ".join(finding["message"] for finding in answer["findings"] if finding["code"] == code)


@pytest.mark.parametrize(
    ("packing", "bits"),
    [
        (GPTQ, 4 + 20 / 128 + 32 / 1280),  # a scale and a zero point for each group, and an index for each input
        (AWQ, 4 + 20 / 128),
        (FP8, 8),
        (BNB, 4 + 32 / 64),
        (BNB | {"bnb_4bit_use_double_quant": True}, 4 + 8 / 64),
        (W4A16, 16 + 16 / 128),
    ],
)
def test_each_format_has_its_size(check, packing, bits):
    assert weights(check(packing, GENERATE)) == pytest.approx(REST + LINEARS * bits / 8, rel=0.006)


@pytest.mark.parametrize(
    ("packing", "key", "bits"),
    [(AWQ, "modules_to_not_convert", 4.16), (FP8, "ignored_layers", 8), (BNB, "llm_int8_skip_modules", 4.5)],
)
def test_modules_that_are_left_alone_keep_16_bits(check, packing, key, bits):
    more = weights(check(packing | {key: ["model.layers.1.mlp"]}, GENERATE)) - weights(check(packing, GENERATE))
    assert more == pytest.approx(MLP * (16 - bits) / 8, rel=0.01)


@pytest.mark.parametrize("release", ["4.50.3", "4.56.2", "5.5.0"])
@pytest.mark.parametrize("packing", [GPTQ, FP8, BNB])
def test_loading_never_reserves_the_unpacked_size(check, packing, release):
    answer = check(packing, f"{GENERATE} --with transformers=={release}")
    assert answer["gpu"]["requested_phases"]["load"] < 0.7 * (REST + 2 * LINEARS)


def test_fp8_is_unpacked_before_ada_and_was_refused_there(check):
    answer = check(FP8, GENERATE, "A100-80GB")
    assert weights(answer) == pytest.approx(REST + 2 * LINEARS, rel=0.001)
    assert "compute capability 8.9" in messages(answer, "unpacked-checkpoint")
    assert messages(check(FP8, GENERATE, "L4"), "unpacked-checkpoint") == ""
    old = check(FP8, f"{GENERATE} --with transformers==4.56.2", "A100-80GB")
    assert "refuses FP8 below" in messages(old, "refused-setting")


def test_mxfp4_needs_its_kernels_and_cannot_train(check):
    mixture = LLAMA | {"model_type": "mixtral", "num_local_experts": 4}

    def run(line, gpus="H100"):
        return check({"quant_method": "mxfp4"}, f"--with transformers==4.57.1 {line}", gpus, model=mixture)

    packed, plain = run(f"--with kernels {GENERATE}"), run(GENERATE)
    assert weights(plain) - weights(packed) == pytest.approx(2 * 4 * MLP * (16 - 4.25) / 8, rel=0.001)
    assert "package kernels" in messages(plain, "unpacked-checkpoint")
    assert "7.5" in messages(run(f"--with kernels {GENERATE}", "V100-32GB"), "unpacked-checkpoint")
    assert "no backward pass" in messages(run(f"--with kernels {LORA}"), "refused-setting")


def test_unpacking_is_named_as_the_cause(check_files):
    line = "--model openai/gpt-oss-20b --gpus RTX4090 --with transformers==4.57.1"
    assert check_files(line)["why"] == "unpacked-checkpoint"
    assert check_files(f"{line} --with kernels")["verdict"] == "fits"


def test_a_script_can_ask_for_unpacked_weights(check):
    code = (
        LOAD.format(", quantization_config=FineGrainedFP8Config(dequantize=True)") + "model.generate(max_new_tokens=4)"
    )
    answer = check(FP8, "a.py", files={"a.py": code})
    assert weights(answer) == pytest.approx(REST + 2 * LINEARS, rel=0.001)
    assert (answer["findings"], answer["unmodelled"]) == ([], [])


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (LORA, {}),
        ("a.yaml", {"a.yaml": AXOLOTL + "adapter: lora\nlora_r: 8\nlora_target_linear: true\ngptq: true"}),
        ("a.yaml", {"a.yaml": FACTORY + "quantization_bit: 4"}),
    ],
)
def test_each_reader_trains_adapters_over_gptq(check, line, files):
    answer = check(GPTQ, line, files=files)
    assert "on 4-bit GPTQ weights" in answer["job"]["summary"]
    assert [finding for finding in answer["findings"] if finding["severity"] == "error"] == []


def test_what_the_stack_refuses_over_packed_weights(check):
    assert messages(check(GPTQ, SFT), "frozen-quantized-model")
    assert "load_in_4bit is refused" in messages(check(AWQ, f"{LORA} --load_in_4bit"), "refused-setting")
    assert "no DoRA" in messages(check(AWQ, f"{LORA} --use_dora"), "refused-setting")
    merging = "--set merge_and_unload=true -- python absent.py --model_name_or_path m --block_size 8 --use_peft"
    assert "cannot merge" in messages(check(GPTQ, merging), "refused-setting")
    modelopt = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    assert "cannot load" in messages(check(modelopt, GENERATE), "refused-setting")


def test_what_is_not_modelled_gets_no_answer(check):
    with pytest.raises(NotModelledError, match="quantised by hqq"):
        check({"quant_method": "hqq"}, GENERATE)
    with pytest.raises(NotModelledError, match="GPTQConfig while loading"):
        check(None, "a.py", files={"a.py": LOAD.format(", quantization_config=GPTQConfig(4)") + "model.generate()"})
    fsdp = (
        "-- accelerate launch --use_fsdp --num_processes 2 run_clm.py --model_name_or_path m --block_size 8 --use_peft"
    )
    with pytest.raises(NotModelledError, match="sharding 4-bit GPTQ"):
        check(GPTQ, fsdp, "2xH100")


def test_an_adapter_leads_to_its_base_and_is_counted(check):
    answer = check(GPTQ, "--model tuned", files={"tuned/adapter_config.json": json.dumps(ADAPTER)})
    assert "4-bit GPTQ weights and an adapter" in answer["job"]["summary"]
    assert weights(answer) - weights(check(GPTQ, GENERATE)) == 2 * 32 * 2048 * 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", AXOLOTL + "adapter: lora\nlora_model_dir: tuned"),
        ("a.yaml", FACTORY + "adapter_name_or_path: tuned"),
        (
            "a.py",
            LOAD.format("") + "model = PeftModel.from_pretrained(model, 'tuned', is_trainable=True)\n"
            "max_length = 64\nTrainer(model, TrainingArguments('out')).train()",
        ),
    ],
)
def test_training_goes_on_with_the_saved_rank_and_targets(check, name, text):
    answer = check(None, name, files={name: text, "tuned/adapter_config.json": json.dumps(ADAPTER)})
    assert answer["model"]["trainable_parameters"] == 2 * 32 * 2048


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"r": "many"}, BadInputError, "r must be"),
        ({"target_modules": [3]}, BadInputError, "must list names"),
        ({"peft_type": "IA3"}, NotModelledError, "IA3"),
        ({"base_model_name_or_path": "tuned"}, BadInputError, "adapter"),
    ],
)
def test_a_bad_adapter_is_named(check, change, error, words):
    with pytest.raises(error, match=words):
        check(None, "--model tuned", files={"tuned/adapter_config.json": json.dumps(ADAPTER | change)})


@pytest.mark.parametrize(
    ("packing", "line"), [(GPTQ, GENERATE), (FP8, GENERATE), (GPTQ, f"{LORA} --lora_target_modules q_proj")]
)
def test_experts_that_all_run_on_every_token_may_be_packed(check, packing, line):
    llama4 = LLAMA | {"model_type": "llama4_text", "num_local_experts": 4, "intermediate_size_mlp": 1024}
    assert weights(check(packing, line, model=llama4)) < 0.7 * weights(check(None, line, model=llama4))

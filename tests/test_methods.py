"""DoRA, partly frozen models, Muon and torchao's optimizers, under each reader that offers them."""

import json

import pytest

from willfit.errors import BadInputError

LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 512,
    "hidden_size": 1024,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
}
MATRICES = 7 * 1024 * 1024
LAYER = MATRICES + 2 * 1024
EMBEDDING = 512 * 1024
ALL = 4 * LAYER + 2 * EMBEDDING + 1024
AXOLOTL = "base_model: m\nsequence_len: 2048\nmicro_batch_size: 1\ngradient_accumulation_steps: 1\nbf16: true\n"
FACTORY = "model_name_or_path: m\nstage: sft\ndo_train: true\ncutoff_len: 2048\npure_bf16: true\n"
SCRIPT = """import torch, torchao
from peft import *
from transformers import *
max_length = 2048
model = AutoModelForCausalLM.from_pretrained("m")
{}
Trainer(model, TrainingArguments("out"), {}).train()
"""
UNSLOTH = """from unsloth import FastLanguageModel
model, _ = FastLanguageModel.from_pretrained("m", max_seq_length=64)
model = FastLanguageModel.get_peft_model(model, r=8, use_dora=True)
SFTTrainer(model=model, args=SFTConfig()).train()
"""
TRL = "model_name_or_path: m\nmax_length: 2048\ndtype: bfloat16\n"


@pytest.fixture
def check(check_files):
    def run(text):
        name = "a.py" if "import" in text else "a.yaml"
        return check_files(f"{name} --gpus H100", {name: text, "m/config.json": json.dumps(LLAMA)})

    return run


@pytest.mark.parametrize(
    "text",
    [
        TRL + "use_peft: true\nuse_dora: true\nlora_r: 8\nlora_target_modules: all-linear",
        AXOLOTL + "adapter: lora\nlora_r: 8\nlora_target_linear: true\npeft_use_dora: true",
        FACTORY + "finetuning_type: lora\nuse_dora: true",
        SCRIPT.format("model = get_peft_model(model, LoraConfig(target_modules='all-linear', use_dora=True))", ""),
        UNSLOTH,
    ],
)
def test_dora_trains_a_magnitude_for_each_output(check, text):
    answer = check(text)
    assert "DoRA of rank 8" in answer["job"]["summary"]
    assert answer["model"]["trainable_parameters"] == 4 * 7 * (8 * 2048 + 1024)


@pytest.mark.parametrize(
    ("code", "trained"),
    [
        ("model.model.embed_tokens.requires_grad_(False)", ALL - EMBEDDING),
        ("model.get_input_embeddings().weight.requires_grad = False", ALL - EMBEDDING),
        ("for p in model.model.layers[:3].parameters(): p.requires_grad = False", ALL - 3 * LAYER),
        ("for n, p in model.named_parameters(): p.requires_grad = 'layers.3.' in n or 'head' in n", LAYER + EMBEDDING),
        (
            "for p in model.parameters(): p.requires_grad = False\n"
            "for layer in model.model.layers[-2:]:\n  for p in layer.parameters(): p.requires_grad = True",
            2 * LAYER,
        ),
        ("model.model.layers[0].requires_grad = False", ALL),  # on a module it is only a new attribute
    ],
)
def test_a_scripts_freezing_is_followed(check, code, trained):
    answer = check(SCRIPT.format(code, ""))
    assert (answer["model"]["trainable_parameters"], answer["unmodelled"]) == (trained, [])


@pytest.mark.parametrize(
    "code",
    [
        "for p in model.parameters(): p.requires_grad = choose(p)",
        "if unknown(): model.lm_head.requires_grad_(False)",
        "model.tower.requires_grad_(False)",
        "head = model.lm_head\nmodel = get_peft_model(model, LoraConfig())\nhead.requires_grad_(True)",
    ],
)
def test_freezing_that_cannot_be_followed_is_listed(check, code):
    assert [line.split()[0] for line in check(SCRIPT.format(code, ""))["unmodelled"]] == ["requires_grad"]


def test_llama_factory_freezes_each_part_of_a_vision_model(check):
    def trained(*thawed):
        parts = ("vision_tower", "multi_modal_projector", "language_model")
        text = FACTORY.replace(": m\n", ": Qwen/Qwen2.5-VL-3B-Instruct\n") + "finetuning_type: full\n"
        answer = check(text + "".join(f"freeze_{part}: {part not in thawed}\n" for part in parts))
        return answer["model"]["trainable_parameters"], answer["model"]["parameters"]

    projector, whole = trained("multi_modal_projector")
    assert projector == 1280 + 5121 * 5120 + 5121 * 2048
    assert trained("vision_tower")[0] + trained("language_model")[0] == whole - projector


def test_a_model_that_is_all_frozen_is_an_error(check):
    with pytest.raises(BadInputError, match="nothing to train"):
        check(SCRIPT.format("model.requires_grad_(False)", ""))


MUON = 2 * (2 * ALL - 4 * MATRICES)
EIGHT_BITS = 2 * ALL * (1 + 4 / 256)


@pytest.mark.parametrize(
    ("text", "state"),
    [
        (TRL + "optim: adamw_torch_8bit", EIGHT_BITS),
        (TRL + "optim: adamw_torch_4bit", 2 * ALL * (1 / 2 + 4 / 256)),
        (AXOLOTL + "optimizer: ao_adamw_fp8", EIGHT_BITS),
        (AXOLOTL + "optimizer: muon\nflash_attention: true", MUON),
        (FACTORY + "finetuning_type: full\nuse_muon: true", MUON),
        (SCRIPT.format("", "optimizers=(torchao.optim.AdamW8bit(model.parameters()), None)"), EIGHT_BITS),
        (SCRIPT.format("", "optimizers=(torch.optim.AdamW(model.parameters()), None)"), 4 * ALL),
    ],
)
def test_each_optimizer_has_its_state(check, text, state):
    answer = check(text)
    assert answer["gpu"]["parts"]["optimizer"] == pytest.approx(state, rel=0.01)
    assert answer["unmodelled"] == []

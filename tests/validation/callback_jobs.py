"""The jobs of test_callback.py. A training stack's Python runs this, and it writes runs.json."""

import contextlib
import io
import json
import sys
from pathlib import Path
from unittest import mock

import peft
import torch
import transformers
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers

import willfit

WORDS = ["<pad>", "<eos>", *(f"w{number}" for number in range(126))]
ROWS = [{"input_ids": list(range(2, 42)), "labels": list(range(2, 42))}] * 12
COMMON = {"output_dir": "out", "max_steps": 2, "use_cpu": True, "report_to": "none", "save_strategy": "no"}


class Steps(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **live):
        print(f"\nstep {state.global_step + 1} begins", file=sys.stderr)


def tokenizer():
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def model(kind=transformers.AutoModelForCausalLM, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return kind.from_config(transformers.LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, **sizes), **options)


def plain(trained=None, rows=ROWS, **arguments):
    args = transformers.TrainingArguments(per_device_train_batch_size=3, **COMMON, **arguments)
    return transformers.Trainer(trained or model(attn_implementation="eager"), args, train_dataset=rows)


def frozen():
    trained = model()
    trained.model.layers[0].requires_grad_(False)
    return plain(trained)


def qlora():
    """PEFT turns checkpointing on, and the arguments have it off."""
    model().save_pretrained("tiny")
    packing = transformers.BitsAndBytesConfig(load_in_4bit=True)
    packed = transformers.AutoModelForCausalLM.from_pretrained(
        "tiny", dtype=torch.bfloat16, device_map="cpu", quantization_config=packing
    )
    return plain(peft.get_peft_model(peft.prepare_model_for_kbit_training(packed), peft.LoraConfig()))


def sft_lora():
    return trl.SFTTrainer(
        model(),
        trl.SFTConfig(per_device_train_batch_size=2, max_length=64, bf16=False, **COMMON),
        train_dataset=Dataset.from_list(ROWS),
        processing_class=tokenizer(),
        peft_config=peft.LoraConfig(r=4, target_modules="all-linear"),
    )


def dpo():
    pairs = Dataset.from_list([{"prompt": "w1 w2", "chosen": " w3 w4", "rejected": " w5"}] * 4)
    args = trl.DPOConfig(per_device_train_batch_size=2, max_length=48, bf16=False, **COMMON)
    return trl.DPOTrainer(model(), ref_model=model(), args=args, train_dataset=pairs, processing_class=tokenizer())


def grpo():
    return trl.GRPOTrainer(
        model(),
        lambda completions, **_: [float(len(completion)) for completion in completions],
        trl.GRPOConfig(per_device_train_batch_size=2, num_generations=2, max_completion_length=4, bf16=False, **COMMON),
        train_dataset=Dataset.from_list([{"prompt": "w1 w2"}] * 4),
        processing_class=tokenizer(),
    )


def run(trainer, gpus="1xA100-80GB", **options):
    callback = willfit.WillfitCallback(gpus=gpus, **options)
    trainer.add_callback(callback)
    trainer.add_callback(Steps())
    error = None
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            trainer.train()
        except RuntimeError as raised:
            error = str(raised)
    return {
        "steps": trainer.state.global_step,
        "trained": sum(parameter.numel() for parameter in trainer.model.parameters() if parameter.requires_grad),
        "said": "\n".join(line for line in said.getvalue().splitlines() if line.strip() and "|" not in line),
        "error": error,
        "report": callback.report,
        "measured": callback.measured,
        "script": callback.script,
    }


def run_with_counters():
    """There is no card, so the callback alone sees a stand-in for torch.cuda."""
    cuda = mock.create_autospec(torch.cuda)
    cuda.max_memory_allocated.return_value, cuda.max_memory_reserved.return_value = 2**29, 2**30
    with mock.patch("willfit.callback.torch", cuda=cuda):
        return run(plain(hub_token="hf_secret"), html="page.html") | {"page": Path("page.html").read_text()}


if __name__ == "__main__":
    classifier = plain(model(transformers.AutoModelForSequenceClassification), [ROWS[0] | {"labels": 1}] * 6)
    runs = {
        "trainer": run(plain()),
        "sft_lora": run(sft_lora()),
        "qlora": run(qlora()),
        "dpo": run(dpo()),
        "grpo": run(grpo()),
        "counters": run_with_counters(),
        "frozen": run(frozen()),
        "too_large": run(plain(), in_use="79.2GiB"),
        "stopped": run(plain(), in_use="79.2GiB", stop_on_oom=True),
        "not_a_language_model": run(classifier),
    }
    Path("runs.json").write_text(json.dumps(runs))

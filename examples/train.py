"""QLoRA with transformers and PEFT. willfit reads this file, and does not run it."""

import argparse

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from trl import SFTConfig, SFTTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Qwen/Qwen3-8B")
parser.add_argument("--rows", type=int, default=2)
options = parser.parse_args()

four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
model = AutoModelForCausalLM.from_pretrained(options.model, torch_dtype=torch.bfloat16, quantization_config=four_bits)
config = SFTConfig(
    output_dir="out",
    per_device_train_batch_size=options.rows,
    gradient_accumulation_steps=16 // options.rows,
    max_length=2048,
)
adapters = LoraConfig(r=16, target_modules="all-linear")
rows = load_dataset("json", data_files="train.jsonl", split="train")
SFTTrainer(model=model, args=config, train_dataset=rows, peft_config=adapters).train()

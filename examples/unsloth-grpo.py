"""GRPO with Unsloth, whose vLLM shares the card with the trainer. willfit reads this file, and does not run it."""

from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer
from unsloth import FastLanguageModel

PROMPT, COMPLETION = 1024, 3072


def is_brief(completions, **_):
    return [1.0 - len(text) / 10_000 for text in completions]


model, tokenizer = FastLanguageModel.from_pretrained(
    "unsloth/Qwen2.5-7B-Instruct-bnb-4bit",
    max_seq_length=PROMPT + COMPLETION,
    fast_inference=True,
    max_lora_rank=32,
    gpu_memory_utilization=0.9,
)
model = FastLanguageModel.get_peft_model(model, r=32)
config = GRPOConfig(
    output_dir="out",
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_generations=8,
    max_prompt_length=PROMPT,
    max_completion_length=COMPLETION,
)
sums = load_dataset("json", data_files="sums.jsonl", split="train")
GRPOTrainer(model=model, processing_class=tokenizer, reward_funcs=is_brief, args=config, train_dataset=sums).train()

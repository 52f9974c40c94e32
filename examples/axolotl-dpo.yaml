# Preference training of a 4-bit Gemma 3 with Axolotl. Nothing here turns gradient checkpointing on.
base_model: google/gemma-3-12b-it
rl: dpo
datasets:
  - path: data/pairs.jsonl
    type: chat_template.default
output_dir: out

load_in_4bit: true
adapter: qlora
lora_r: 32
lora_alpha: 64
lora_target_linear: true

sequence_len: 1536
micro_batch_size: 1
gradient_accumulation_steps: 4
optimizer: adamw_torch_fused
learning_rate: 5.0e-6
bf16: true
flash_attention: true

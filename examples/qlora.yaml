# QLoRA of an 8B model, as `trl sft --config examples/qlora.yaml` would run it.
model_name_or_path: Qwen/Qwen3-8B
dataset_name: trl-lib/Capybara
output_dir: out

dtype: bfloat16
load_in_4bit: true
use_peft: true
lora_r: 16
lora_target_modules: all-linear

max_length: 2048
per_device_train_batch_size: 2
gradient_accumulation_steps: 8

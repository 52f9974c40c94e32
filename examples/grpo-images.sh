#!/bin/bash
# GRPO of a vision model on charts, with every weight trained, on one card.
ROWS=32
trl grpo \
  --model_name_or_path Qwen/Qwen2.5-VL-3B-Instruct \
  --dataset_name data/charts --reward_funcs think_format_reward --output_dir out \
  --dtype bfloat16 --attn_implementation flash_attention_2 \
  --per_device_train_batch_size "$ROWS" --num_generations 8 \
  --max_prompt_length 2048 --max_completion_length 512

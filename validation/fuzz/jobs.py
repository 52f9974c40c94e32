"""A small sound job for each reader, and the folders of core/frameworks that hold its settings' names."""

import json
from typing import NamedTuple

from validation.fuzz.damage import ROOT

MODEL = {"model_type": "llama", "vocab_size": 8192, "hidden_size": 256, "intermediate_size": 512}
MODEL |= {"num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512, "torch_dtype": "bfloat16"}
PACKINGS = [
    {"quant_method": "gptq", "bits": 4, "group_size": 32},
    {"quant_method": "awq", "bits": 4, "group_size": 32},
    {"quant_method": "fp8", "weight_block_size": [32, 32]},
    {"quant_method": "bitsandbytes", "load_in_4bit": True},
    {"quant_method": "mxfp4"},
    {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"num_bits": 4, "group_size": 32}}}},
]
FLAGS = "--model_name_or_path ./config.json --max_length 64"
UNSLOTH = """from unsloth import FastLanguageModel
from trl import *
model, _ = FastLanguageModel.from_pretrained("./config.json", max_seq_length=64, fast_inference={1})
model = FastLanguageModel.get_peft_model(model, r=16)
{0}Trainer(model=model, args={0}Config(per_device_train_batch_size=8)).train()
"""
FILES = {
    "config.json": json.dumps(MODEL).encode(),
    "axolotl.yaml": b"base_model: ./config.json\nsequence_len: 64\nmicro_batch_size: 1\nlora_r: 8\n",
    "factory.yaml": b"model_name_or_path: ./config.json\nfinetuning_type: lora\ncutoff_len: 64\ndo_train: true\n",
    "nemo.yaml": (ROOT / "examples" / "nemo.yaml").read_bytes(),
    "ds.json": b'{"zero_optimization": {"stage": 3}}',
    "sft.py": UNSLOTH.format("SFT", False).encode(),
    "grpo.py": UNSLOTH.format("GRPO", True).encode(),
}


class Job(NamedTuple):
    line: str
    folders: tuple[str, ...]
    prefixes: tuple[str, ...] = ("",)


TRAINER = ("trainer/*", "model_flags", "row_length", "loaders", "images", "cuda_setup")
ZERO = ("deepspeed.", "deepspeed.zero_optimization.", "")
NEMO_1 = "--set model.num_layers=2 --set model.encoder_seq_length=64 --set trainer.devices=4 --set trainer.num_nodes=1"
NEMO_2 = ("", "trainer.", "trainer.strategy.", "model.config.", "data.")
SWIFT = "--model ./config.json --max_length 64"
VERL = (
    "python -m verl.trainer.main_ppo actor_rollout_ref.model.path=./config.json trainer.n_gpus_per_node=4 "
    "algorithm.adv_estimator=grpo actor_rollout_ref.actor.use_dynamic_bsz=True"
)
VERL_ROLES = (*(f"actor_rollout_ref.{role}." for role in ("actor", "model", "rollout", "ref")), "critic.", "")
OPENRLHF = "--with openrlhf==0.9.10 -- deepspeed --module openrlhf.cli.train_"
JOBS = [
    Job(f"--gpus L4 -- trl sft {FLAGS}", ("trl/*", *TRAINER)),
    Job(f"--gpus 2xL4 -- trl dpo {FLAGS} --use_peft --load_in_4bit", ("trl/*", *TRAINER)),
    Job("--gpus L4 -- trl grpo --model_name_or_path ./config.json --use_vllm --vllm_mode colocate", ("trl/grpo*",)),
    Job(f"--gpus 2xL4 -- deepspeed train.py {FLAGS} --deepspeed ds.json", ("deepspeed*",), ZERO),
    Job(
        f"--gpus 2xL4 -- torchrun --nproc_per_node 2 train.py {FLAGS} --fsdp full_shard",
        ("fsdp*", "ranks", "sharding"),
        ("", "fsdp_config.", "launcher."),
    ),
    Job("axolotl.yaml --gpus 2xL4", ("axolotl/*", *TRAINER)),
    Job("factory.yaml --gpus L4", ("llama_factory/*", *TRAINER)),
    Job("sft.py --gpus L4", ("unsloth/*", *TRAINER)),
    Job("grpo.py --gpus L4", ("unsloth/*", "trl/grpo*")),
    Job("--gpus L4 --model ./config.json", ("generate/*", "model_flags")),
    Job("--gpus 2xL4 --model ./config.json -- vllm serve a --max-num-seqs 4", ("vllm/*", "engine_options")),
    Job("--gpus 2xL4 -- python -m sglang.launch_server --model-path ./config.json", ("sglang/*",)),
    Job("--gpus 2xL4 --model ./config.json -- llama-server -m a.gguf", ("llama_cpp/*", "ggml*")),
    Job("--gpus 2xL4 --model ./config.json -- ollama run a", ("ollama/*",), ("", "env.")),
    Job("--gpus 2xL4 --model ./config.json --framework exllamav2 --set bits=4", ("exllama/*",)),
    Job(
        "--gpus 4xH100 --dataset-tokens 1e9 -- torchrun --nproc_per_node 4 pretrain_gpt.py --num-layers 4 "
        "--hidden-size 256 --num-attention-heads 4 --seq-length 64 --vocab-size 1024 --micro-batch-size 1 --bf16 "
        "--train-iters 100 --data-path data",
        ("megatron/*",),
    ),
    Job(
        f"nemo.yaml --gpus 4xH100 --dataset-size 1TB {NEMO_1}",
        ("nemo/nemo1*", "nemo/data", "megatron/*"),
        ("model.", "model.", "model.data.", "model.optim.", "trainer.", ""),
    ),
    Job(
        "--gpus 8xH100 --set model.config.num_layers=2 -- nemo llm pretrain --factory llama3_8b",
        ("nemo/nemo2*", "nemo/data", "megatron/*"),
        NEMO_2,
    ),
    Job(f"--gpus 2xL4 -- NPROC_PER_NODE=2 swift sft {SWIFT}", ("swift/*", *TRAINER)),
    Job(f"--gpus L4 -- swift rlhf --rlhf_type grpo --num_generations 2 {SWIFT}", ("swift/*",)),
    Job(f"--gpus 4xH100 -- NPROC_PER_NODE=4 megatron sft {SWIFT}", ("swift/*", "megatron/*")),
    Job(f"--gpus 4xH100 -- {VERL}", ("verl/*",), VERL_ROLES),
    Job(f"--gpus 4xH100 -- {VERL} actor_rollout_ref.actor.strategy=megatron", ("verl/*",), VERL_ROLES),
    Job(f"--gpus 2xL4 {OPENRLHF}sft --pretrain ./config.json --max_len 64", ("openrlhf/*",)),
    Job(
        f"--gpus 8xH100 {OPENRLHF}ppo_ray --pretrain ./config.json --reward_pretrain ./config.json "
        "--colocate_all_models",
        ("openrlhf/*",),
    ),
    Job(
        "--gpus 2xH100 -- uv run examples/run_grpo.py policy.model_name=./config.json cluster.gpus_per_node=2",
        ("nemo_rl/*",),
        ("policy.", "policy.dtensor_cfg.", "policy.megatron_cfg.", "policy.generation.", "grpo."),
    ),
    Job(
        "--gpus L4 --with trl==0.23.1 -- python ppo.py "
        "--sft_model_path ./config.json --reward_model_path ./config.json",
        ("trl/ppo",),
    ),
    Job(
        "--gpus 2xL4 -- tune run --nproc_per_node 2 lora_finetune_distributed --config qwen2_5/0.5B_lora",
        ("torchtune/*",),
        ("", "model.", "optimizer.", "loss."),
    ),
    Job(
        "--gpus 4xH100 -- torchrun --nproc_per_node 4 -m torchtitan.train --model.flavor debugmodel", ("torchtitan/*",)
    ),
    Job("--gpus 8xH100 -- MODULE=llama3 CONFIG=llama3_debugmodel ./run_train.sh", ("torchtitan/*",)),
]

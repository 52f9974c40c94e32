"""Checks the tracer itself: the same tiny jobs, hollow and with real kernels on the CPU."""

import shlex

from validation.stacks import Stack
from validation.tracing import TraceJob, Tracer

TOLERANCE = 0.5  # percent
SHAPES = {
    "vocab_size": 4096,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "n_embd": 128,
    "n_layer": 2,
    "n_head": 2,
    "max_position_embeddings": 1024,
}
# Eager attention, because the CPU's fused kernel has buffers of its own.
COMMON = "--dtype float32 --attn_implementation eager"
TRAINING = f"{COMMON} --per_device_train_batch_size 2 --bf16 false --optim adamw_torch"
JOBS = [
    ("llama", f"python run_clm.py {TRAINING} --block_size 256"),
    (
        "gpt2",
        f"python run_clm.py {TRAINING} --block_size 256 --gradient_checkpointing true --gradient_accumulation_steps 2",
    ),
    ("qwen3", f"trl sft {TRAINING} --max_length 256 --use_peft --lora_target_modules all-linear"),
    ("gemma3_text", f"trl sft {TRAINING} --max_length 256 --gradient_checkpointing false"),
    ("mistral", f"trl dpo {TRAINING} --max_length 256"),
    ("llama", f"generate {COMMON} --batch_size 4 --max_new_tokens 4"),
]


def run(stack: Stack) -> bool:
    errors = []
    with Tracer(stack) as tracer:
        for model_type, command in JOBS:
            job = TraceJob(shlex.split(command), SHAPES | {"model_type": model_type})
            hollow, real = (
                max(tracer.trace(job._replace(engine=engine)).phases.values()) for engine in ("hollow-cpu", "real-cpu")
            )
            errors.append(100 * (hollow / real - 1))
            name = f"{stack.name} {model_type}, {command.partition(' --')[0]}"
            print(f"{name}: traced {hollow:,}, real {real:,}, {errors[-1]:+.2f}%", flush=True)
    return max(map(abs, errors)) <= TOLERANCE

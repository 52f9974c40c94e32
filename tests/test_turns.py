import pytest

VERL = """
    #!/bin/bash
    ACTOR=(actor_rollout_ref.actor.use_dynamic_bsz=True
           actor_rollout_ref.actor.ppo_max_token_len_per_gpu=${BUDGET:-8192})
    ray job submit --no-wait --runtime-env=env.yaml -- python3 -m verl.trainer.main_ppo \\
        algorithm.adv_estimator=grpo "${ACTOR[@]}" \\
        actor_rollout_ref.model.path=Qwen/Qwen3-1.7B actor_rollout_ref.rollout.name=vllm \\
        actor_rollout_ref.rollout.gpu_memory_utilization=0.8 trainer.n_gpus_per_node=2 "$@"
"""
OPENRLHF = """
    read -r -d '' commands <<EOF
    openrlhf.cli.train_sft --model.model_name_or_path Qwen/Qwen3-1.7B --train.micro_batch_size 1 --data.max_len 8192
    EOF
    deepspeed --module $commands
"""


def test_verl_fails_as_its_engine_wakes_beside_the_optimizer(check_files):
    answer = check_files("job.sh --gpus 2xA100-40GB --with verl==0.6.1", {"job.sh": VERL})
    assert (answer["verdict"], answer["basis"], answer["unmodelled"]) == ("oom", "source", [])
    idle = next(finding for finding in answer["findings"] if finding["code"] == "idle-state")
    assert "actor_rollout_ref.actor.fsdp_config.optimizer_offload" in idle["settings"]


@pytest.mark.parametrize(
    ("script", "options"),
    [(VERL, "--with verl==0.6.1"), (OPENRLHF, "--with openrlhf==0.11.0")],
    ids=["verl", "openrlhf"],
)
def test_a_written_plan_fits(willfit, check_files, script, options):
    machine = f"--gpus 2xA100-40GB {options}"
    assert check_files(f"job.sh {machine}", {"job.sh": script})["verdict"] == "oom"
    plan = willfit(f"plan job.sh {machine} --no-environment --json --write fixed.sh").json["plans"][0]
    assert plan["keeps_training_math"]
    assert check_files(f"fixed.sh {machine}")["gpu"] == plan["check"]["gpu"]


def test_a_typed_command_may_go_through_ray(check_files):
    line = "python3 -m verl.trainer.main_ppo actor_rollout_ref.model.path=Qwen/Qwen3-0.6B algorithm.adv_estimator=grpo"
    answer = check_files(f"--gpus 8xH100 -- ray job submit --address=auto -- {line}")
    assert (answer["job"]["framework"], answer["job"]["ranks"]) == ("verl", 8)

import pytest

from willfit.errors import BadInputError

VERL = """
    #!/bin/bash
    ACTOR=(actor_rollout_ref.actor.use_dynamic_bsz=True
           actor_rollout_ref.actor.ppo_max_token_len_per_gpu=${BUDGET:-$(((1024 + 3072) * 2))})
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
NEMO_SFT = """
    uv run examples/run_sft.py policy.model_name=Qwen/Qwen3-0.6B policy.megatron_cfg.enabled=true \\
        policy.max_total_sequence_length=16384 cluster.gpus_per_node=2
"""
TRL_PPO = """
    torchrun --nproc_per_node 2 ppo.py --sft_model_path Qwen/Qwen3-0.6B --reward_model_path Qwen/Qwen3-0.6B \\
        --per_device_train_batch_size 16 --gradient_accumulation_steps 1 --response_length 128
"""


def test_verl_fails_as_its_engine_wakes_beside_the_optimizer(check_files):
    answer = check_files("job.sh --gpus 2xA100-40GB --with verl==0.6.1", {"job.sh": VERL})
    assert (answer["verdict"], answer["basis"], answer["unmodelled"]) == ("oom", "source", [])
    idle = next(finding for finding in answer["findings"] if finding["code"] == "idle-state")
    assert "actor_rollout_ref.actor.fsdp_config.optimizer_offload" in idle["settings"]


@pytest.mark.parametrize(
    ("script", "options"),
    [
        (VERL, "--with verl==0.6.1"),
        (OPENRLHF, "--with openrlhf==0.11.0"),
        (NEMO_SFT, ""),
        (TRL_PPO, "--with trl==0.23.1"),
    ],
    ids=["verl", "openrlhf", "nemo-rl", "trl"],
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


NEMO_RL = {
    "recipes/job.yaml": """
        defaults: ../base.yaml
        policy:
          model_name: Qwen/Qwen3-1.7B
          max_total_sequence_length: 2048
        cluster: {gpus_per_node: 8}
    """,
    "base.yaml": """
        grpo: {num_prompts_per_step: 32}
        policy:
          train_micro_batch_size: 2
          sequence_packing:
            enabled: true
            train_mb_tokens: ${mul:${policy.max_total_sequence_length}, ${policy.train_micro_batch_size}}
    """,
}


def test_nemo_rl_inherits_its_config_under_either_backend(check_files):
    line = "--gpus 8xH100 -- uv run examples/run_grpo.py --config recipes/job.yaml"
    sharded = check_files(line, NEMO_RL)
    assert "micro batches of 4,096 tokens" in sharded["job"]["summary"]
    megatron = check_files(f"{line} policy.megatron_cfg.enabled=true policy.megatron_cfg.tensor_model_parallel_size=2")
    assert "Megatron as tensor 2 x data 4" in megatron["job"]["summary"]
    for answer in sharded, megatron:
        assert (answer["verdict"], answer["unmodelled"]) == ("fits", [])
        assert answer["gpu"]["parts"].get("optimizer", 0) == 0  # it is offloaded while the engine is awake
    apart = check_files(f"{line} policy.generation.colocated.enabled=false")
    assert (apart["job"]["ranks"], apart["engine"]) == (7, None)
    split = check_files(f"{line} policy.dtensor_cfg.tensor_parallel_size=2 policy.dtensor_cfg.sequence_parallel=true")
    assert (split["model"], split["unmodelled"]) == (sharded["model"], [])
    assert split["gpu"]["phases"]["backward"] < sharded["gpu"]["phases"]["backward"]
    dense = check_files(f"{line} policy.dtensor_cfg.expert_parallel_size=2")
    assert "refused-setting" in [finding["code"] for finding in dense["findings"]]


def test_the_rollout_of_trls_ppo_keeps_every_score_three_times(check_files):
    def rollout(accumulation):
        flags = "--sft_model_path Qwen/Qwen3-0.6B --reward_model_path Qwen/Qwen3-0.6B --response_length 256"
        batch = f"--per_device_train_batch_size 1 --gradient_accumulation_steps {accumulation}"
        line = f"python ppo.py {flags} {batch} --local_rollout_forward_batch_size 1"
        return check_files(f"--gpus H100 --with trl==0.23.1 -- {line}")["gpu"]["requested_phases"]["rollout"]

    assert rollout(32) - rollout(16) == 3 * 16 * 256 * 151936 * 4


def nemo_rl_step(check_files, overrides, block="sft: {seed: 1}"):
    config = f"{block}\npolicy: {{model_name: Qwen/Qwen3-0.6B, max_total_sequence_length: 4096}}"
    return check_files(f"--gpus H100 -- python run.py --config job.yaml {overrides}", {"job.yaml": config})


def test_nemo_rls_chunks_leave_the_logits_and_their_gradient_in_16_bits(check_files):
    megatron = "policy.megatron_cfg.enabled=true policy.megatron_cfg.activation_checkpointing=true"
    logits = 4096 * 151936
    assert nemo_rl_step(check_files, megatron)["gpu"]["parts"]["logits"] == pytest.approx(12 * logits, rel=0.01)
    chunked = f"{megatron} policy.logprob_chunk_size=256"
    assert "refused-setting" in [finding["code"] for finding in nemo_rl_step(check_files, chunked)["findings"]]
    answer = nemo_rl_step(check_files, f"{chunked} policy.megatron_cfg.defer_fp32_logits=true")
    assert answer["gpu"]["parts"]["logits"] == pytest.approx((4 + 24 / 16) * logits, rel=0.01)


def test_a_pair_of_nemo_rls_dpo_is_two_rows(check_files):
    pair = nemo_rl_step(check_files, "", "dpo: {seed: 1}")
    rows = nemo_rl_step(check_files, "policy.train_micro_batch_size=2")
    assert pair["gpu"]["requested_phases"]["backward"] == rows["gpu"]["requested_phases"]["backward"]


def test_nemo_rls_teacher_is_on_the_card_only_as_it_scores(check_files):
    def phases(teacher):
        block = f"distillation: {{seed: 1}}\nteacher: {{model_name: Qwen/{teacher}}}"
        return nemo_rl_step(check_files, "", block)["gpu"]["requested_phases"]

    assert (
        "teacher"
        in nemo_rl_step(check_files, "", "distillation: {seed: 1}\nteacher: {model_name: Qwen/Qwen3-0.6B}")["job"][
            "summary"
        ]
    )
    small, large = phases("Qwen3-0.6B"), phases("Qwen3-4B")
    assert large["score"] - small["score"] > 4 * 3.4e9
    assert large["backward"] == pytest.approx(small["backward"], rel=0.001)


def test_a_recipe_of_nemo_rl_may_only_name_its_parent(check_files):
    files = {**NEMO_RL, "recipes/small.yaml": "defaults: job.yaml\ncluster: {gpus_per_node: 4}"}
    assert check_files("recipes/small.yaml --gpus 4xH100", files)["job"]["framework"] == "nemo-rl"


def test_trls_ppo_is_read_from_its_flags_where_its_script_is_at_hand(check_files):
    files = {"job.sh": TRL_PPO, "ppo.py": "from trl import PPOTrainer\nPPOTrainer().train()"}
    assert check_files("job.sh --gpus 2xH100 --with trl==0.23.1", files)["job"]["summary"].count("PPO") == 1


def test_nemo_rls_fused_loss_makes_no_whole_logits(check_files):
    fused = "policy.megatron_cfg.enabled=true policy.megatron_cfg.use_linear_ce_fusion_loss=true"
    answer = nemo_rl_step(check_files, fused)
    assert answer["unmodelled"] == []
    assert 0 < answer["gpu"]["parts"]["logits"] < 4 * 4096 * 151936


def mixture_step(check_files, overrides):
    config = """
        sft: {seed: 1}
        policy: {model_name: Qwen/Qwen3-30B-A3B, hf_config_overrides: {num_hidden_layers: 4}}
        cluster: {gpus_per_node: 8}
    """
    answer = check_files(f"--gpus 8xH100 -- python run.py --config job.yaml {overrides}", {"job.yaml": config})
    assert answer["unmodelled"] == []
    return answer


@pytest.mark.parametrize(
    ("keywords", "state_bytes"), [("", 12), ("store_param_remainders=true", 10), ("exp_avg_dtype=torch.bfloat16", 10)]
)
def test_automodels_dealt_experts_are_bfloat16_beside_master_weights(check_files, keywords, state_bytes):
    adam = "policy.optimizer.name=transformer_engine.pytorch.optimizers.fused_adam.FusedAdam"
    kwargs = " ".join(f"policy.optimizer.kwargs.{pair}" for pair in ["master_weights=true", *keywords.split()])
    answer = mixture_step(check_files, f"policy.dtensor_cfg.expert_parallel_size=8 {adam} {kwargs}")
    share = answer["model"]["parameters"] / 8
    assert answer["gpu"]["parts"]["weights"] == pytest.approx(2 * share, rel=0.01)
    assert answer["gpu"]["parts"]["optimizer"] == pytest.approx(state_bytes * share, rel=0.01)


def test_deep_eps_buffers_hold_256_tokens_from_each_card_in_ten_channels(check_files):
    def need(dispatcher):
        degrees = "policy.megatron_cfg.enabled=true policy.megatron_cfg.expert_model_parallel_size=8"
        answer = mixture_step(check_files, f"{degrees} policy.megatron_cfg.moe_token_dispatcher_type={dispatcher}")
        return sum(answer["gpu"]["parts"].values())

    assert need("flex") - need("alltoall") == pytest.approx(2**25 + 10 * 8 * 256 * (2 * 2048 + 2048), rel=0.02)


@pytest.mark.parametrize(
    "backend",
    ["engine=veomni", "engine=veomni engine.expert_parallel_size=4", "engine=automodel engine.ep_size=4"],
)
def test_verls_other_backends_shard_all_the_experts(check_files, backend):
    model = "model.path=Qwen/Qwen3-30B-A3B +model.override_config.num_hidden_layers=4"
    answer = check_files(f"--gpus 8xH100 -- torchrun --nproc_per_node 8 -m verl.trainer.sft_trainer {model} {backend}")
    width = 2 if "automodel" in backend else 4
    assert answer["unmodelled"] == []
    assert answer["gpu"]["parts"]["weights"] == pytest.approx(width * answer["model"]["parameters"] / 8, rel=0.01)


def test_a_model_that_two_roles_lack_is_asked_for_once(check_files):
    line = "deepspeed --module openrlhf.cli.train_ppo_ray --pretrain Qwen/Qwen3-0.6B"
    with pytest.raises(BadInputError) as refusal:
        check_files(f"--gpus 8xH100 --with openrlhf==0.9.10 -- {line}")
    assert refusal.value.message.count("--set reward_pretrain=") == 1

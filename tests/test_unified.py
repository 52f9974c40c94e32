import pytest

from willfit.errors import BadInputError, NotModelledError

GIB = 2**30
SERVER = "-- llama-server -m Qwen3-32B-Q4_K_M.gguf -c 16384"
SFT = "--with trl==0.23.1 -- trl sft --model_name_or_path Qwen/Qwen3-0.6B --max_length 256"


def need(answer):
    return answer["gpu"]["capacity_bytes"] - answer["gpu"]["headroom_bytes"]


def test_on_a_spark_what_is_offloaded_stays_in_the_same_memory(check_files):
    offload = '{"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}'
    line = f"{SFT} --deepspeed ds.json".replace("trl sft", "deepspeed sft.py")
    spark, apart = (check_files(f"--gpus {gpus} {line}", {"ds.json": offload}) for gpus in ("DGX-Spark", "121.69GiB"))
    assert apart["unified"] is None
    assert spark["unified"]["host_share_bytes"] > 12 * spark["model"]["parameters"]
    assert need(spark) - need(apart) == pytest.approx(spark["unified"]["host_share_bytes"], rel=0.01)
    assert spark["gpu"]["in_use_bytes"] == 0
    assert spark["host"]["capacity_bytes"] == spark["gpu"]["capacity_bytes"] == spark["unified"]["capacity_bytes"]


def test_an_engines_share_must_leave_room_for_the_host(check_files):
    line = "--with vllm==0.10.2 -- vllm serve Qwen/Qwen3-0.6B --gpu-memory-utilization 0.9"
    old = line + " --swap-space 20 --enforce-eager"
    assert check_files(f"--gpus 121.69GiB --set env.VLLM_USE_V1=0 {old}")["verdict"] == "fits"
    assert check_files(f"--machine dgx-spark --set env.VLLM_USE_V1=0 {old}")["verdict"] == "oom"


def test_a_mac_is_judged_by_metals_limit(check_files, willfit):
    run = willfit(f"check --gpus M2Max-32GB --no-environment {SERVER} -ngl 99")
    assert "the GPU may use 21.3 of the M2Max-32GB's 32.0" in run.out
    assert run.status == 1
    assert check_files(f"--gpus M2Max-32GB {SERVER}")["engine"]["gpu_layers"] < 65
    assert check_files(f"--gpus M2Max-32GB --wired-limit 26GiB {SERVER} -ngl 99")["verdict"] == "fits"
    assert check_files(f"--gpus 'Apple M4 Max 64 GB' {SERVER}")["unified"]["gpu_limit_bytes"] == 48 * GIB


def test_other_programs_on_a_mac_count_against_its_ram(check_files):
    verdicts = [
        check_files(f"--gpus Mac-36GB --in-use {size} {SERVER} -ngl 99")["verdict"] for size in ("8GiB", "16GiB")
    ]
    assert verdicts == ["fits", "oom"]


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        (f"--gpus M4Max {SERVER}", BadInputError, "add its memory"),
        (f"--gpus 2xGB10 {SERVER}", BadInputError, "add --nodes"),
        (f"--gpus L4 --wired-limit 8GiB {SERVER}", BadInputError, "only a Mac"),
        (f"--gpus M1-16GB --wired-limit 17GiB {SERVER}", BadInputError, "within the Mac's"),
        (f"--gpus M1-16GB {SFT}", NotModelledError, "only llama.cpp and Ollama"),
    ],
)
def test_what_such_a_machine_cannot_be_is_refused(check_files, line, error, message):
    with pytest.raises(error, match=message):
        check_files(line)

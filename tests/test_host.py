"""Data loaders, Megatron's indices and /dev/shm."""

import os
import struct

import pytest

from validation.loaders import write_index

GIB = 2**30
MEGATRON = (
    "-- torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 4 --hidden-size 512 --num-attention-heads 8 --bf16 "
    "--seq-length 4096 --max-position-embeddings 4096 --micro-batch-size 1 --global-batch-size 1024 --vocab-size 32000 "
    "--no-create-attention-mask-in-dataloader --train-iters 1000 --split 1,0,0 --num-workers 4"
)
SFT = "-- trl sft --model_name_or_path Qwen/Qwen3-0.6B --use_peft --dtype bfloat16 --max_length 1024"
AXOLOTL = "base_model: Qwen/Qwen3-0.6B\nsequence_len: 2048\nmicro_batch_size: 2\nbf16: true\n"


@pytest.fixture
def megatron(willfit):
    def run(options="", flags="--data-path corpus"):
        return willfit(f"check --gpus 8xH100-80GB --with megatron-core==0.15.0 {options} {MEGATRON} {flags}")

    return run


def finding(answer, code):
    return next(found for found in answer["findings"] if found["code"] == code)


def test_spawned_workers_fill_the_node_and_the_report_says_what_each_costs(megatron):
    options = "--host-ram 1TiB --dataset-tokens 5e12 --set start_method=spawn"
    run = megatron(options)
    report = " ".join(run.out.split())
    assert run.status == 1
    assert report.startswith("WILL NOT FIT: a node needs")
    # 5e9 documents of 8 bytes, and 1.22e9 samples of 20.
    assert "own copy of the sample indices: 60.0 GiB" in report
    assert "8 ranks x 4 workers x 60.0 GiB" in report
    assert "set_start_method('fork')" in report
    assert "Not counted: page cache" in report

    answer = megatron(f"{options} --json").json
    assert (answer["limit"], answer["why"], answer["host"]["failing_phase"]) == ("host", "spawned-workers", "data")
    assert sum(answer["host"]["parts"].values()) == answer["host"]["peak_bytes"]
    assert finding(answer, "spawned-workers")["settings"] == ["num_workers"]


def test_the_same_workers_fit_when_forked_and_the_report_says_which_python_forks(megatron):
    answer = megatron("--host-ram 1TiB --dataset-tokens 5e12 --json").json
    assert answer["verdict"] == "fits"
    assert answer["host"]["page_cache_bytes"] > 1e13 > answer["host"]["capacity_bytes"]
    assert any("From 3.14 each copies 60.0 GiB" in sentence for sentence in answer["assumptions"])


def test_only_the_first_tensor_rank_of_the_outer_stages_has_a_loader(megatron):
    flags = "--mock-data --tensor-model-parallel-size 2 --pipeline-model-parallel-size 4"
    answer = megatron("--json", flags).json
    assert answer["host"]["loaders"]["ranks"] == 2
    assert answer["unmodelled"] == []


def test_every_spelling_of_a_size_gives_one_answer(megatron):
    spellings = ["tokens 5e12", "tokens 5T", "tokens '5000B tokens'", "tokens 5,000,000,000,000", "size 10TB"]
    assert len({megatron(f"--json --dataset-{size}").json["host"]["peak_bytes"] for size in spellings}) == 1


@pytest.mark.parametrize("size", ["tokens 20TB", "tokens 1,5T", "tokens 0", "tokens nan", "size 5e12", "size 0GB"])
def test_a_size_that_is_none_is_refused(megatron, size):
    run = megatron(f"--dataset-{size}")
    assert run.status == 2
    assert f"--dataset-{size.split()[0]}: " in run.err


def test_index_files_count_in_place_of_the_stated_size(megatron, tmp_path):
    write_index(tmp_path / "corpus.idx", 10**6, 8 * 10**9)
    answer = megatron("--dataset-tokens 5e12 --set start_method=spawn --json").json
    samples = (8 * 10**9 - 1) // 4096
    assert answer["host"]["parts"]["index_copies"] == 32 * (8 * 10**6 + 12 * samples + 8)
    assert "The .idx files hold 8 billion tokens, and count in place of --dataset-tokens." in answer["assumptions"]


def test_a_missing_file_of_a_blend_is_said_to_be_like_the_others(megatron, tmp_path):
    write_index(tmp_path / "a.idx", 10**6, 10**10)
    (tmp_path / "blend.txt").write_bytes(b"\xef\xbb\xbf0.5 a\r\n0.5 b\r\n")
    partly = megatron("--json", "--data-args-path blend.txt").json
    write_index(tmp_path / "b.idx", 10**6, 10**10)
    wholly = megatron("--json", "--data-path 0.5 a 0.5 b").json
    assert partly["host"]["peak_bytes"] == wholly["host"]["peak_bytes"]
    assert any("1 of the 2 .idx files were not found" in sentence for sentence in partly["assumptions"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda whole: whole[:-100], "cut short: its 1,000 documents take 20,042 bytes, and it has 19,942"),
        (lambda whole: whole[:20], "cut short: it has 20 bytes"),
        (lambda whole: b"", "cut short: it has 0 bytes"),
        (lambda whole: b"\xfftOc" + whole, "not one of Megatron's index files"),
        (lambda whole: b"TNTIDX\0\0" + whole, "old lazy or cached format"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda whole: whole[:9] + struct.pack("<Q", 2) + whole[17:], "has version 2"),
        (lambda whole: whole[:18] + b"\xff" * 8 + whole[26:], "impossible token type or count"),
        (lambda whole: whole[:34] + bytes(len(whole) - 34), "impossible length or place"),
    ],
)
def test_a_cut_or_foreign_index_is_named(megatron, tmp_path, change, cause):
    path = tmp_path / "corpus.idx"
    write_index(path, 1000, 10**6)
    path.write_bytes(change(path.read_bytes()))
    error = megatron("--json").json["error"]
    assert error["where"] == "corpus.idx"
    assert cause in error["message"]


def test_data_that_is_shorter_than_its_index_is_named(megatron, tmp_path):
    write_index(tmp_path / "corpus.idx", 1000, 10**6)
    (tmp_path / "corpus.bin").touch()
    assert megatron("--json").json["error"]["where"] == "corpus.bin"
    os.truncate(tmp_path / "corpus.bin", 2 * 10**6)
    assert megatron().status == 0


def test_a_prefix_with_its_ending_is_an_error_of_the_job(megatron, tmp_path):
    write_index(tmp_path / "corpus.idx", 1000, 10**6)
    assert finding(megatron("--json", "--data-path corpus.bin").json, "refused-setting")["fix"] == "Write corpus."


@pytest.mark.parametrize("flags", ["--data-path a --split 1,2,3,4", "--data-path 0 a 0 b"])
def test_shares_that_megatron_cannot_use_are_refused(megatron, flags):
    assert megatron("", flags).status == 2


def test_weights_that_do_not_pair_up_are_an_error_of_the_job(megatron):
    assert "do not pair up" in finding(megatron("--json", "--data-path 1 a 2").json, "refused-setting")["message"]


def test_a_list_of_files_that_is_not_here_is_named(megatron):
    assert "Assumed: blend.txt is not here" in megatron("", "--data-args-path blend.txt").out


def test_indices_can_fill_the_node_without_any_copy(megatron):
    answer = megatron("--json --host-ram 100GiB --dataset-tokens 15T").json
    assert (answer["verdict"], answer["why"]) == ("oom", "loader-ram")
    assert finding(answer, "loader-ram")["fix"].startswith("Build them beforehand")


def test_a_small_shm_is_a_limit_of_its_own_and_its_fix_works(willfit):
    def check(shm):
        job = f"{SFT} --dataloader_num_workers 8 --dataloader_prefetch_factor 64 --dataloader_pin_memory false"
        return willfit(f"check --gpus H100-80GB --shm {shm} --json {job}").json

    answer = check("64MiB")
    assert (answer["verdict"], answer["limits"], answer["why"]) == ("tight", ["shm"], "small-shm")
    assert answer["shm"]["peak_bytes"] == (8 * 64 + 1) * 3 * 8 * 1024 * 8
    assert "--shm-size=1g" in finding(answer, "small-shm")["fix"]
    assert (check("1GiB")["verdict"], check("1MiB")["verdict"]) == ("fits", "oom")


def test_nccl_needs_shm_even_without_workers(willfit):
    job = SFT.replace("trl sft", "torchrun --nproc_per_node 4 sft.py")
    run = willfit(f"check --gpus 4xH100-80GB --shm 64MiB {job}")
    assert run.out.startswith("TIGHT: a node needs up to 256 MiB of /dev/shm, and has 64 MiB.")
    assert "NCCL" in run.out


@pytest.mark.parametrize(
    ("version", "more", "workers"),
    [("0.10.0", "", 0), ("0.11.0", "", 16), ("0.11.0", "dataloader_pin_memory: true", 0)],
)
def test_axolotl_starts_workers_unasked_from_0_11(willfit, tmp_path, version, more, workers):
    (tmp_path / "job.yaml").write_text(AXOLOTL + more)
    answer = willfit(f"check job.yaml --gpus 4xH100-80GB --with axolotl=={version} --json").json
    assert answer["host"]["loaders"]["workers"] == workers


def test_prefetched_images_fill_the_ram(willfit):
    job = SFT.replace("Qwen3-0.6B", "Qwen2.5-VL-3B-Instruct").replace("1024", "4096 --lora_target_modules q_proj")
    flags = "--per_device_train_batch_size 2 --dataloader_num_workers 8 --dataloader_prefetch_factor 128"
    answer = willfit(f"check --gpus H100-80GB --host-ram 32GiB --image-size 1344x1344 --json {job} {flags}").json
    assert (answer["limit"], answer["why"]) == ("host", "loader-ram")
    assert finding(answer, "loader-ram")["fix"].startswith("Set dataloader_prefetch_factor to 2")
    assert answer["host"]["pinned_bytes"] > 32 * GIB


def test_windows_spawns_its_workers(willfit):
    line = f"check --gpus RTX4090 --json --os {{}} {SFT} --dataloader_num_workers 4"
    linux, windows = (willfit(line.format(system)).json["host"]["loaders"] for system in ("linux", "windows"))
    assert (linux["start_method"], windows["start_method"]) == ("fork", "spawn")
    assert windows["worker_bytes"] > 20 * linux["worker_bytes"]


@pytest.mark.parametrize("flag", ["dataloader_prefetch_factor 2", "dataloader_persistent_workers true"])
def test_what_needs_workers_is_refused_without_them(willfit, flag):
    answer = willfit(f"check --gpus H100-80GB --json {SFT} --{flag}").json
    assert finding(answer, "refused-setting")["settings"] == flag.split()[:1]


def test_a_scripts_start_method_is_followed(willfit, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch, trl\n"
        "torch.multiprocessing.set_start_method('spawn', force=True)\n"
        "trl.SFTTrainer('Qwen/Qwen3-0.6B', args=trl.SFTConfig(dataloader_num_workers=2)).train()\n"
    )
    answer = willfit("check train.py --gpus H100-80GB --json").json
    assert (answer["host"]["loaders"]["start_method"], answer["unmodelled"]) == ("spawn", [])


@pytest.mark.parametrize(("limit", "verdict"), [("", "oom"), ("--file-cache-max-size-mb 1024", "fits")])
def test_a_buckets_cache_in_ram_counts_up_to_its_limit(willfit, tmp_path, limit, verdict):
    mount = f"gcsfuse --cache-dir /dev/shm/cache --file-cache-cache-file-for-range-read {limit} bucket /data"
    (tmp_path / "job.sh").write_text(f"{mount}\n{MEGATRON[3:]} --data-path /data/corpus\n")
    answer = willfit("check job.sh --gpus 8xH100-80GB --host-ram 1TiB --dataset-size 4TB --json").json
    assert answer["verdict"] == verdict
    if limit:
        assert answer["host"]["parts"]["file_cache"] == GIB
    else:
        assert finding(answer, "loader-ram")["where"] == "job.sh:1"

// To add a kind of failure, add a row with the fewest lines that show it.
#include <gmock/gmock.h>

#include "testing/logs.h"

namespace willfit {
namespace {

using enum Cause;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

struct Row {
  Cause cause;
  std::string log;
};

void expect_causes(std::initializer_list<Row> rows) {
  for (const Row& row : rows) EXPECT_EQ(name_of(diagnose_text(row.log).cause), name_of(row.cause)) << row.log;
}

TEST(Causes, FollowFromTheStack) {
  const std::string step = frame("transformers/trainer.py", "training_step", "loss = self.compute_loss(model, inputs)");
  const std::string model = "transformers/models/llama/modeling_llama.py";
  const std::string linear = frame("torch/nn/modules/linear.py", "forward", "return F.linear(input, self.weight)");
  expect_causes({
      {weights, frame("transformers/modeling_utils.py", "from_pretrained", "cls._load_pretrained_model(") + refusal()},
      {weights,
       frame("peft/utils/other.py", "prepare_model_for_kbit_training", "p.data.to(torch.float32)") + refusal()},
      {optimizer, frame("torch/optim/adamw.py", "_init_group", "torch.zeros_like(p)") + refusal(0.1)},
      {optimizer, frame("deepspeed/runtime/zero/stage3.py", "_create_fp32_partitions", "clone().float()") + refusal()},
      {activations, step + frame(model, "forward", "out = self.act_fn(self.gate_proj(x))") + linear + refusal()},
      {logits, step + frame(model, "forward", "scores = self.lm_head(hidden_states)") + linear + refusal()},
      {attention, step + frame(model, "eager_attention_forward", "w = softmax(w, dim=-1)") + refusal()},
      {activations, step + frame("flash_attn/flash_attn_interface.py", "_forward", "out = cuda.fwd(") + refusal()},
      {kv_cache, frame("transformers/cache_utils.py", "update", "self.keys = torch.cat([self.keys, new])") + refusal()},
      {gather, frame("torch/distributed/distributed_c10d.py", "all_gather", "work = group.allgather(") + refusal(0.3)},
      {eval_accumulation,
       frame("transformers/trainer_pt_utils.py", "nested_concat", "return torch.cat(") + refusal(9, 15)},
      {placement, frame("torch/nn/parallel/comm.py", "gather", "return torch._C._gather(tensors, dim)") + refusal()},
      {kv_cache,
       frame("generation/utils.py", "_sample", "out = self(**inputs)") + frame(model, "repeat_kv", "") + refusal()},
      {unknown, refusal()},
  });
}

TEST(Causes, FollowFromWhatIsLeftOfACutStack) {
  expect_causes({
      {logits, "    chosen = logits.log_softmax(-1)\n" + refusal()},
      {logits, "take_log_probs(logits.clone(), ids) " + refusal()},
      {gather, refusal() + frame("deepspeed/runtime/zero/coordinator.py", "__all_gather_params", "run(*args)")},
      {activations,
       "(VllmWorkerProcess pid=9) ERROR 01-02 03:04:05 [utils.py:1] Exception in worker while processing "
       "method determine_num_available_blocks.\n" +
           refusal()},
      {unknown, "Note: the `logits` now have the model's dtype (as of this release)\n" + refusal()},
  });
}

TEST(Causes, FollowFromTheFiguresOfTheMessage) {
  const std::string start = "CUDA out of memory. Tried to allocate 64.00 MiB";
  expect_causes({
      {fragmentation, refusal(1, 17, 6)},
      {unknown, refusal(7, 17, 6)},
      {other_process, start +
                          " (GPU 0; 16.00 GiB total capacity; 700.00 MiB already allocated; 9.00 MiB free; 720.00 MiB "
                          "reserved in total by PyTorch)"},
      {other_process,
       start + ". GPU 0 has a total capacty of 40.00 GiB of which 8.00 MiB is free. Process 51 has 30.00 GiB "
               "memory in use. Process 90210 has 9.90 GiB memory in use. Of the allocated memory 9.20 GiB is "
               "allocated by PyTorch, and 20.00 MiB is reserved by PyTorch but unallocated."},
      {placement,
       start + ". GPU 0 has a total capacity of 40.00 GiB of which 8.00 MiB is free. Process 51 has 13.30 GiB "
               "memory in use. Process 52 has 13.30 GiB memory in use. Including non-PyTorch memory, this process "
               "has 13.30 GiB memory in use. Of the allocated memory 12.80 GiB is allocated by PyTorch, and 20.00 "
               "MiB is reserved by PyTorch but unallocated."},
      {not_memory, "CUDA out of memory. Tried to allocate more than 1EB memory."},
  });
}

TEST(Causes, OfTheDriver) {
  const std::string error = "RuntimeError: CUDA error: out of memory\n";
  expect_causes({
      {other_process, frame("torch/cuda/__init__.py", "set_device", "torch._C._cuda_setDevice(device)") + error},
      {other_process, frame("torch/nn/modules/conv.py", "__init__", "channels, *kernel))") + error},
      {other_process, "| N/A  50C  P0  200W / 300W |  15000MiB / 16130MiB |  99%  Default |\n" + error},
      {host_offload, frame("deepspeed/runtime/zero/stage3.py", "_buffers", "flat.pin_memory()") + error},
      {host_offload, "Error out of memory at line 9 in file /src/csrc/pythonInterface.cpp"},
      {gather, "n1:7:9 [0] include/alloc.h:9 NCCL WARN Cuda failure 2 'out of memory'"},
      {unknown, "RuntimeError: Triton Error [CUDA]: out of memory"},
      {unknown, "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"},
  });
}

TEST(Causes, OfEngines) {
  const std::string malloc = "alloc_buffer: allocating 9000.00 MiB on device 0: cudaMalloc failed: out of memory\n";
  expect_causes({
      {weights, malloc + "llama_model_load: error loading model: unable to allocate CUDA0 buffer"},
      {kv_cache, malloc + "llama_init_from_model: failed to allocate buffer for kv cache\nfailed to load model"},
      {activations, malloc + "graph_reserve: failed to allocate compute buffers\nsrv: failed to load model"},
      {host,
       "ggml_backend_cpu_buffer_type_alloc_buffer: failed to allocate buffer of size 9000\nggml_gallocr_reserve_n"},
      {host_load, "Error: model requires more system memory (20.1 GiB) than is available (9.0 GiB)"},
      {kv_cache, "ValueError: No available memory for the cache blocks."},
      {kv_cache, "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."},
      {kv_cache, "Load weight end.\n" + frame("sglang/srt/runner.py", "init_memory_pool", "pool = Pool(") + refusal()},
      {weights, "INFO 01-02 03:04:05 [runner.py:1] Starting to load model a/b...\n" + refusal()},
      {other_process,
       "ValueError: Free memory on device (9.0/80.0 GiB) on startup is less than desired GPU memory utilization"},
      {placement, "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"},
  });
}

TEST(Causes, OfTheHost) {
  expect_causes({
      {host_load, "Loading checkpoint shards:  25%|##    | 1/4 [00:09<00:27, 9.0s/it]Killed\n"},
      {host_load, "Loading checkpoint shards:  25% 1/4\n^C\n"},
      {host_offload,
       "Loading extension module cpu_adam...\n[launch.py:1] ['python', 'a.py'] exits with return code = -9"},
      {host_dataloader, "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."},
      {host, "[1.5] Out of memory: Killed process 7 (python) total-vm:9kB, anon-rss:8388608kB"},
      {host, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."},
      {host, "  Last State: Terminated\n    Reason: OOMKilled\n    Exit Code: 137"},
      {host, "RuntimeError: DefaultCPUAllocator: can't allocate memory: you\ntried to allocate 4096 bytes."},
      {unknown, R"("State": {"OOMKilled": false, "ExitCode": 0})"},
      {shared_memory, "RuntimeError: unable to write to file </torch_7_9_0>: No space left on device (28)"},
      {shared_memory, "include/shm.h:9 NCCL WARN Call to posix_fallocate failed: No space left on device"},
  });
}

TEST(Causes, ThatOnlySoundLikeMemory) {
  expect_causes({
      {not_memory, "OSError: [Errno 28] No space left on device: 'out/model.safetensors'"},
      {not_memory,
       "NCCL WARN Call to shm_open failed : Permission denied\nNCCL WARN Error while creating shared memory segment"},
      {not_memory, "OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376."},
      {not_memory,
       "a.cu:9: block: [0,0,0], thread: [1,0,0] Assertion `t < n_classes` failed.\nCUBLAS_STATUS_ALLOC_FAILED"},
      {not_memory,
       "Worker exit type: SYSTEM_ERROR. Perhaps the OOM killer.\nwhat(): thread: Resource temporarily unavailable"},
      {unknown, "Tip: lower the batch to avoid CUDA out of memory errors.\nDone."},
  });
}

TEST(Causes, AreNotTheEchoesOfOtherRanks) {
  const Diagnosis found = diagnose_text(
      "[rank1]: RuntimeError: Connection reset by peer\n[rank0]:" + frame("torch/optim/adam.py", "step", "") +
      "[rank0]: " + refusal() + "failed (exitcode: -9) local_rank: 1\nChildFailedError:");
  EXPECT_EQ(found.cause, optimizer);
  EXPECT_EQ(found.where, "run.log:4");
}

TEST(Causes, GrowOnlyIfTheFloorKeepsRising) {
  const auto run = [](auto allocated) {
    std::string log;
    for (int step = 0; step < 40; ++step)
      log += text("step {} loss {} | allocated: {} MB\n", step, 90 - step, allocated(step));
    return diagnose_text(log + refusal()).cause;
  };
  EXPECT_EQ(run([](int step) { return 9000 + 300 * step; }), leak);
  EXPECT_EQ(run([](int step) { return 9000 + 3000 * std::min(step, 2); }), unknown);
  EXPECT_EQ(run([](int step) { return 9000 + 3000 * (step % 3); }), unknown);
}

TEST(Causes, GrowInWhateverWordsTheFigureHas) {
  const auto cause_with = [](std::string_view before, std::string_view after) {
    std::string log;
    for (int step = 1; step < 9; ++step) log += text("{}{}{}\n", before, 2000 * step, after);
    return diagnose_text(log + refusal()).cause;
  };
  EXPECT_EQ(cause_with("after a request: ", " MB allocated"), leak);
  EXPECT_EQ(cause_with("cuda ", "MiB"), leak);
  EXPECT_EQ(cause_with("|   0  A100 |\n| 50C | ", "MiB / 24576MiB | 90% |"), leak);
  EXPECT_EQ(cause_with("written: ", " MB"), unknown);
}

TEST(Causes, TakeDeepSpeedsLastPrint) {
  const Diagnosis found = diagnose_text(
      "[INFO] [utils.py:1] Before initializing optimizer states\n[INFO] [utils.py:2] MA 19.5 GB   Max_MA 20.0 GB   CA "
      "21 GB\n" +
      refusal());
  EXPECT_EQ(found.cause, optimizer);
  EXPECT_THAT(found.evidence, Contains(HasSubstr("19.5 GiB of tensors")));
}

TEST(Advice, NamesExpandableSegmentsOnlyWhereTheReserveCoversTheRequest) {
  const auto advised = Contains(HasSubstr("expandable_segments:True"));
  EXPECT_THAT(diagnose_text(refusal(2, 19, 4)).advice, advised);
  EXPECT_THAT(diagnose_text(refusal(4.2, 19, 4)).advice, Not(advised));
  EXPECT_THAT(diagnose_text("expandable_segments not supported on this platform\n" + refusal(2, 19, 4)).advice,
              Not(advised));
}

TEST(Advice, GivesTheFrameworksOwnSwitchWhereItIsInDoubt) {
  const Diagnosis found =
      diagnose_text(frame("deepspeed/runtime/engine.py", "backward", "loss.backward()") + refusal());
  EXPECT_FALSE(found.settled);
  EXPECT_THAT(found.collect_next, Contains(HasSubstr("memory_breakdown")));
}

TEST(Sizes, AreFactoredByAConfigInTheLog) {
  const std::string config = R"(Config { "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
    "num_hidden_layers": 32, "vocab_size": 128256 })"
                             "\n";
  const Diagnosis found = diagnose_text(config + refusal(3.91, 20));
  EXPECT_EQ(found.cause, logits);
  EXPECT_EQ(found.tensor.value_or(NamedTensor{}).describe(), "logits, 8,192 x 128,256 in float32");
  EXPECT_EQ(diagnose_text(config + refusal(1.37)).cause, unknown);
}

}  // namespace
}  // namespace willfit

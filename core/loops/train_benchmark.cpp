// Run it through scripts/benchmark, which sets it against a bare start of Python.
#include <benchmark/benchmark.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <iostream>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

constexpr std::string_view lora_8b =
    "trl sft --model_name_or_path 8b --dtype bfloat16 --use_peft --lora_target_modules all-linear "
    "--per_device_train_batch_size 1 --max_length 2048 --gradient_checkpointing ";

void simulation(benchmark::State& state, const char* checkpointing) {
  const Reading reading = testing::read(std::string(lora_8b) + checkpointing);
  while (state.KeepRunning()) benchmark::DoNotOptimize(run_on(reading.job, reading.gpu));
}

void whole_check(benchmark::State& state) {
  while (state.KeepRunning()) benchmark::DoNotOptimize(testing::check(std::string(lora_8b) + "true"));
}

// Llama-3.1-405B as its paper lays it out: 16,384 GPUs, and a layer less at each end of the pipeline.
constexpr std::string_view pretraining_405b =
    "torchrun --nnodes 2048 --nproc_per_node 8 pretrain_gpt.py --num-layers 126 --hidden-size 16384 "
    "--ffn-hidden-size 53248 --num-attention-heads 128 --group-query-attention --num-query-groups 8 --swiglu "
    "--vocab-size 128256 --normalization RMSNorm --position-embedding-type rope --disable-bias-linear "
    "--untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0 --seq-length 8192 "
    "--micro-batch-size 1 --global-batch-size 2048 --tensor-model-parallel-size 8 --pipeline-model-parallel-size 16 "
    "--num-virtual-stages-per-pipeline-rank 8 --account-for-embedding-in-pipeline-split "
    "--account-for-loss-in-pipeline-split --sequence-parallel --use-distributed-optimizer --bf16 --mock-data";

void check_405b(benchmark::State& state) {
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(testing::check(pretraining_405b, "megatron-core==0.15.0", "8xH100-80GB"));
  }
}

void python_start(benchmark::State& state, const char* python) {
  std::array<std::string, 3> words{python, "-ISc", "pass"};  // without what is installed in it
  const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
  while (state.KeepRunning()) {
    pid_t child = 0;
    int status = 1;
    if (posix_spawn(&child, python, nullptr, nullptr, arguments.data(), nullptr) == 0) waitpid(child, &status, 0);
    if (status != 0) state.SkipWithError("Python did not start");
  }
}

}  // namespace
}  // namespace willfit

// The last argument is the path of Python.
int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  benchmark::RegisterBenchmark("python start", willfit::python_start, argv[argc - 1])->UseRealTime();
  benchmark::RegisterBenchmark("simulation with checkpointing", willfit::simulation, "true")->UseRealTime();
  benchmark::RegisterBenchmark("simulation without checkpointing", willfit::simulation, "false")->UseRealTime();
  benchmark::RegisterBenchmark("all simulations of one check", willfit::whole_check)->UseRealTime();
  benchmark::RegisterBenchmark("check of 405B on 16,384 GPUs", willfit::check_405b)->UseRealTime();
  benchmark::RunSpecifiedBenchmarks();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cerr << "peak resident memory: " << usage.ru_maxrss / 1024 << " MiB\n";
}

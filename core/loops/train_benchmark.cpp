// Run it through scripts/benchmark, which sets it against a bare start of Python.
#include <benchmark/benchmark.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>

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
  benchmark::RunSpecifiedBenchmarks();
}

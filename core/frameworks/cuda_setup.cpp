#include "frameworks/trainer/trainer.h"
#include "hardware/speeds.h"

namespace willfit {

void read_cuda_setup(Reader& reader, const TrainerHabits& habits) {
  const Gpu& gpu = reader.out.gpu;
  CudaSetup& cuda = reader.job.cuda;
  cuda.compute_capability = gpu.compute_capability;
  cuda.context_bytes = from_gib(gpu.context.usual);
  cuda.memory_bandwidth = speeds_of(gpu).memory;
  cuda.prefers_oldest_segment = habits.prefers_oldest_segment;
  cuda.mean_backward_is_a_view = habits.mean_backward_is_a_view;
  cuda.blas_lt_workspace = habits.blas_lt_workspace;
  cuda.keeps_blas_workspace = habits.keeps_blas_workspace || reader.variable("TORCH_CUBLAS_WORKSPACE_CACHE") == "1";

  // `full_determinism` sets the variable itself.
  const bool deterministic = reader.settings.flag("full_determinism").value_or(false);
  const auto workspace = reader.variable("CUBLAS_WORKSPACE_CONFIG");
  cuda.blas_workspace = parse_blas_workspace(deterministic ? ":16:8" : workspace.value_or(""));
  if (cuda.blas_workspace == 0) {
    // Hopper has the large one, and Blackwell from torch 2.12 (its pull request 175344).
    const bool is_large =
        gpu.compute_capability >= 90 && (gpu.compute_capability < 100 || reader.version("torch") >= Version{2, 12});
    cuda.blas_workspace = parse_blas_workspace(is_large ? ":4096:8" : ":4096:2:16:8");
  }

  // The first that is set wins whole.
  bool found = false;
  for (const std::string name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    const auto options = reader.variable(name);
    if (!options || std::exchange(found, true)) continue;
    const std::string where = reader.settings.named("env." + name).where;
    if (where.empty()) reader.assume(name + " is " + *options + ", as in this shell.");
    cuda.allocator = parse_allocator_options(*options, where.empty() ? name : where, reader.out.unmodelled);
  }
}

}  // namespace willfit

// GRPOTrainer's `use_vllm`.
#include "base/error.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/vllm/habits.h"

namespace willfit {
namespace {

constexpr int64_t batched_tokens = 4096;

Vllm read_colocated(Reader& reader, const GrpoHabits& habits, const Grpo& grpo) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  // Without a cap on prompts the engine takes the model's whole context.
  auto length = settings.count(settings.named("vllm_max_model_length vllm_max_model_len").name, 1, most_tokens);
  if (!length && habits.prompt && !settings.is_null("max_prompt_length")) {
    length = settings.count("max_prompt_length", 1, most_tokens).value_or(*habits.prompt) + grpo.rollout.new_tokens;
  }
  Vllm engine = vllm_defaults(
      reader.out.stack, reader.out.gpu, job.architecture,
      {.max_model_len = length, .bitsandbytes_4bit = habits.engine_is_quantized_too && job.loading.quantization});
  reader.out.names.utilization = settings.named("vllm_gpu_memory_utilization");
  engine.utilization = read_share(reader, reader.out.names.utilization, 0.3);
  engine.tensor_parallel = settings.count("vllm_tensor_parallel_size", 1, 1 << 10).value_or(1);
  if (job.parallelism.ranks % engine.tensor_parallel != 0) {
    reader.refuse(settings.named("vllm_tensor_parallel_size"),
                  text("vllm_tensor_parallel_size must divide the {} processes.", job.parallelism.ranks),
                  "Set it to 1.");
    engine.tensor_parallel = 1;
  }
  engine.max_sequences = checked_product(grpo.rollout.rows, engine.tensor_parallel);
  engine.max_batched_tokens = batched_tokens;
  engine.sleep_mode = settings.flag("vllm_enable_sleep_mode").value_or(false);
  return engine;
}

}  // namespace

double read_share(Reader& reader, const Named& setting, double usual) {
  const double share = reader.settings.number(setting.name).value_or(usual);
  if (share <= 0 || share > 1)
    throw BadInput(text("{} must lie above 0 and at most at 1", setting.name), setting.where);
  return share;
}

void read_grpo_engine(Reader& reader, const GrpoHabits& habits, Grpo& grpo) {
  Settings& settings = reader.settings;
  const auto mode = settings.choice("vllm_mode", "server colocate");
  const bool is_on = settings.flag("use_vllm").value_or(false);
  const bool is_colocated = mode ? mode == "colocate" : habits.engine == Grpo::Generator::colocated;
  if (is_on && settings.flag("vllm_importance_sampling_correction").value_or(habits.corrects_for_engine)) {
    grpo.scores_old_policy = true;
  }
  if (is_on && is_colocated && !reader.out.model.empty()) {
    grpo.generator = Grpo::Generator::colocated;
    grpo.engine = std::make_shared<Vllm>(read_colocated(reader, habits, grpo));
    if (!grpo.engine->sleep_mode) {
      if (habits.corrects_for_engine)
        reader.out.ideas.push_back({"vllm_enable_sleep_mode", {{"vllm_enable_sleep_mode", true}}});
      return;
    }
    grpo.sleep = habits.sleep;
    if (reader.job.cuda.allocator.expandable_segments && vllm_sleep_needs_plain_segments(reader.out.stack)) {
      reader.refuse(settings.named("vllm_enable_sleep_mode"),
                    "This release of vLLM cannot sleep under expandable_segments, and stops at an assertion.",
                    "Take expandable_segments out of the allocator's options.");
    }
    return;
  }
  for (const char* key : {"vllm_gpu_memory_utilization", "vllm_tensor_parallel_size", "vllm_enable_sleep_mode",
                          "vllm_max_model_length", "vllm_max_model_len"}) {
    settings.skip(key);
  }
  if (!is_on) return;
  grpo.generator = Grpo::Generator::server;
  reader.assume("vLLM runs on cards of its own, which are not judged here. Check its command as a job of its own.");
}

}  // namespace willfit

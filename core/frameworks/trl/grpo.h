#pragma once

#include "base/text.h"
#include "frameworks/trl/trl.h"

namespace willfit {

// How GRPOTrainer behaves at some version. The defaults are those of TRL 0.14.
struct GrpoHabits {
  // What `per_device_train_batch_size` counts, and so what the group must divide.
  enum class Batching : uint8_t { prompts, completions, whole_step };

  Grpo grpo{.rollout = {.samples = true, .top_k = true}, .log_probs = LogProbs::each_row};
  Batching batching = Batching::prompts;
  double beta = 0.04;
  int64_t completion = 256;
  std::optional<int64_t> prompt = 512;
  bool has_generation_batch = false;
  bool scores_in_chunks = false;
  bool reference_even_without_beta = true;
  bool copies_reference_under_zero3 = true;  // even with adapters
  bool corrects_for_engine = false;          // with a pass of the old policy
  bool script_is_bare = true;                // it loads the model by its name alone
  bool upcasts = false;
  bool resets_checkpointing = false;  // to transformers' own kind, after each generation
  bool liger_fuses_loss = false;      // without a setting of its own
  Grpo::Head liger_head = Grpo::Head::fused_rows;
  Grpo::Generator engine = Grpo::Generator::server;
  Grpo::Sleep sleep = Grpo::Sleep::offloads_weights;
  bool engine_is_quantized_too = false;
};

GrpoHabits grpo_habits(const Stack& stack);

// TRL's own script, or one that calls its trainer.
void read_trl_grpo(Reader& reader, TrlHabits habits, bool is_own_script);
// Only the trainer, for a framework that forks or patches it. It leaves generation to transformers.
Grpo& read_grpo_trainer(Reader& reader, const GrpoHabits& habits);
// `use_vllm`, as a server or on the trainer's card.
void read_grpo_engine(Reader& reader, const GrpoHabits& habits, Grpo& grpo);

// A share of the card.
double read_share(Reader& reader, const Named& setting, double usual);

inline constexpr std::string_view harmless_in_grpo =
    "delta epsilon epsilon_high importance_sampling_level loss_type mask_truncated_completions min_p "
    "max_tool_calling_iterations num_completions_to_print "
    "ref_model_* repetition_penalty reward_funcs reward_weights scale_rewards sync_ref_model temperature "
    "top_entropy_quantile "
    "vllm_device vllm_guided_* vllm_importance_sampling_* vllm_sampling_params* vllm_server_*";

}  // namespace willfit

// Unsloth patches transformers, PEFT and TRL as it is imported, so the values in a script are not the values that run.
#pragma once

#include "frameworks/trl/grpo.h"

namespace willfit {

// How unsloth and unsloth_zoo behave at some versions. The defaults are those of mid-2024.
struct UnslothHabits {
  enum class Standby : uint8_t { as_given, at_least_90, at_least_80, by_card, by_card_later };

  Loss::Kind loss = Loss::Kind::whole_logits;
  int64_t whole_logits_up_to = 0;       // tokens in a micro batch
  bool takes_over_gemma3_loss = false;  // by passing the labels on to the language model
  bool shares_rope_tables = false;
  std::string_view allocator = "expandable_segments:True";
  bool has_trainer_defaults = false;
  bool model_length_wins = false;  // over `max_length`
  bool keeps_offload_buffer = false;
  bool keeps_unpacking_buffer = false;
  bool has_grpo = false;
  std::optional<double> beta;
  bool batch_rule_counts_whole_step = false;
  bool scores_old_policy_with_engine = false;
  Grpo::Head grpo_head = Grpo::Head::hidden_rows;
  bool leaves_sleep_to_trl = false;
  Standby standby = Standby::as_given;
  bool standby_can_be_overridden = false;
  bool standby_lowers_too = false;
  bool standby_spares_new_engine = false;  // by a twentieth, from vLLM 0.11
  bool engine_takes_few_sequences = false;
};

UnslothHabits unsloth_habits(const Stack& stack);

// The upload that Unsloth really loads for the script's model, with its dtype and quantisation.
void read_unsloth_model(Reader& reader);

// GRPOTrainer as Unsloth patches it, and `fast_inference`.
void read_unsloth_grpo(Reader& reader, const UnslothHabits& habits, int64_t model_length);

// Says that a setting runs with another value than the script's.
void report_rewrite(Reader& reader, const Named& setting, std::string message, std::string fix);

}  // namespace willfit

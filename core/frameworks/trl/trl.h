#pragma once

#include "frameworks/trainer/trainer.h"
#include "settings/command.h"

namespace willfit {

// How TRL behaves at some version. The defaults are those of 0.8. What is not in `trainer` is SFT's.
struct TrlHabits {
  enum class Adapters : uint8_t { as_made, bfloat16, bfloat16_under_autocast };  // over a quantised base
  enum class Packing : uint8_t { wrapped, flattened, in_rows };

  TrainerHabits trainer;
  std::string_view length_key = "max_seq_length";
  int64_t length = 512;
  Packing packing = Packing::wrapped;
  bool pads_for_cudnn = false;
  bool passes_reentrant_flag_on = true;
  bool kto_script_is_bare = true;
  bool straight_to_card = false;
  Upcast upcast = Upcast::all_unquantized;
  bool returns_embeddings_to_bfloat16 = true;
  Adapters adapters = Adapters::bfloat16_under_autocast;
  bool enables_input_gradients = false;  // for either kind of checkpointing
  bool enables_them_over_quantized = false;
  bool lone_name_is_a_pattern = false;
  bool turns_cache_off = false;
  bool balances_experts = false;
  Loss::Kind loss = Loss::Kind::whole_logits;
  TokenMetrics metrics;

  // What the adapters over a quantised base are cast to.
  std::optional<DType> adapter_dtype(const Job& job) const {
    const bool casts = adapters == Adapters::bfloat16 ||
                       (adapters == Adapters::bfloat16_under_autocast && job.mixed_dtype() == DType::bfloat16);
    return casts ? std::optional(DType::bfloat16) : std::nullopt;
  }
};

TrlHabits trl_habits(const Stack& stack, std::string_view model_type);

// Where the model lies, and what `prepare_peft_model` or its successors do to it.
void read_preparation(Reader& reader, const TrlHabits& habits);
// For a script of TRL's that loads the model by its name alone, until the release `mended_in`.
void follow_bare_script(Reader& reader, TrlHabits& habits, std::string_view method, std::string_view mended_in);
// Where a user's script was read: leaves only the habits of the trainers themselves.
void follow_script(const Reader& reader, TrlHabits& habits);

// A script with the flags of PPOConfig.
bool is_trl_ppo(const Command& command, const Settings& settings);
void read_trl_ppo(Reader& reader);

void read_trl_sft(Reader& reader, const TrlHabits& habits);

// ORPO's tensors are also those of CPO and SimPO.
enum class PreferenceMethod : uint8_t { dpo, kto, orpo, reward };

// By the command, the script's trainer or the settings. Nothing for SFT.
std::optional<PreferenceMethod> preference_method(const Command& command, const Settings& settings);
// TRL's own script for the method.
void read_trl_preference(Reader& reader, const TrlHabits& habits, PreferenceMethod method);
// Only its trainer, for a framework that wraps it. `adds_adapters` says that the trainer calls `get_peft_model`.
void read_preference_trainer(Reader& reader, PreferenceMethod method, bool adds_adapters);
// `disable_dropout_in_model`
void disable_dropout(Job& job);

}  // namespace willfit

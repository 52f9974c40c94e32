// The parts of verl's reader.
#pragma once

#include <string>

#include "frameworks/roles.h"
#include "frameworks/trainer/habits.h"

namespace willfit {

// How verl behaves at some release. The defaults are those of 0.3.
struct VerlHabits {
  enum class Division : uint8_t { in_place, into_copy, unless_one };  // of logits, by the temperature

  double entropy_coefficient = 0.001;
  bool removes_padding = false;
  bool reference_is_float = false;
  bool runs_engine_workers = false;  // which take rows without padding, in place of dp_actor.py
  Division division = Division::in_place;
  bool overshoots_budget = true;
  bool defers_reduction = false;     // of gradients, to the last micro batch
  bool engine_follows_role = false;  // in how it takes the entropy
  bool sets_expandable_segments = false;
  bool serves_reward_model = false;  // in an engine

  bool eager = true;
  bool always_sleeps = true;
  bool drops_weights = false;  // as it sleeps
  bool engine_is_server = false;
  bool engine_is_process = false;
  std::optional<int64_t> most_sequences;  // where it tells the engine
  int64_t bucket_megabytes = 0;
  HandOver::Parks parks = HandOver::Parks::after_sending;
  bool sends_parked_shards = false;  // of FSDP2
};

VerlHabits verl_habits(const Stack& stack);

// Where a role's settings lie. Each ends in a dot.
struct VerlKeys {
  std::string model;
  std::string own;
  std::string backend;  // of FSDP or Megatron
};

// NOLINTBEGIN(bugprone-throwing-static-initialization): strings, so that + makes a key
inline const std::string verl_actor = "actor_rollout_ref.actor.";
inline const std::string verl_model = "actor_rollout_ref.model.";
inline const std::string verl_rollout = "actor_rollout_ref.rollout.";
// NOLINTEND(bugprone-throwing-static-initialization)

// Fills the reader's job with one role's model: its dtype, kernels, adapters and checkpointing.
void read_verl_model(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, bool trains);
// How it is spread, and what of it waits on the host between turns.
void read_verl_fsdp(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, const std::string& strategy,
                    Role& role);
void read_verl_veomni(Reader& reader, const VerlKeys& keys, Role& role);
void read_verl_automodel(Reader& reader, const VerlKeys& keys, Role& role);
// Once the weights' dtype is known.
void read_verl_optimizer(Reader& reader, const VerlKeys& keys);
// How it makes log-probabilities.
void read_verl_head(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, const std::string& strategy,
                    double temperature);
// All of that, under Megatron. The actor comes first.
void read_verl_megatron(Reader& reader, const VerlKeys& keys, const Architecture& actors, Role& role);

DType read_verl_precision(Settings& settings, const std::string& keys, DType usual);
// The ranks that split a row under Ulysses: `shares`, or 1 where verl refuses that.
int64_t checked_verl_shares(Reader& reader, const VerlKeys& keys, const Named& given, int64_t shares);

// The engine whose settings lie below `prefix`.
TurnEngine read_verl_engine(Reader& reader, const VerlHabits& habits, const std::string& prefix,
                            const std::shared_ptr<const Architecture>& other_model, int64_t row_tokens);
HandOver read_verl_hand_over(Reader& reader, const VerlHabits& habits, const TurnEngine& engine);

// Marks the settings that leave memory as it is.
void skip_harmless_in_verl(Settings& settings);

}  // namespace willfit

// The parts of a Job in which several models and an engine share the cards, and take turns on them.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "engines/deployment.h"

namespace willfit {

struct Job;
struct Sglang;
struct Vllm;

struct MicroBatch {
  int64_t rows = 1;
  int64_t token_budget = 0;  // on each card. In place of `rows`, as many are taken as it holds
};

struct Role {
  enum class Kind : uint8_t { actor, critic, reference, reward, teacher };

  Kind kind = Kind::actor;
  // How it is loaded, spread and run. Null for the job's own model: as a reference, that has its adapters off.
  std::shared_ptr<const Job> model;
  std::optional<MicroBatch> scoring;
  std::optional<MicroBatch> training;
  int64_t rows_in_update = 1;  // of all its ranks
  int cards = 0;               // roles with the same number share theirs

  // On the host, between its turns.
  bool parks_weights = false;
  bool parks_optimizer = false;
  bool reshards_after_scoring = true;  // otherwise what FSDP's root has gathered stays
  bool swaps_with_reference = false;   // whose weights lie on the host, and trade places with its own to score
  bool keeps_logits = false;           // of one micro batch, until the next has made its own
};

inline constexpr std::array role_names{"actor", "critic", "reference", "reward model", "teacher"};
constexpr std::string_view name_of(Role::Kind kind) { return role_names[static_cast<size_t>(kind)]; }

// vLLM or SGLang, on the actor's cards.
struct TurnEngine {
  enum class Sleep : uint8_t { never, offloads_weights, drops_weights };

  std::shared_ptr<const Vllm> vllm;  // one of the two
  std::shared_ptr<const Sglang> sglang;
  std::shared_ptr<const Architecture> model;  // null for the actor's
  Sleep sleep = Sleep::never;
  bool starts_first = false;  // before any role loads
  bool filters = false;       // by top-k or top-p
};

// How the actor's weights reach the engine.
struct HandOver {
  // What the actor holds beside its shards meanwhile.
  enum class Holds : uint8_t { nothing, copy_of_shards, whole_model, one_layer };
  // When weights that are parked leave the card again.
  enum class Parks : uint8_t { throughout, before_wake, before_sending, after_sending };

  Holds holds = Holds::nothing;
  Parks parks = Parks::after_sending;
  int64_t bucket_bytes = 0;
  bool merges = false;           // the adapters into the weights, which are all sent
  bool backs_up = false;         // the weights meanwhile, on the host
  bool wakes_cache_too = false;  // an engine that cannot wake its weights alone
};

// The job's own model is the actor, and its rows are the prompts. With no completions the actor just trains on them.
struct Turns {
  std::vector<Role> roles;  // in the order in which they load
  int watched = 0;          // the cards that are simulated
  std::string_view method;  // for the report

  int64_t rows = 1;  // in a rollout, of all ranks
  int64_t group = 1;
  int64_t new_tokens = 0;
  bool overshoots_budget = false;  // rows are dealt out to a count of micro batches, so one may get a row too many
  bool empties_cache = false;      // after each turn
  bool saves = false;
  int64_t route_bytes = 0;      // for each expert that a token chose, where the actor replays the choices
  bool takes_pairs = false;     // so that what is counted as a row is two
  bool is_one_trainer = false;  // TRL's PPO, whose actor generates by itself and trains together with the critic

  std::optional<TurnEngine> engine;
  std::optional<TurnEngine> reward_engine;
  HandOver hand_over;
  bool roles_are_processes = false;  // each with a CUDA context of its own
  bool engines_are_processes = false;
  Spread role_context_gib;  // with NCCL's buffers
  Spread engine_context_gib;
  Luck luck = Luck::usual;

  const Role& actor() const;
  // On a watched card.
  int64_t count_roles() const;
  int64_t count_engines() const;
  int64_t count_processes() const;
};

}  // namespace willfit

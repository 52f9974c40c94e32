// What the readers of jobs whose roles take turns share.
#pragma once

#include <functional>
#include <memory>

#include "frameworks/moves.h"
#include "frameworks/reader.h"

namespace willfit {

// The architecture of a model beside the actor. Where it is the actor's, --model overrides it too.
Architecture read_other_architecture(Reader& reader, const std::string& key, const std::string& actor_key);
// With one score for each token in place of logits.
Architecture with_value_head(Architecture model);

// Lets `read` change the reader's job, which starts as the actor's, and gives what it made. The actor's is put back.
std::shared_ptr<const Job> read_other_model(Reader& reader, const std::function<void()>& read);

// vLLM's `compilation_config`, below `prefix`. A framework may have a key of its own for the sizes, or else that is
// empty.
void read_engine_graphs(Settings& settings, const std::string& prefix, const std::string& sizes_key, Vllm& engine);

// Says that a quantised checkpoint counts as unpacked.
void note_packed_checkpoint(Reader& reader);
// Reports a token budget that does not hold one row.
void check_token_budget(Reader& reader, const Named& setting, int64_t tokens_held, int64_t row, Severity severity);
// Reports an engine that would sleep under an allocator that it refuses.
void check_engine_sleep(Reader& reader, const TurnEngine& engine);

// Makes it the job, once the actor's model, the rows and the ranks are read.
void use_turns(Reader& reader, Turns turns);

inline Reading::RoleNames& names_of(Reader& reader, Role::Kind kind) {
  return reader.out.role_names[static_cast<size_t>(kind)];
}

// The micro batches of scoring and of training, and offload between turns.
void offer_turns(Offer& offer);
// The engine's share of the card, under any loop. Each move also makes the changes `beside`.
void offer_engine_share(Offer& offer, const Value::Map& beside = {});

}  // namespace willfit

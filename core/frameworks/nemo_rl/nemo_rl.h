// The parts of NeMo RL's reader.
#pragma once

#include <string>

#include "frameworks/roles.h"

namespace willfit {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a string, so that + makes a key
inline const std::string nemo_rl_generation = "policy.generation.";

// Fills the reader's job, whose architecture is known, with the model below `root`, as in "policy." or "teacher.". It
// runs under DTensor's FSDP2 or under Megatron. `scores` says what the algorithm takes of its logits.
void read_nemo_rl_model(Reader& reader, const std::string& root, TokenScores scores);

// The same for a model beside the policy, which must be read after it.
std::shared_ptr<const Job> read_other_nemo_rl_model(Reader& reader, const std::string& root, const TokenScores& scores,
                                                    bool has_value_head);

// vLLM or SGLang, on the policy's cards.
TurnEngine read_nemo_rl_engine(Reader& reader, int64_t length);

}  // namespace willfit

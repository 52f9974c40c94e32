// The moves of transformers' Trainer, which the frameworks that wrap it share. Each adds its dials after those before.
#pragma once

#include "frameworks/moves.h"

namespace willfit {

inline constexpr int64_t most_varied_rows = 1024;

void offer_allocator(Offer& offer);
// The allocator's options, and the batch of evaluation.
void offer_free_savings(Offer& offer);
// `sdpa` and `flash` set those two.
void offer_attention(Offer& offer, const Move& sdpa, const Move& flash);
// The same, by transformers' own setting.
void offer_attention(Offer& offer);
// The micro batch against accumulation.
void offer_micro_batch(Offer& offer);
// AdamW without temporaries, the micro batch against accumulation, and GRPO's rollouts.
void offer_batches(Offer& offer);
// Turning it on, then `further` if that has changes.
void offer_checkpointing(Offer& offer, const Move& further = {});

// ZeRO's stages, FSDP and offload, and their buckets.
void offer_sharding(Offer& offer);

// What follows gives something up.
void offer_half_weights(Offer& offer);
void offer_small_optimizer(Offer& offer);
// `lora` turns adapters on, and `packed` loads 4 bits under them.
void offer_adapters(Offer& offer, const Value::Map& lora, const Value::Map& packed, const std::string& rank);
// `what` is cut, as in "rows".
void offer_length(Offer& offer, const Named& setting, int64_t tokens, int64_t shortest, std::string_view what);
// Rows, images, and GRPO's completions and groups.
void offer_less_data(Offer& offer);

// Whether 4-bit weights would be a change that can be made.
bool can_pack_further(const Job& job);
// The settings of BitsAndBytesConfig for 4 bits, or TRL's flags for them.
Value::Map four_bits(const Offer& offer);
// A micro batch of this size, with as many of them in a step.
Move batch_of(const Offer& offer, int64_t size, int64_t accumulation);
// In what the job's own setting counts.
int64_t written_batch(const Offer& offer);

void offer_rollouts(Offer& offer);
void offer_smaller_groups(Offer& offer);

}  // namespace willfit

// The moves that vLLM and SGLang share, under each one's names.
#pragma once

#include <initializer_list>

#include "frameworks/moves.h"

namespace willfit {

void offer_tensor_ranks(Offer& offer, std::string_view key);
// The sizes that lie below the setting's own, the largest first.
void offer_lower(Offer& offer, std::string_view keys, std::initializer_list<int> sizes, const std::string& note);
void offer_no_graphs(Offer& offer, std::string_view key);
void offer_fp8_cache(Offer& offer, const std::string& value);
void offer_shorter_context(Offer& offer, std::string_view key);
// Nothing where the weights are quantised already, or the card has no kernel.
std::vector<Move> fp8_weights(const Offer& offer);

}  // namespace willfit

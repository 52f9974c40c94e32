// The parts of `read_megatron`, in the order in which it calls them.
#pragma once

#include "frameworks/megatron/megatron.h"

namespace willfit {

inline constexpr int64_t most_megatron_layers = 4096;

void read_megatron_degrees(Reader& reader, megatron::Options& options);
void read_megatron_model(Reader& reader, megatron::Options& options);
// Parts of the model, which `read_megatron_from_hub` needs too.
void read_megatron_heads(Reader& reader, const megatron::Options& options, int64_t heads, int64_t groups);
void read_megatron_routing(Reader& reader, megatron::Options& options);
void convert_hub_model(Reader& reader, megatron::Options& options);
void read_megatron_stages(Reader& reader, megatron::Options& options);

// `count` if `divisor` divides it. Otherwise it reports the error that Megatron stops with, and rounds up.
int64_t require_multiple(Reader& reader, std::string_view key, int64_t count, std::string_view divisor_key,
                         int64_t divisor, std::string_view divisor_in_words = {});

// Writes out "a*3" and "(ab)*2".
std::string expand_repeats(std::string_view pattern, const Named& setting);

}  // namespace willfit

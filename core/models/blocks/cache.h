// transformers' cache_utils.py: the keys and values that generation keeps.
#pragma once

#include "models/blocks/attention_kernels.h"

namespace willfit {

// How many keys a layer's attention reads in a pass over this many new tokens.
int64_t keys_read(const Blueprint& plan, const Pass& pass, bool windowed, int64_t tokens);

// Adds the new keys and values to the pass's cache, and rebinds them to what attention reads.
void update_cache(const Blueprint& plan, const Pass& pass, int layer, Heads& heads);

// The same for [rows, entries, width] states that a layer keeps besides, as an indexer does. It gives all `length`
// entries. These caches are numbered in the order of their first use, and follow those of all layers.
Tensor update_side_cache(const Blueprint& plan, const Pass& pass, int64_t number, const Tensor& states, int64_t length);

}  // namespace willfit

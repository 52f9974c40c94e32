// Sparse attention's indexers. In plain PyTorch they score every key for every query and head, in fp32.
#pragma once

#include "models/blueprint.h"

namespace willfit {

struct IndexerShapes {
  int64_t heads = 0;
  int64_t width = 0;
  int64_t picked = 0;  // keys for each query
};

// GLM-5's. Its keys are side cache number `cache`.
Slot token_indexer(const Blueprint& plan, const IndexerShapes& shapes, int64_t query_rank, int64_t cache);

// An indexer reads the layer's input and its narrow queries. It gives [rows, tokens, picked] indexes.
Tensor call_indexer(Module& indexer, const Tensor& x, const Tensor& narrow_queries, Pass& pass);

// [rows, tokens, heads, width] queries against [rows, keys, width].
Tensor index_scores(const Tensor& queries, const Tensor& keys);

// The indexes of the best of [rows, tokens, keys] scores, among the keys that each query may see.
Tensor pick_best(const Tensor& scores, int64_t picked);

// From indexes of this shape to a flag for each of `keys`.
Tensor selection_mask(Runtime& runtime, const Shape& indexes, int64_t keys);

}  // namespace willfit

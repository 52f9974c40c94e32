#include "models/blocks/indexer.h"

#include <algorithm>

#include "models/blocks/cache.h"
#include "models/blocks/linear.h"
#include "models/blocks/norm.h"
#include "models/blocks/rotations.h"
#include "tensor/autocast.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class TokenIndexer : public Module {
 public:
  TokenIndexer(const Blueprint& plan, const IndexerShapes& shapes, int64_t query_rank, int64_t cache)
      : plan_(plan),
        shapes_(shapes),
        cache_(cache),
        query_(add_child("wq_b", make_linear(plan, query_rank, shapes.heads * shapes.width))),
        key_(add_child("wk", make_linear(plan, plan.model.hidden, shapes.width))),
        key_norm_(add_child("k_norm", std::make_unique<Norm>(plan, Norm::Kind::layer, shapes.width))),
        weights_(add_child("weights_proj", make_linear(plan, plan.model.hidden, shapes.heads))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const auto grad_mode = no_grad(plan_.runtime);
    const Tensor plain_queries = (*query_)(pass.side_input, pass);
    const Tensor plain_keys = (*key_norm_)((*key_)(x, pass), pass);
    const Tensor turned = rotated_part(plain_queries, shapes_.heads, pass);
    const Tensor queries = reshape(to(clone(plain_queries), turned.dtype()), turned.shape().with(3, shapes_.width));
    Tensor keys = clone(plain_keys);
    if (pass.cache) keys = update_side_cache(plan_, pass, cache_, keys, keys_read(plan_, pass, false, x.size(1)));

    const auto part = counted_as(plan_.runtime, Part::attention);
    Tensor scores = index_scores(queries, keys);
    scores = relu(mul_scalar(scores));
    const Tensor weights = to((*weights_)(x, pass), DType::float32);
    scores = matmul(reshape(weights, {x.size(0), x.size(1), 1, shapes_.heads}), scores);
    Tensor indexes = pick_best(reshape(scores, x.shape().with(2, keys.size(1))), shapes_.picked);
    indexes = pad(indexes, shapes_.picked);
    return clone(clone(to(indexes, DType::int32)));  // as places among the padded tokens
  }

 private:
  Tensor rotated_part(const Tensor& x, int64_t heads, const Pass& pass) const {
    const Tensor by_head = transpose(reshape(x, {x.size(0), x.size(1), heads, shapes_.width}), 1, 2);
    return transpose(rotate_pairs_apart(slice(by_head, -1, plan_.model.rotary_width), pass.full), 1, 2);
  }

  const Blueprint& plan_;
  IndexerShapes shapes_;
  int64_t cache_;
  Slot& query_;
  Slot& key_;
  Slot& key_norm_;
  Slot& weights_;
};

}  // namespace

Slot token_indexer(const Blueprint& plan, const IndexerShapes& shapes, int64_t query_rank, int64_t cache) {
  return std::make_unique<TokenIndexer>(plan, shapes, query_rank, cache);
}

Tensor call_indexer(Module& indexer, const Tensor& x, const Tensor& narrow_queries, Pass& pass) {
  const Scoped queries(pass.side_input, narrow_queries);
  return indexer(x, pass);
}

// `matmul` broadcasts the keys to every token. With more than one row it has to copy them all.
Tensor index_scores(const Tensor& queries, const Tensor& keys) {
  const Tensor wide_queries = to(queries, DType::float32);
  const Tensor wide_keys = to(keys, DType::float32);
  const Tensor right =
      transpose(reshape(autocast_to_half(wide_keys), {keys.size(0), 1, keys.size(1), keys.size(2)}), 2, 3);
  return matmul(wide_queries, expand(right, right.shape().with(1, queries.size(1))));
}

Tensor pick_best(const Tensor& scores, int64_t picked) {
  const Tensor unseen = scores.runtime().empty({scores.shape(), DType::boolean}, "mask");
  const Tensor seen = masked_fill(scores, unseen);
  const auto [best, indexes] = topk(seen, std::min(picked, scores.size(-1)));
  return masked_fill(indexes, to(detach(best), DType::boolean));
}

Tensor selection_mask(Runtime& runtime, const Shape& indexes, int64_t keys) {
  const auto part = counted_as(runtime, Part::attention);
  const Tensor is_valid = runtime.empty({indexes, DType::boolean}, "mask");
  const Tensor places = runtime.empty({indexes, DType::int64}, "token indexes");
  const Tensor with_spare_column = runtime.empty({indexes.with(-1, keys + 1), DType::boolean}, "mask");
  return runtime.empty({indexes.with(-1, keys), DType::boolean}, "mask");
}

}  // namespace willfit

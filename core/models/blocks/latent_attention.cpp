#include "models/blocks/latent_attention.h"

#include <algorithm>

#include "base/error.h"
#include "models/blocks/cache.h"
#include "models/blocks/linear.h"
#include "models/blocks/norm.h"
#include "models/blocks/positions.h"
#include "models/blocks/rotations.h"
#include "models/blocks/split_attention.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// `new_empty` and a `copy_` into each part. The backward of each copy clones the whole gradient.
Tensor copied_together(const Tensor& front, const Tensor& back) {
  Op op("keys", front, back);
  return op.finish(op.empty({front.shape().with(3, front.size(3) + back.size(3)), front.dtype()}), [](Backward& step) {
    const Layout whole = step.like_grad();
    const Tensor rest = step.temporary(whole);
    step.make(1);
    step.grad.reset();
    const Tensor unused = step.temporary(whole);
    step.make(0);
  });
}

class LatentAttention : public Module {
 public:
  LatentAttention(const Blueprint& plan, int layer, const LatentShapes& shapes)
      : plan_(plan),
        model_(plan.model),
        shapes_(shapes),
        layer_(layer),
        plain_(model_.head_width - model_.rotary_width) {
    const int64_t queries = model_.heads * model_.head_width;
    if (shapes.query_rank > 0) {
      query_down_ = &add_child("q_a_proj", make_linear(plan, model_.hidden, shapes.query_rank, model_.qkv_bias));
      query_norm_ = &add_child("q_a_layernorm", std::make_unique<Norm>(plan, Norm::Kind::rms, shapes.query_rank));
      query_ = &add_child("q_b_proj", make_linear(plan, shapes.query_rank, queries));
    } else {
      query_ = &add_child("q_proj", make_linear(plan, model_.hidden, queries));
    }
    down_ = &add_child("kv_a_proj_with_mqa",
                       make_linear(plan, model_.hidden, shapes.latent + model_.rotary_width, model_.qkv_bias));
    norm_ = &add_child("kv_a_layernorm", std::make_unique<Norm>(plan, Norm::Kind::rms, shapes.latent));
    up_ = &add_child("kv_b_proj", make_linear(plan, shapes.latent, model_.heads * (plain_ + shapes.value_width)));
    output_ =
        &add_child("o_proj", make_linear(plan, model_.heads * shapes.value_width, model_.hidden, model_.output_bias));
    if (model_.mixers[layer].index_width == 0) return;
    const auto earlier = std::count_if(model_.mixers.begin(), model_.mixers.begin() + layer,
                                       [](const Mixer& mixer) { return mixer.index_width > 0; });
    indexer_ = &add_child("indexer", token_indexer(plan, shapes.indexer, shapes.query_rank, earlier));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor narrow = x;
    if (query_down_) narrow = (**query_norm_)((**query_down_)(x, pass), pass);
    const Split query(by_head((**query_)(narrow, pass)));
    if (!indexer_) narrow.reset();
    const Tensor plain_query = query.take(plain_);
    Tensor rotated_query = query.take(model_.rotary_width);

    const Split compressed((**down_)(x, pass));
    Heads shared;  // by all heads: the latent vector, and the rotated part of the key
    shared.key = as_one_head((**norm_)(compressed.take(shapes_.latent), pass));
    shared.value = as_one_head(compressed.take(model_.rotary_width));
    const bool expands_first = !plan_.code.caches_latents;
    Heads heads = expands_first ? expand_latent(std::exchange(shared.key, {}), pass) : Heads{};
    const Tensor expanded = heads.key;
    rotated_query = rotated(rotated_query, pass.full);
    shared.value = rotated(shared.value, pass.full);
    if (pass.cache && !expands_first) update_cache(plan_, pass, layer_, shared);

    const Tensor whole_query = cat(plain_query, rotated_query, -1);
    if (!expands_first) heads = expand_latent(shared.key, pass);
    heads.query = whole_query;
    const Tensor for_each_head = expand(shared.value, shared.value.shape().with(1, model_.heads));
    heads.key = expands_first ? cat(heads.key, for_each_head, -1) : copied_together(heads.key, for_each_head);
    if (pass.cache && expands_first) update_cache(plan_, pass, layer_, heads);

    if (indexer_) pass.picked_tokens = call_indexer(**indexer_, x, narrow, pass);
    const Tensor mask = shapes_.indexer.picked > 0 ? sparse_mask(heads) : pass.full.mask;
    Tensor y = attend_to_narrow_values(heads, mask, pass);
    y = contiguous(reshape(y, {x.size(0), x.size(1), model_.heads * shapes_.value_width}));
    return (**output_)(y, pass);
  }

 private:
  Tensor by_head(const Tensor& x) const {
    return transpose(reshape(x, {x.size(0), x.size(-2), model_.heads, x.size(-1) / model_.heads}), 1, 2);
  }

  static Tensor as_one_head(const Tensor& x) { return reshape(x, {x.size(0), 1, x.size(1), x.size(2)}); }

  // The part of each head's key that is not rotated, and its value.
  Heads expand_latent(const Tensor& latent, Pass& pass) const {
    const Split both(by_head((**up_)(latent, pass)));
    return {.key = both.take(plain_), .value = both.take(shapes_.value_width)};
  }

  Tensor rotated(const Tensor& x, const Pass::Positions& positions) const {
    switch (shapes_.rotation) {
      case LatentShapes::Rotation::halves: return rotate(plan_, x, positions);
      case LatentShapes::Rotation::complex: return rotate_as_complex(x, positions);
      case LatentShapes::Rotation::pairs: break;
    }
    return plan_.code.rotates_pairs_apart ? rotate_pairs_apart(x, positions) : rotate(plan_, clone(x), positions);
  }

  // The attention itself is dense, and each layer has a mask of its own.
  Tensor sparse_mask(const Heads& heads) const {
    const Tensor& query = heads.query;
    const Tensor picked =
        selection_mask(plan_.runtime, {query.size(0), 1, query.size(2), shapes_.indexer.picked}, heads.key.size(2));
    const auto part = counted_as(plan_.runtime, Part::attention);
    return plan_.code.attention == AttentionKind::sdpa ? picked : to(picked, query.dtype());
  }

  // FlashAttention takes only values as wide as the keys.
  Tensor attend_to_narrow_values(const Heads& heads, const Tensor& mask, Pass& pass) const {
    if (shapes_.indexer.picked > 0) {
      need_whole_rows(pass, "sparse attention");
      return attend(plan_, heads, mask, {}, pass);
    }
    if (plan_.code.attention == AttentionKind::flash && shapes_.value_width > model_.head_width) {
      throw BadInput("FlashAttention takes no values that are wider than the keys, as this model's v_head_dim is");
    }
    if (plan_.code.attention != AttentionKind::flash || shapes_.value_width >= model_.head_width) {
      return attend_across_ranks(plan_, heads, mask, {}, pass);
    }
    const Heads padded{heads.query, heads.key, pad(heads.value, model_.head_width)};
    return slice(attend_across_ranks(plan_, padded, mask, {}, pass), -1, shapes_.value_width);
  }

  const Blueprint& plan_;
  const Architecture& model_;
  LatentShapes shapes_;
  int layer_;
  int64_t plain_;  // the width of a head that is not rotated
  Slot* query_down_ = nullptr;
  Slot* query_norm_ = nullptr;
  Slot* query_ = nullptr;
  Slot* down_ = nullptr;
  Slot* norm_ = nullptr;
  Slot* up_ = nullptr;
  Slot* output_ = nullptr;
  Slot* indexer_ = nullptr;
};

}  // namespace

Slot latent_attention(const Blueprint& plan, int layer, const LatentShapes& shapes) {
  return std::make_unique<LatentAttention>(plan, layer, shapes);
}

}  // namespace willfit

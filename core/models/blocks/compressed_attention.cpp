#include "models/blocks/compressed_attention.h"

#include "models/blocks/cache.h"
#include "models/blocks/linear.h"
#include "models/blocks/norm.h"
#include "models/blocks/rotations.h"
#include "models/blocks/split_attention.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// Lays [rows, tokens, width] out after the tokens that earlier passes left over, as groups of `span` that start
// every `step` tokens. The result is a view.
Tensor in_groups(const Tensor& states, int64_t step, int64_t span) {
  const int64_t groups = ceil_div(states.size(1), step);
  const int64_t width = states.size(2);
  const Tensor window =
      states.runtime().empty({states.shape().with(1, span + groups * step), states.dtype()}, "groups");
  const Tensor unpadded = mul_scalar(states);
  Op op("groups", unpadded);
  const Layout layout({states.size(0), groups, span, width}, {window.size(1) * width, step * width, width, 1},
                      states.dtype());
  return op.finish(op.runtime.view(window, layout), [](Backward& back) {
    const Tensor unfolded = back.temporary(back.like_grad());
    back.make(0);
  });
}

// A softmax-weighted sum of each `step` tokens. Where groups overlap, each token has one half for its own and one for
// the next.
class Pooling : public Module {
 protected:
  Pooling(const Blueprint& blueprint, const Mixer& mixer, int64_t width, int64_t first_cache)
      : plan(blueprint),
        step_(mixer.compression),
        halves_(mixer.index_width > 0 ? 2 : 1),
        width_(width),
        cache_(first_cache),
        value_(add_child("kv_proj", make_linear(plan, plan.model.hidden, halves_ * width))),
        gate_(add_child("gate_proj", make_linear(plan, plan.model.hidden, halves_ * width))),
        norm_(add_child("kv_norm", float_norm(plan, width))),
        bias_(add_parameter(plan.runtime, "position_bias", {{step_, halves_ * width}, DType::float32},
                            Parameter::Kind::vector)) {}

  // [rows, entries, width], with those of earlier passes. `groups` lives as long as the caller's local does.
  Tensor entries(const Tensor& x, Tensor& groups, Pass& pass) const {
    Tensor pooled;
    {
      const Tensor values = (*value_)(x, pass);
      const Tensor gates = (*gate_)(x, pass);
      groups = in_groups(cat(values, gates, -1), step_, halves_ * step_);
      pooled = pool(groups);
    }
    pooled = (*norm_)(pooled, pass);
    const Tensor table = plan.runtime.empty({pooled.shape().with(-1, plan.model.rotary_width), pooled.dtype()}, "cos");
    pooled = rotate_tail_in_float(pooled, {.cos = table, .sin = clone(table)});
    if (!pass.cache) return pooled;
    const Tensor left_over = plan.runtime.empty({{x.size(0), groups.size(2), groups.size(3)}, groups.dtype()}, "cache");
    update_side_cache(plan, pass, cache_, left_over, left_over.size(1));
    return update_side_cache(plan, pass, cache_ + 1, pooled, ceil_div(keys_read(plan, pass, false, x.size(1)), step_));
  }

  const Blueprint& plan;

 private:
  Tensor pool(const Tensor& groups) const {
    const Split both(groups);
    Tensor values = both.take(halves_ * width_);
    const Tensor biased = add(both.take(halves_ * width_), slice(bias_, 0, 1));
    Tensor gates = biased;
    const auto own_halves = [&](const Tensor& x) {
      const Split halves(x);
      const Tensor earlier = slice(halves.take(width_), 2, step_);
      return cat(earlier, slice(halves.take(width_), 2, step_), 2);
    };
    if (halves_ > 1) {
      values = own_halves(values);
      gates = own_halves(gates);
    }
    Tensor y = softmax(gates, DType::float32);
    y = to(y, values.dtype());
    y = mul(values, y);
    return reshape(sum(y, 2), {y.size(0), y.size(1), width_});
  }

  int64_t step_;
  int64_t halves_;
  int64_t width_;
  int64_t cache_;
  Slot& value_;
  Slot& gate_;
  Slot& norm_;
  const Tensor& bias_;
};

Tensor as_heads(const Tensor& x, int64_t width) {
  return transpose(reshape(x, {x.size(0), x.size(1), x.size(2) / width, width}), 1, 2);
}

// No gradient passes its indexes, but autograd records it all the same.
class EntryIndexer : public Pooling {
 public:
  EntryIndexer(const Blueprint& blueprint, const Mixer& mixer, const CompressedShapes& shapes, int64_t first_cache)
      : Pooling(blueprint, mixer, shapes.indexer.width, first_cache),
        shapes_(shapes.indexer),
        query_(add_child("q_b_proj", make_linear(plan, shapes.query_rank, shapes_.heads * shapes_.width))),
        weights_(add_child("scorer.weights_proj", make_linear(plan, plan.model.hidden, shapes_.heads))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor groups;
    const Tensor keys = entries(x, groups, pass);
    Tensor queries = as_heads((*query_)(pass.side_input, pass), shapes_.width);
    queries = rotate_tail_in_float(queries, pass.windowed);
    queries = reshape(queries, transpose(queries, 1, 2).shape());

    const auto part = counted_as(plan.runtime, Part::attention);
    Tensor scores = index_scores(queries, keys);
    scores = mul_scalar(relu(scores));
    const Tensor weights = to((*weights_)(x, pass), DType::float32);
    scores = sum(mul(scores, reshape(weights, scores.shape().with(3, 1))), 2);
    return pick_best(reshape(scores, x.shape().with(2, keys.size(1))), shapes_.picked);
  }

 private:
  IndexerShapes shapes_;
  Slot& query_;
  Slot& weights_;
};

class Compressor : public Pooling {
 public:
  Compressor(const Blueprint& blueprint, const Mixer& mixer, const CompressedShapes& shapes, int64_t first_cache)
      : Pooling(blueprint, mixer, blueprint.model.head_width, first_cache) {
    if (mixer.index_width == 0) return;
    indexer_ = &add_child("indexer", std::make_unique<EntryIndexer>(plan, mixer, shapes, first_cache + 2));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor groups;
    const Tensor pooled = entries(x, groups, pass);
    if (indexer_) {
      const Tensor indexes = (**indexer_)(x, pass);
      selection_mask(plan.runtime, indexes.shape(), pooled.size(1));
    }
    return as_heads(pooled, pooled.size(2));
  }

 private:
  Slot* indexer_ = nullptr;
};

// Each pooling keeps the tokens left over and its entries.
int64_t side_caches_before(const Architecture& model, int layer) {
  int64_t count = 0;
  for (int i = 0; i < layer; ++i)
    count += (model.mixers[i].compression > 1 ? 2 : 0) + (model.mixers[i].index_width > 0 ? 2 : 0);
  return count;
}

class CompressedAttention : public Module {
 public:
  CompressedAttention(const Blueprint& plan, int layer, const CompressedShapes& shapes)
      : plan_(plan),
        model_(plan.model),
        layer_(layer),
        group_width_(model_.heads * model_.head_width / shapes.output_groups),
        sinks_(add_parameter(plan.runtime, "sinks", {{model_.heads}, DType::float32}, Parameter::Kind::vector)),
        query_down_(add_child("q_a_proj", make_linear(plan, model_.hidden, shapes.query_rank))),
        query_norm_(add_child("q_a_norm", float_norm(plan, shapes.query_rank))),
        query_(add_child("q_b_proj", make_linear(plan, shapes.query_rank, model_.heads * model_.head_width))),
        key_(add_child("kv_proj", make_linear(plan, model_.hidden, model_.head_width))),
        key_norm_(add_child("kv_norm", float_norm(plan, model_.head_width))),
        output_down_(add_child("o_a_proj", make_linear(plan, group_width_, shapes.output_groups * shapes.output_rank,
                                                       false, Linear::Form::bare))),
        output_(add_child("o_b_proj", make_linear(plan, shapes.output_groups * shapes.output_rank, model_.hidden))) {
    const Mixer& mixer = model_.mixers[layer];
    if (mixer.compression == 1) return;
    compressor_ =
        &add_child("compressor", std::make_unique<Compressor>(plan, mixer, shapes, side_caches_before(model_, layer)));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    need_whole_rows(pass, "compressed attention");
    const Pass::Positions& positions = pass.windowed;
    const Tensor narrow = (*query_norm_)((*query_down_)(x, pass), pass);
    Heads heads{.query = as_heads((*query_)(narrow, pass), model_.head_width)};
    heads.query = scaled_to_unit_rms(heads.query);
    heads.query = rotate_tail_in_float(heads.query, positions);
    heads.key = as_heads((*key_norm_)((*key_)(x, pass), pass), model_.head_width);
    heads.value = heads.key = rotate_tail_in_float(heads.key, positions);
    if (pass.cache) update_cache(plan_, pass, layer_, heads);

    Tensor mask = positions.mask;
    Tensor entries;
    Tensor entry_mask;
    if (compressor_) {
      entries = call_indexer(**compressor_, x, narrow, pass);
      heads.key = cat(heads.key, entries, 2);
    }
    if (entries && mask) {
      const auto part = counted_as(plan_.runtime, Part::attention);
      entry_mask = plan_.runtime.empty({mask.shape().with(3, entries.size(2)), mask.dtype()}, "mask");
      mask = cat(mask, entry_mask, 3);
    }
    heads.value = heads.key;
    Tensor y = attend(plan_, heads, mask, {}, pass, sinks_);
    y = reshape(y, {x.size(0), 1, x.size(1), y.size(2), y.size(3)});
    const auto by_token = [&](const Tensor& table) {
      return reshape(table, {table.size(0), 1, x.size(1), 1, table.size(3)});
    };
    y = rotate_tail_in_float(y, {.cos = by_token(positions.cos), .sin = mul_scalar(by_token(positions.sin))});
    return (*output_)(by_groups(reshape(y, x.shape().with(2, model_.heads * model_.head_width)), pass), pass);
  }

 private:
  // Each group of heads meets its own rows of o_a_proj, which costs what all rows do on one group.
  Tensor by_groups(const Tensor& x, Pass& pass) const {
    return clone((*output_down_)(slice(x, -1, group_width_), pass));
  }

  const Blueprint& plan_;
  const Architecture& model_;
  int layer_;
  int64_t group_width_;
  const Tensor& sinks_;
  Slot& query_down_;
  Slot& query_norm_;
  Slot& query_;
  Slot& key_;
  Slot& key_norm_;
  Slot& output_down_;
  Slot& output_;
  Slot* compressor_ = nullptr;
};

}  // namespace

Slot compressed_attention(const Blueprint& plan, int layer, const CompressedShapes& shapes) {
  return std::make_unique<CompressedAttention>(plan, layer, shapes);
}

Slot float_norm(const Blueprint& plan, int64_t width) {
  const Blueprint wide{plan.model, plan.code, DType::float32, plan.runtime};
  return std::make_unique<Norm>(wide, Norm::Kind::rms_weighted_in_float, width);
}

Tensor scaled_to_unit_rms(const Tensor& x) {
  Tensor scale = pow(to(x, DType::float32));
  scale = mean(scale, -1);
  scale = rsqrt(add_scalar(scale));
  return mul(x, to(scale, x.dtype()));
}

}  // namespace willfit

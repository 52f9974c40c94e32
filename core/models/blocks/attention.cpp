#include "models/blocks/attention.h"

#include "models/blocks/attention_kernels.h"
#include "models/blocks/cache.h"
#include "models/blocks/positions.h"
#include "models/blocks/split_attention.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// All that follows the projections, which differ by family.
class Attention : public Module {
 protected:
  Attention(const Blueprint& blueprint, int layer, bool rotates = true)
      : plan(blueprint),
        query_width(plan.model.heads * plan.model.head_width),
        key_width(plan.model.key_heads * plan.model.head_width),
        layer_(layer),
        windowed_(plan.model.window_in_layer[layer]),
        rotates_(rotates) {
    if (!plan.code.stores_rope_tables || plan.model.rotary_width == 0) return;
    const auto add_table = [&](const char* name, DType dtype) {
      add_parameter(plan.runtime, name, {{plan.model.positions, plan.model.rotary_width}, dtype},
                    Parameter::Kind::buffer);
    };
    if (plan.code.stores_one_rope_table) {
      add_table("embed_positions", DType::float32);
    } else {
      for (const char* name : {"rotary_emb.cos_cached", "rotary_emb.sin_cached"}) add_table(name, plan.dtype);
    }
  }

  void store_mask() {
    if (plan.code.stored_mask != ModelCode::StoredMask::in_every_layer) return;
    stored_mask = add_parameter(plan.runtime, "bias", {{plan.model.positions, plan.model.positions}, DType::boolean},
                                Parameter::Kind::buffer);
  }

  Tensor by_token(const Tensor& x) const {
    return reshape(x, {x.size(0), x.size(1), x.size(2) / plan.model.head_width, plan.model.head_width});
  }
  Tensor by_head(const Tensor& x) const { return transpose(by_token(x), 1, 2); }

  // Rotates, caches and attends. `heads` is rebound, as the locals of the original are.
  Tensor mix(Heads& heads, Pass& pass) const {
    const Pass::Positions& positions = windowed_ ? pass.windowed : pass.full;
    const Heads unrotated = plan.code.holds_rope_pieces ? Heads{heads.query, heads.key} : Heads();
    if (own_rotation) {
      own_rotation(heads, positions);
    } else if (positions.cos && rotates_) {
      rotate_both(heads, pick_axes(positions));
    }
    const Heads rotated{rotated_piece(unrotated.query), rotated_piece(unrotated.key)};
    if (pass.cache) update_cache(plan, pass, layer_, heads);
    Tensor mask = positions.mask;
    if (mask && windowed_ && plan.code.masks_in_every_layer) {
      const auto part = counted_as(plan.runtime, Part::attention);
      mask = masked_fill(mask, plan.runtime.empty({mask.shape(), DType::boolean}, "window"));
    }
    if (plan.code.repeats_heads_first) {
      for (Tensor* x : {&heads.key, &heads.value}) *x = repeat_heads(*x, heads.query.size(1));
    }
    const Tensor output =
        unless_kept(pass, [&] { return attend_across_ranks(plan, heads, mask, stored_mask, pass, *sinks); });
    return contiguous(reshape(output, {output.size(0), output.size(1), query_width}));
  }

  const Blueprint& plan;
  const int64_t query_width;
  const int64_t key_width;
  Tensor stored_mask;
  const Tensor* sinks = &absent;
  std::function<void(Heads&, const Pass::Positions&)> own_rotation;

 private:
  Tensor rotated_piece(const Tensor& x) const {
    return x ? plan.runtime.empty({x.shape().with(3, plan.model.rotary_width), x.dtype()}, "rotated") : Tensor();
  }

  void rotate_both(Heads& heads, const Pass::Positions& rotation) const {
    const Tensor query = rotate(plan, heads.query, rotation);
    const Tensor key = rotate(plan, heads.key, rotation);
    const auto narrowed = [&](const Tensor& x, const Tensor& was) {
      return plan.code.rotates_in_float ? to(x, was.dtype()) : x;
    };
    heads = {narrowed(query, heads.query), narrowed(key, heads.key), heads.value};
  }

  int layer_;
  bool windowed_;
  bool rotates_;
};

class SeparateAttention : public Attention {
 public:
  SeparateAttention(const Blueprint& blueprint, int layer, const AttentionParts& parts)
      : Attention(blueprint, layer, parts.rotates),
        parts_(parts),
        query_(add_projection("q_proj", parts.gates_output ? 2 * query_width : query_width)),
        key_(add_projection("k_proj", key_width)),
        value_(add_projection("v_proj", key_width)),
        output_(
            add_child(parts.output_name, make_linear(plan, query_width, plan.model.hidden, plan.model.output_bias))),
        query_norm_(add_norm("q_norm", query_width)),
        key_norm_(add_norm("k_norm", key_width)) {
    own_rotation = parts.own_rotation;
    if (parts.may_store_mask) store_mask();
    if (parts.has_sinks)
      sinks = &add_parameter(plan.runtime, "sinks", {{plan.model.heads}, plan.dtype}, Parameter::Kind::vector);
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Heads heads;
    Tensor gate;
    heads.query = (*query_)(x, pass);
    if (parts_.gates_output) gate = take_gate(heads.query);
    heads.query = normed_heads(heads.query, query_norm_, pass);
    heads.key = normed_heads((*key_)(x, pass), key_norm_, pass);
    heads.value = by_head((*value_)(x, pass));
    Tensor y = mix(heads, pass);
    if (gate) y = mul(y, tanh(gate));  // a sigmoid, which saves the same
    return (*output_)(y, pass);
  }

 private:
  Slot& add_projection(const char* name, int64_t width) {
    return add_child(name, make_linear(plan, plan.model.hidden, width, plan.model.qkv_bias));
  }

  Slot* add_norm(const char* name, int64_t all_heads) {
    if (!parts_.head_norm) return nullptr;
    const int64_t width = parts_.norms_all_heads ? all_heads : plan.model.head_width;
    return &add_child(name, std::make_unique<Norm>(plan, *parts_.head_norm, width));
  }

  // Leaves the queries in `both`.
  Tensor take_gate(Tensor& both) const {
    const Shape shape = both.shape().with(2, query_width);
    const Split halves(reshape(both, {shape[0], shape[1], plan.model.heads, 2 * plan.model.head_width}));
    both = halves.take(plan.model.head_width);
    return reshape(halves.take(plan.model.head_width), shape);
  }

  Tensor normed_heads(const Tensor& x, const Slot* norm, Pass& pass) const {
    if (norm && parts_.norms_all_heads) return by_head((**norm)(x, pass));
    Tensor y = x.shape().rank() == 3 ? by_token(x) : x;
    if (norm) y = (**norm)(y, pass);
    return transpose(y, 1, 2);
  }

  AttentionParts parts_;
  Slot& query_;
  Slot& key_;
  Slot& value_;
  Slot& output_;
  Slot* query_norm_;
  Slot* key_norm_;
};

class InterleavedAttention : public Attention {
 public:
  InterleavedAttention(const Blueprint& blueprint, int layer)
      : Attention(blueprint, layer),
        all_(add_child("query_key_value", make_linear(plan, plan.model.hidden, 3 * query_width, plan.model.qkv_bias))),
        output_(add_child("dense", make_linear(plan, query_width, plan.model.hidden, plan.model.output_bias))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const int64_t width = plan.model.head_width;
    const Split pieces(transpose(reshape((*all_)(x, pass), {x.size(0), x.size(1), plan.model.heads, 3 * width}), 1, 2));
    Heads heads{pieces.take(width), pieces.take(width), pieces.take(width)};
    return (*output_)(mix(heads, pass), pass);
  }

 private:
  Slot& all_;
  Slot& output_;
};

class FusedAttention : public Attention {
 public:
  FusedAttention(const Blueprint& blueprint, int layer)
      : Attention(blueprint, layer),
        output_(add_child("o_proj", make_linear(plan, query_width, plan.model.hidden))),
        all_(add_child("qkv_proj", make_linear(plan, plan.model.hidden, query_width + 2 * key_width))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor all = (*all_)(x, pass);
    Heads heads{slice(all, -1, query_width), slice(all, -1, key_width), slice(all, -1, key_width)};
    for (Tensor* piece : {&heads.query, &heads.key, &heads.value}) *piece = by_head(*piece);
    return (*output_)(mix(heads, pass), pass);
  }

 private:
  Slot& output_;
  Slot& all_;
};

class GptAttention : public Attention {
 public:
  GptAttention(const Blueprint& blueprint, int layer, Linear::Form form)
      : Attention(blueprint, layer),
        all_(add_child("c_attn", make_linear(plan, plan.model.hidden, query_width + 2 * key_width, true, form))),
        output_(add_child("c_proj", make_linear(plan, query_width, plan.model.hidden, true, form))) {
    store_mask();
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Split pieces((*all_)(x, pass));
    Heads heads{pieces.take(query_width), pieces.take(key_width), pieces.take(key_width)};
    for (Tensor* piece : {&heads.key, &heads.value, &heads.query}) *piece = by_head(*piece);
    Tensor y = mix(heads, pass);
    y = (*output_)(y, pass);
    return dropout(y, plan.model.residual_dropout && pass.training);
  }

 private:
  Slot& all_;
  Slot& output_;
};

}  // namespace

Slot attention(const Blueprint& plan, int layer, const AttentionParts& parts) {
  return std::make_unique<SeparateAttention>(plan, layer, parts);
}

Slot interleaved_attention(const Blueprint& plan, int layer) {
  return std::make_unique<InterleavedAttention>(plan, layer);
}

Slot fused_attention(const Blueprint& plan, int layer) { return std::make_unique<FusedAttention>(plan, layer); }

Slot gpt_attention(const Blueprint& plan, int layer, Linear::Form form) {
  return std::make_unique<GptAttention>(plan, layer, form);
}

}  // namespace willfit

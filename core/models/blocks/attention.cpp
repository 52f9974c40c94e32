#include "models/blocks/attention.h"

#include "models/blocks/attention_kernels.h"
#include "models/blocks/cache.h"
#include "models/blocks/positions.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// All that follows the projections, which differ by family.
class Attention : public Module {
 protected:
  Attention(const Blueprint& blueprint, int layer)
      : plan(blueprint),
        query_width(plan.model.heads * plan.model.head_width),
        key_width(plan.model.key_heads * plan.model.head_width),
        layer_(layer),
        windowed_(plan.model.window_in_layer[layer]) {
    if (plan.code.stores_rope_tables && plan.model.rotary_width > 0) {
      for (const char* name : {"rotary_emb.cos_cached", "rotary_emb.sin_cached"}) {
        add_parameter(plan.runtime, name, {{plan.model.positions, plan.model.rotary_width}, plan.dtype},
                      Parameter::Kind::buffer);
      }
    }
  }

  Tensor by_token(const Tensor& x) const {
    return reshape(x, {x.size(0), x.size(1), x.size(2) / plan.model.head_width, plan.model.head_width});
  }
  Tensor by_head(const Tensor& x) const { return transpose(by_token(x), 1, 2); }

  // Rotates, caches and attends. `heads` is rebound, as the locals of the original are.
  Tensor mix(Heads& heads, Pass& pass) const {
    const Pass::Positions& positions = windowed_ ? pass.windowed : pass.full;
    if (positions.cos) {
      const Pass::Positions rotation = pick_axes(positions);
      const Tensor query = rotate(plan, heads.query, rotation);
      heads.key = rotate(plan, heads.key, rotation);
      heads.query = query;
    }
    if (pass.cache) update_cache(plan, pass, layer_, heads);
    Tensor mask = positions.mask;
    if (mask && windowed_ && plan.code.masks_in_every_layer) {
      const auto part = counted_as(plan.runtime, Part::attention);
      mask = masked_fill(mask, plan.runtime.empty({mask.shape(), DType::boolean}, "window"));
    }
    const Tensor output = attend(plan, heads, mask, stored_mask, pass);
    return contiguous(reshape(output, {output.size(0), output.size(1), query_width}));
  }

  const Blueprint& plan;
  const int64_t query_width;
  const int64_t key_width;
  Tensor stored_mask;

 private:
  int layer_;
  bool windowed_;
};

class SeparateAttention : public Attention {
 public:
  SeparateAttention(const Blueprint& blueprint, int layer, std::optional<Norm::Kind> head_norm)
      : Attention(blueprint, layer),
        query_(add_child("q_proj", make_linear(plan, plan.model.hidden, query_width, plan.model.qkv_bias))),
        key_(add_child("k_proj", make_linear(plan, plan.model.hidden, key_width, plan.model.qkv_bias))),
        value_(add_child("v_proj", make_linear(plan, plan.model.hidden, key_width, plan.model.qkv_bias))),
        output_(add_child("o_proj", make_linear(plan, query_width, plan.model.hidden, plan.model.output_bias))) {
    if (!head_norm) return;
    query_norm_ = &add_child("q_norm", std::make_unique<Norm>(plan, *head_norm, plan.model.head_width));
    key_norm_ = &add_child("k_norm", std::make_unique<Norm>(plan, *head_norm, plan.model.head_width));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Heads heads;
    heads.query = project(query_, query_norm_, x, pass);
    heads.key = project(key_, key_norm_, x, pass);
    heads.value = project(value_, nullptr, x, pass);
    return (*output_)(mix(heads, pass), pass);
  }

 private:
  Tensor project(const Slot& projection, const Slot* norm, const Tensor& x, Pass& pass) const {
    Tensor y = by_token((*projection)(x, pass));
    if (norm) y = (**norm)(y, pass);
    return transpose(y, 1, 2);
  }

  Slot& query_;
  Slot& key_;
  Slot& value_;
  Slot& output_;
  Slot* query_norm_ = nullptr;
  Slot* key_norm_ = nullptr;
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
    if (plan.code.stored_mask == ModelCode::StoredMask::in_every_layer) {
      stored_mask = add_parameter(plan.runtime, "bias", {{plan.model.positions, plan.model.positions}, DType::boolean},
                                  Parameter::Kind::buffer);
    }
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

Slot attention(const Blueprint& plan, int layer, std::optional<Norm::Kind> head_norm) {
  return std::make_unique<SeparateAttention>(plan, layer, head_norm);
}

Slot fused_attention(const Blueprint& plan, int layer) { return std::make_unique<FusedAttention>(plan, layer); }

Slot gpt_attention(const Blueprint& plan, int layer, Linear::Form form) {
  return std::make_unique<GptAttention>(plan, layer, form);
}

}  // namespace willfit

#include "models/blocks/gemma4_attention.h"

#include "models/blocks/attention_kernels.h"
#include "models/blocks/cache.h"
#include "models/blocks/linear.h"
#include "models/blocks/norm.h"
#include "models/blocks/positions.h"
#include "models/blocks/split_attention.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class Gemma4Attention : public Module {
  using Sharing = Gemma4AttentionParts::Sharing;

 public:
  Gemma4Attention(const Blueprint& plan, int layer, const Gemma4AttentionParts& parts)
      : plan_(plan),
        parts_(parts),
        layer_(layer),
        windowed_(plan.model.window_in_layer[layer]),
        query_(add_projection("q_proj", plan.model.heads)),
        query_norm_(add_norm("q_norm", Norm::Kind::rms_in_float)) {
    if (parts.sharing != Sharing::reuses) {
      key_norm_ = add_norm("k_norm", Norm::Kind::rms_in_float);
      value_norm_ = add_norm("v_norm", Norm::Kind::rms_unweighted);
      key_ = add_projection("k_proj", plan.model.key_heads);
      if (!parts.keys_are_values) value_ = add_projection("v_proj", plan.model.key_heads);
    }
    const int64_t width = plan.model.heads * plan.model.head_width;
    output_ = &add_child("o_proj", make_linear(plan, width, plan.model.hidden, plan.model.output_bias));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Pass::Positions& positions = windowed_ ? pass.windowed : pass.full;
    Heads heads;
    heads.query = project(*query_, x, pass);
    heads.query = (**query_norm_)(heads.query, pass);
    heads.query = rotated(heads.query, positions);
    const size_t place = windowed_ ? 2 : 0;
    if (parts_.sharing == Sharing::reuses) {
      heads.key = pass.shared_heads->heads[place];
      heads.value = pass.shared_heads->heads[place + 1];
    } else {
      make_keys_and_values(x, positions, heads, pass);
    }
    if (parts_.sharing == Sharing::stores) {
      pass.shared_heads->heads[place] = heads.key;
      pass.shared_heads->heads[place + 1] = heads.value;
      if (plan_.runtime.in_backward) cut_from_graph(pass.shared_heads->heads);
    }
    Tensor y = attend_across_ranks(plan_, heads, positions.mask, {}, pass);
    y = contiguous(reshape(y, x.shape().with(2, y.size(2) * y.size(3))));
    return (**output_)(y, pass);
  }

 private:
  Slot* add_projection(const char* name, int64_t heads) {
    return &add_child(name,
                      make_linear(plan_, plan_.model.hidden, heads * plan_.model.head_width, plan_.model.qkv_bias));
  }

  Slot* add_norm(const char* name, Norm::Kind kind) {
    return &add_child(name, std::make_unique<Norm>(plan_, kind, plan_.model.head_width));
  }

  Tensor project(const Slot& projection, const Tensor& x, Pass& pass) const {
    const Tensor y = (*projection)(x, pass);
    return reshape(y, {y.size(0), y.size(1), y.size(2) / plan_.model.head_width, plan_.model.head_width});
  }

  // From [rows, tokens, heads, width] to [rows, heads, tokens, width].
  Tensor rotated(const Tensor& x, const Pass::Positions& positions) const {
    const Pass::Positions by_token{.cos = transpose(positions.cos, 1, 2), .sin = transpose(positions.sin, 1, 2)};
    if (!parts_.rotates_halves) return transpose(rotate(plan_, x, by_token), 1, 2);
    const int64_t half = x.size(-1) / 2;
    const Pass::Positions side{.cos = slice(by_token.cos, -1, half), .sin = slice(by_token.sin, -1, half)};
    const Split halves(x);
    const Tensor first = rotate(plan_, halves.take(half), side);
    const Tensor second = rotate(plan_, halves.take(half), side);
    return transpose(cat(first, second, -1), 1, 2);
  }

  void make_keys_and_values(const Tensor& x, const Pass::Positions& positions, Heads& heads, Pass& pass) const {
    heads.key = project(*key_, x, pass);
    // The tower is done with its keys first.
    if (!parts_.rotates_halves) heads.value = value_ ? project(*value_, x, pass) : heads.key;
    heads.key = (**key_norm_)(heads.key, pass);
    heads.key = rotated(heads.key, positions);
    if (!heads.value) heads.value = project(*value_, x, pass);
    heads.value = transpose((**value_norm_)(heads.value, pass), 1, 2);
    if (pass.cache) update_cache(plan_, pass, layer_, heads);
  }

  const Blueprint& plan_;
  Gemma4AttentionParts parts_;
  int layer_;
  bool windowed_;
  Slot* query_;
  Slot* query_norm_;
  Slot* key_norm_ = nullptr;
  Slot* value_norm_ = nullptr;
  Slot* key_ = nullptr;
  Slot* value_ = nullptr;
  Slot* output_ = nullptr;
};

}  // namespace

Slot gemma4_attention(const Blueprint& plan, int layer, const Gemma4AttentionParts& parts) {
  return std::make_unique<Gemma4Attention>(plan, layer, parts);
}

void cut_from_graph(std::span<Tensor> tensors) noexcept {
  for (Tensor& tensor : tensors) {
    if (!tensor) continue;
    const bool needs_gradient = tensor.requires_grad();
    tensor = detach(tensor);
    tensor->requires_grad = needs_gradient;
  }
}

}  // namespace willfit

// The towers of transformers' modeling_qwen2_vl.py and modeling_qwen2_5_vl.py. All patches of a batch form one row.
#include <algorithm>

#include "models/blocks/attention_kernels.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class PatchAttention : public Module {
 public:
  // `window` is in patches, and 0 for a layer that sees the whole image.
  PatchAttention(const Blueprint& plan, int64_t window)
      : plan_(plan),
        window_(window),
        all_(add_child("qkv", make_linear(plan, plan.model.hidden, 3 * plan.model.hidden, true))),
        out_(add_child("proj", make_linear(plan, plan.model.hidden, plan.model.hidden, true))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Architecture& tower = plan_.model;
    const Split pieces(reshape((*all_)(x, pass), {1, x.size(1), 3 * tower.heads, tower.head_width}), 2);
    Heads heads{pieces.take(tower.heads), pieces.take(tower.heads), pieces.take(tower.heads)};
    rotate_in_float(heads, pass.full);
    for (Tensor* piece : {&heads.query, &heads.key, &heads.value}) *piece = transpose(*piece, 1, 2);
    Mixed mixed = mix(heads, pass);
    mixed.output = contiguous(reshape(mixed.output, x.shape()));
    return (*out_)(mixed.output, pass);
  }

 private:
  // With the local that outlives the kernel: the mask, or the list of pieces.
  struct Mixed {
    Tensor output;
    Tensor local;
  };

  void rotate_in_float(Heads& heads, const Pass::Positions& positions) const {
    const DType dtype = heads.query.dtype();
    const Tensor query = to(heads.query, DType::float32);
    const Tensor key = to(heads.key, DType::float32);
    const Tensor turned_query = rotate(plan_, query, positions);
    const Tensor turned_key = rotate(plan_, key, positions);
    heads.query = to(turned_query, dtype);
    heads.key = to(turned_key, dtype);
  }

  Mixed mix(const Heads& heads, Pass& pass) const {
    using Images = ModelCode::Images;
    const bool is_eager = plan_.code.attention == AttentionKind::eager;
    if (plan_.code.attention == AttentionKind::flash) return {attend(plan_, heads, {}, {}, pass)};
    if (plan_.code.images == Images::apart) {
      const Tensor pieces = is_eager ? piece_by_piece(heads, pass) : attend(plan_, heads, {}, {}, pass);
      return {clone(pieces), pieces};
    }
    const int64_t patches = heads.query.size(2);
    const DType dtype = is_eager || plan_.code.boolean_masks ? heads.query.dtype() : DType::boolean;
    const Tensor mask = plan_.runtime.empty({{1, 1, patches, patches}, dtype},
                                            {.op = "mask", .owner = trace_name, .part = Part::attention});
    if (!is_eager && plan_.code.images == Images::masked_unfused) {
      return {transpose(unfused_attention(heads.query, heads.key, heads.value, mask), 1, 2), mask};
    }
    return {attend(plan_, heads, mask, {}, pass), mask};
  }

  // One call for each window or image. With a graph all their scores stay, as those of a batch do.
  Tensor piece_by_piece(const Heads& heads, Pass& pass) const {
    const Shape whole = transpose(heads.query, 1, 2).shape();
    const int64_t in_image = pass.batch.pixels.size(1);
    int64_t length = window_ > 0 ? std::min(window_, in_image) : in_image;
    while (in_image % length != 0) --length;
    const bool has_graph = heads.query.requires_grad() && plan_.runtime.grad_enabled;
    const auto cut = [&](const Tensor& x) {
      const Tensor pieces = reshape(transpose(x, 1, 2), {whole[1] / length, length, whole[2], whole[3]});
      return transpose(has_graph ? pieces : slice(pieces, 0, 1), 1, 2);
    };
    const Tensor earlier = has_graph ? Tensor() : plan_.runtime.empty({whole, heads.query.dtype()}, "attended pieces");
    const Tensor output = attend(plan_, {cut(heads.query), cut(heads.key), cut(heads.value)}, {}, {}, pass);
    pass.scores.reset();
    return has_graph ? output : earlier;
  }

  const Blueprint& plan_;
  int64_t window_;
  Slot& all_;
  Slot& out_;
};

// Joins the patches of one token.
class Merger : public Module {
 public:
  Merger(const Blueprint& plan, Norm::Kind norm, int64_t width, int64_t out)
      : width_(width),
        norm_(add_child("ln_q", make_norm(plan, norm))),
        first_(add_child("mlp.0", make_linear(plan, width, width, true))),
        second_(add_child("mlp.2", make_linear(plan, width, out, true))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor joined = reshape((*norm_)(x, pass), {x.elements() / width_, width_});
    Tensor y = (*first_)(joined, pass);
    y = gelu(y);
    return (*second_)(y, pass);
  }

 private:
  int64_t width_;
  Slot& norm_;
  Slot& first_;
  Slot& second_;
};

class QwenTower : public Tower {
 public:
  explicit QwenTower(const Blueprint& outer)
      : Tower(outer),
        has_windows_(vision.window > 0),
        norm_(has_windows_ ? Norm::Kind::rms : Norm::Kind::layer),
        patches_(add_child("patch_embed.proj",
                           make_linear(plan, vision.patch_width(), vision.hidden, false, Linear::Form::convolution))),
        blocks_(add_child("blocks", stack_of_layers(plan, [this](int i) { return block(i); }))),
        merger_(add_child("merger", std::make_unique<Merger>(plan, norm_, vision.hidden * vision.merge * vision.merge,
                                                             outer.model.hidden))) {}

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass{.batch = {.pixels = pixels}, .training = outer.training, .adapters_on = outer.adapters_on};
    const int64_t count = pixels.size(0) * pixels.size(1);
    const Tensor cast =
        to(reshape(pixels, {1, count, pixels.size(2)}), parameters_of(*patches_).front()->tensor.dtype());
    Tensor x = (*patches_)(cast, pass);
    if (has_windows_) x = clone(x);  // into the order of the windows
    const Layout rotation({1, count, 1, shapes.head_width}, DType::float32);
    const Tensor angles = plan.runtime.empty(
        {{code.rotates_axes_once ? 0 : 3 * count, shapes.head_width / 2}, DType::float32}, "rotary angles");
    pass.full.cos = plan.runtime.empty(rotation, "cos");
    pass.full.sin = plan.runtime.empty(rotation, "sin");
    for (const Child& layer : blocks_->children) x = (*layer.slot)(x, pass);
    if (outer.tower_outputs) outer.tower_outputs->push_back(x);
    x = (*merger_)(x, pass);
    return has_windows_ ? clone(x) : x;
  }

 private:
  Slot block(int index) const {
    const bool sees_all = std::ranges::count(vision.whole_image_layers, index) > 0;
    return decoder_layer(plan, {.attention = std::make_unique<PatchAttention>(plan, sees_all ? 0 : vision.window),
                                .mlp = has_windows_ ? gated_mlp(plan, vision.intermediate)
                                                    : plain_mlp(plan, Linear::Form::standard, {"fc1", "fc2"}),
                                .attention_name = "attn",
                                .norm = norm_,
                                .norm_names = {"norm1", "norm2"}});
  }

  bool has_windows_;
  Norm::Kind norm_;
  Slot& patches_;
  Slot& blocks_;
  Slot& merger_;
};

}  // namespace

Slot qwen_tower(const Blueprint& plan) { return std::make_unique<QwenTower>(plan); }

}  // namespace willfit

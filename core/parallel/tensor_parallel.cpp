// torch/distributed/tensor/parallel/style.py, and the collectives of torch/distributed/_functional_collectives.py.
#include "parallel/tensor_parallel.h"

#include <utility>

#include "base/text.h"
#include "models/blocks/decoder.h"
#include "tensor/op.h"

namespace willfit {
namespace {

constexpr int token_axis = 1;

// A collective makes a new tensor. It works along the first axis, so along another the whole is copied once more.
Tensor redistributed(Runtime& runtime, const Layout& from, const Shape& to, int64_t ranks) {
  const Layout whole(from.elements > to.elements() ? from.shape : to, from.dtype);
  const bool reduces_all = from.shape == to;
  if (!runtime.stopped) {
    runtime.work.bytes_sent +=
        static_cast<double>(whole.bytes()) * (reduces_all ? 2 : 1) * (1 - 1 / static_cast<double>(ranks));
  }
  const Tensor sorted = reduces_all ? Tensor() : runtime.empty(whole, "tensor parallel");
  return runtime.empty({to, from.dtype}, "tensor parallel");
}

// An all-gather or a reduce-scatter. Each is the other's backward.
Tensor resize_across(const Tensor& x, const Shape& shape, int64_t ranks) {
  Op op("tensor parallel", x);
  return op.finish(redistributed(op.runtime, x.layout(), shape, ranks), [ranks](Backward& step) {
    step.pass(0, redistributed(step.runtime, step.grad.layout(), step.shape(0), ranks));
  });
}

Tensor enter_region(const Tensor& x, const TensorSplit& split) {
  if (split.splits_tokens) {
    return resize_across(x, x.shape().with(token_axis, x.size(token_axis) * split.ranks), split.ranks);
  }
  Op op("tensor parallel", x);
  return op.finish(op.runtime.view(x, x.layout()), [ranks = split.ranks](Backward& step) {
    step.pass(0, redistributed(step.runtime, step.grad.layout(), step.shape(0), ranks));
  });
}

Tensor leave_region(const Tensor& y, const TensorSplit& split) {
  if (split.splits_tokens) {
    return resize_across(y, y.shape().with(token_axis, ceil_div(y.size(token_axis), split.ranks)), split.ranks);
  }
  Op op("tensor parallel", y);
  return op.finish(redistributed(op.runtime, y.layout(), y.shape(), split.ranks),
                   [](Backward& step) { step.pass(0, step.grad); });
}

class Joined : public Module {
 public:
  enum class Kind : uint8_t { embedding, block, last_norm };

  Joined(Slot inner, const TensorSplit& split, Kind kind)
      : inner_(add_child("", std::move(inner))), split_(split), kind_(kind) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    if (kind_ == Kind::last_norm) return enter_region((*inner_)(x, pass), split_);  // for the head
    const Tensor partial = (*inner_)(kind_ == Kind::block ? enter_region(x, split_) : x, pass);
    const auto reduce = [&] { return leave_region(partial, split_); };
    return split_.splits_tokens ? unless_kept(pass, reduce) : reduce();
  }

 private:
  Slot& inner_;
  TensorSplit split_;
  Kind kind_;
};

}  // namespace

Architecture local_shapes(Architecture model, const TensorSplit& split) {
  for (int64_t* size :
       {&model.heads, &model.key_heads, &model.intermediate, &model.vocabulary, &model.experts.shared}) {
    *size = ceil_div(*size, split.ranks);
  }
  if (split.splits_tokens) model.token_shares = split.ranks;
  return model;
}

bool has_tensor_plan(const Architecture& model) {
  return has_word("llama mistral qwen2 qwen3 gemma gemma2 gemma3_text", model.type);
}

void join_across_ranks(CausalLm& model, const TensorSplit& split) {
  if (split.ranks == 1) return;
  const auto wrap = [&](Slot& slot, Joined::Kind kind) {
    slot = std::make_unique<Joined>(std::move(slot), split, kind);
  };
  for_each_slot(model, [&](std::string_view, Slot& layer) {
    if (!dynamic_cast<DecoderLayer*>(layer.get())) return;
    for (Module::Child& child : layer->children) {
      if (!dynamic_cast<Norm*>(child.slot.get())) wrap(child.slot, Joined::Kind::block);
    }
  });
  wrap(model.input_embedding, Joined::Kind::embedding);
  wrap(model.body->children.back().slot, Joined::Kind::last_norm);
}

Tensor gather_words(const Tensor& logits, int64_t ranks) {
  if (ranks == 1) return logits;
  Op op("tensor parallel", logits);
  const Shape whole = logits.shape().with(-1, logits.size(-1) * ranks);
  return op.finish(redistributed(op.runtime, logits.layout(), whole, ranks), [](Backward& step) { step.make(0); });
}

}  // namespace willfit

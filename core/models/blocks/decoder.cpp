#include "models/blocks/decoder.h"

#include <utility>

#include "models/blocks/linear.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "models/causal_lm.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class TwoBranchLayer : public DecoderLayer {
 public:
  TwoBranchLayer(const Blueprint& plan, LayerParts parts)
      : attention{&add_child(parts.attention_name, std::move(parts.attention))},
        mlp{&add_child(parts.mlp_name, std::move(parts.mlp))},
        keeps_attended(parts.keeps_attended),
        drops_(plan.model.residual_dropout),
        scales_(parts.scales_branches) {
    const auto add_norm = [&](const char* name) {
      return name ? &add_child(name, make_norm(plan, parts.norm)) : nullptr;
    };
    attention.before = add_norm(parts.norm_names[0]);
    attention.after = add_norm(parts.output_norm_names[0]);
    mlp.before = add_norm(parts.norm_names[1]);
    mlp.after = add_norm(parts.output_norm_names[1]);
  }

 protected:
  struct Branch {
    Slot* block = nullptr;
    Slot* before = nullptr;
    Slot* after = nullptr;

    Tensor normed(const Tensor& x, Pass& pass) const { return before ? (**before)(x, pass) : x; }
  };

  Tensor run(const Branch& branch, Tensor y, Pass& pass) const {
    y = (**branch.block)(y, pass);
    if (branch.after) y = (**branch.after)(y, pass);
    return y;
  }

  Tensor damped(const Tensor& y, const Pass& pass) const {
    return scales_ ? mul_scalar(y) : dropout(y, drops_ && pass.training);
  }

  Branch attention;
  Branch mlp;
  bool keeps_attended;

 private:
  bool drops_;
  bool scales_;
};

class SequentialLayer : public TwoBranchLayer {
 public:
  using TwoBranchLayer::TwoBranchLayer;

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor attended = run(attention, attention.normed(x, pass), pass);
    const Tensor residual = add(x, damped(attended, pass));
    if (!keeps_attended) attended.reset();
    const Tensor scores = std::move(pass.scores);
    const Tensor y = run(mlp, mlp.normed(residual, pass), pass);
    return add(residual, damped(y, pass));
  }
};

class ParallelLayer : public TwoBranchLayer {
 public:
  using TwoBranchLayer::TwoBranchLayer;

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor shared = mlp.before ? Tensor() : attention.normed(x, pass);
    const auto result_of = [&](const Branch& branch) {
      const Tensor y = run(branch, shared ? shared : branch.normed(x, pass), pass);
      return damped(y, pass);
    };
    const Tensor attended = result_of(attention);
    const Tensor scores = std::move(pass.scores);
    const Tensor fed = result_of(mlp);
    return add(add(attended, fed), x);
  }
};

class GatedBlock : public Module {
 public:
  GatedBlock(const Blueprint& plan, const char* gate_name, Slot block)
      : gate_(add_parameter(plan.runtime, gate_name, {{1}, plan.dtype}, Parameter::Kind::vector)),
        block_(add_child("", std::move(block))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor y = (*block_)(x, pass);
    return mul(tanh(gate_), y);
  }

 private:
  const Tensor& gate_;
  Slot& block_;
};

class RotaryBody : public Module {
 public:
  RotaryBody(const Blueprint& plan, const BodyParts& parts)
      : plan_(plan),
        scales_afterwards_(parts.scales_embedding && !plan.code.scales_inside_embedding),
        windows_rotate_apart_(parts.windows_rotate_apart),
        multiplies_(parts.multiplies_embedding),
        makes_masks_(parts.makes_masks),
        embedding_(add_child(
            parts.names[0],
            std::make_unique<Embedding>(plan, plan.model.vocabulary, parts.scales_embedding && !scales_afterwards_))),
        layers_(add_child(parts.names[1], stack_of_layers(plan, parts.layer))),
        norm_(add_child(parts.names[2], make_norm(plan, parts.norm))) {
    if (plan.code.rope_tables > 0) {
      add_parameter(plan.runtime, "rope.cache",
                    {{plan.code.rope_tables, plan.model.positions, plan.model.rotary_width}, DType::float32},
                    Parameter::Kind::buffer);
    }
    if (!plan.code.stores_one_rope_table || plan.code.stores_rope_tables) return;
    add_parameter(plan.runtime, "rotary_emb.embed_positions",
                  {{plan.model.positions, plan.model.rotary_width}, DType::float32}, Parameter::Kind::buffer);
  }

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;  // masks and rotations end with this call
    Tensor embedded = (*embedding_)(ids, pass);
    const ImageInputs images(plan_.code, embedded, pass);
    if (multiplies_) embedded = mul_scalar(embedded);
    if (makes_masks_) make_masks(plan_, embedded, pass);
    make_rotation(plan_, embedded, pass.batch, pass.full);
    if (windows_rotate_apart_) {
      make_rotation(plan_, embedded, pass.batch, pass.windowed);
    } else {
      pass.windowed.cos = pass.full.cos;
      pass.windowed.sin = pass.full.sin;
    }
    Tensor x = scales_afterwards_ ? mul_scalar(embedded) : embedded;
    x = dropout(x, plan_.model.embedding_dropout && pass.training);
    return run_layers(plan_.model, *layers_, *norm_, std::move(x), pass);
  }

 private:
  const Blueprint& plan_;
  bool scales_afterwards_;
  bool windows_rotate_apart_;
  bool multiplies_;
  bool makes_masks_;
  Slot& embedding_;
  Slot& layers_;
  Slot& norm_;
};

}  // namespace

Slot decoder_layer(const Blueprint& plan, LayerParts parts) {
  return std::make_unique<SequentialLayer>(plan, std::move(parts));
}

Slot parallel_layer(const Blueprint& plan, LayerParts parts) {
  return std::make_unique<ParallelLayer>(plan, std::move(parts));
}

Slot rotary_body(const Blueprint& plan, const BodyParts& parts) { return std::make_unique<RotaryBody>(plan, parts); }

// A checkpoint has one input. So the layer reads a leaf, and the side's gradient goes on once the layer has run back.
Tensor call_with_side_input(Module& layer, const Tensor& x, const Tensor& side, Pass& pass) {
  if (!side) return layer(x, pass);
  const Scoped leaf(pass.side_input, detach(side));
  Op op("side input", x, side);
  pass.side_input->requires_grad = op.needs_grad(1);
  return layer(op.finish(detach(x),
                         [](Backward& step) {
                           step.pass(0, step.grad);
                           step.make(1);
                         }),
               pass);
}

Slot gated(const Blueprint& plan, const char* gate_name, Slot block) {
  return std::make_unique<GatedBlock>(plan, gate_name, std::move(block));
}

Slot stack_of_layers(const Blueprint& plan, const std::function<Slot(int)>& layer) {
  auto layers = std::make_unique<ModuleList>();
  for (int i = 0; i < plan.model.layers; ++i) layers->append(layer(i));
  return layers;
}

Tensor run_layers(const Architecture& model, const Module& layers, Module& norm, Tensor x, Pass& pass) {
  auto windowed = model.window_in_layer.begin();
  size_t index = 0;
  Tensor output;  // outlives its copy with image features
  for (const Module::Child& layer : layers.children) {
    const Scoped other_mask((*windowed++ ? pass.full : pass.windowed).mask, {});  // so that no checkpoint keeps it
    pass.hand_back(x);
    output = (*layer.slot)(x, pass);
    x = output;
    x = ImageInputs::deepened(x, index++, pass);
  }
  output.reset();
  x = norm(x, pass);
  pass.hand_back(x);
  return x;
}

}  // namespace willfit

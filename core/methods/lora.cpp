// PEFT's tuners/lora/layer.py and bnb.py.
#include "methods/lora.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "methods/quantization.h"
#include "models/blocks/experts.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class LoraLinear : public Module {
 public:
  // `bits` is 0 for a base that is not quantised.
  LoraLinear(Slot base, const Lora& options, int64_t in, int64_t out, int bits)
      : drops_(options.dropout), bits_(bits), base_(add_child("base_layer", std::move(base))) {
    const Tensor& weight = base_->parameters.front().tensor;
    const DType dtype = options.adapters_in_float || bits > 0 ? DType::float32 : weight.dtype();
    a_ = add_parameter(weight.runtime(), "lora_A", {{options.rank, in}, dtype}, Parameter::Kind::matrix);
    b_ = add_parameter(weight.runtime(), "lora_B", {{out, options.rank}, dtype}, Parameter::Kind::matrix);
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    Tensor result = (*base_)(input, pass);
    if (bits_ == 4) result = clone(result);
    // Over a quantised base, PEFT leaves the casts to autocast if that is on.
    const bool casts = bits_ == 0 || !input.runtime().autocast;
    const Tensor x = casts ? to(input, a_.dtype()) : input;
    Tensor update = dropout(x, drops_ && pass.training);
    update = linear(update, a_, {});
    update = linear(update, b_, {});
    update = mul_scalar(update);
    const DType dtype = result.dtype();
    if (bits_ > 0) {
      if (casts) update = to(update, dtype);
      return add(result, update);
    }
    result = add(result, update);
    update.reset();
    return to(result, dtype);
  }

 private:
  bool drops_;
  int bits_;
  Slot& base_;
  Tensor a_;
  Tensor b_;
};

// PEFT's ParamWrapper: each call builds the experts' whole weight anew, with the update in it.
class LoraExperts : public Module {
 public:
  LoraExperts(Slot base, const Lora& options, int64_t rank)
      : kind_(options.fused_experts), weight_(add_child("base_layer", std::move(base))->parameters.front().tensor) {
    const Shape& shape = weight_.shape();
    const DType dtype = options.adapters_in_float ? DType::float32 : weight_.dtype();
    a_ = add_parameter(weight_.runtime(), "lora_A", {{shape[0] * rank, shape[2]}, dtype}, Parameter::Kind::matrix);
    b_ = add_parameter(weight_.runtime(), "lora_B", {{shape[1], rank * shape[0]}, dtype}, Parameter::Kind::matrix);
  }

 protected:
  Tensor forward(const Tensor& /*x*/, Pass& /*pass*/) override {
    Runtime& runtime = weight_.runtime();
    const auto part = counted_as(runtime, Part::weight_copies);
    const int64_t experts = weight_.size(0);
    const int64_t rank = a_.size(0) / experts;
    const Tensor a = reshape(a_, {experts, rank, a_.size(1)});
    const Tensor b = transpose(transpose(reshape(b_, {b_.size(0), rank, experts}), 0, 2), 1, 2);
    if (kind_ == Lora::FusedExperts::one_product) {
      const Scoped no_autocast(runtime.autocast, std::nullopt);
      const Tensor left = to(b, weight_.dtype());
      const Tensor right = to(a, weight_.dtype());
      return baddbmm(weight_, left, right);
    }
    Tensor delta = matmul(b, a);
    delta = mul_scalar(delta);
    delta = to(delta, weight_.dtype());
    return add(weight_, delta);
  }

 private:
  Lora::FusedExperts kind_;
  const Tensor& weight_;
  Tensor a_;
  Tensor b_;
};

// `modules_to_save`: the module trains a copy of its parameters, and the frozen originals stay on the card.
class TrainedCopy : public Module {
 public:
  explicit TrainedCopy(Slot original) : copy_(add_child("", std::move(original))) {
    auto originals = std::make_unique<ModuleList>();
    const auto copy_parameters = [&](Module& holder) {
      for (Parameter& parameter : holder.parameters) {
        if (!parameter.can_train() && parameter.kind != Parameter::Kind::tied) continue;
        originals->parameters.push_back(parameter);
        const Tensor& frozen = originals->parameters.back().tensor;
        parameter.tensor = frozen.runtime().meta(frozen.layout(), frozen->storage->label);
        parameter.tensor->is_weight = parameter.tensor->requires_grad = true;
        if (parameter.kind == Parameter::Kind::tied) parameter.kind = Parameter::Kind::matrix;
      }
    };
    for_each_slot(*this, [&](std::string_view, Slot& slot) { copy_parameters(*slot); });
    add_child("original_module", std::move(originals));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override { return (*copy_)(x, pass); }

 private:
  Slot& copy_;
};

bool names(std::string_view path, std::string_view target) {
  return path.ends_with(target) && (path.size() == target.size() || path[path.size() - target.size() - 1] == '.');
}

class Wrapper {
 public:
  Wrapper(const CausalLm& model, const Lora& options) : model_(model), options_(options) {}

  void visit(std::string_view path, Slot& slot) {
    if (is_saved(path)) return;
    if (const auto* plain = dynamic_cast<Linear*>(slot.get())) {
      const bool is_head = &slot == &model_.head;
      const bool bare = plain->form == Linear::Form::bare;
      if (bare && options_.fused_experts == Lora::FusedExperts::skipped) return;
      const bool in_all = !is_head && (!bare || options_.all_linear_covers_fused_experts);
      if (!is_target(path) && !(options_.all_linear && in_all)) return;
      coverage.head = coverage.head || is_head;
      wrap(slot, plain->in_features, plain->out_features, 0);
    } else if (const auto* packed = dynamic_cast<QuantizedLinear*>(slot.get())) {
      if (options_.all_linear || is_target(path)) wrap(slot, packed->in_features, packed->out_features, packed->bits);
    } else if (dynamic_cast<ExpertWeights*>(slot.get())) {
      visit_experts(path, slot);
    } else if (dynamic_cast<Embedding*>(slot.get()) && is_target(path)) {
      throw NotModelled(text("LoRA on the embedding {} is not modelled yet", path));
    }
  }

  LoraCoverage coverage;

 private:
  void wrap(Slot& slot, int64_t in, int64_t out, int bits) {
    slot = std::make_unique<LoraLinear>(std::move(slot), options_, in, out, bits);
    ++coverage.linears;
  }

  // The names from before the experts were fused still count. Gate and up together get twice the rank.
  void visit_experts(std::string_view path, Slot& slot) {
    if (options_.fused_experts == Lora::FusedExperts::skipped) return;
    const bool gate_up = names(path, "gate_up_proj");
    const auto old_name = [&](const std::string& target) {
      return has_word(gate_up ? "gate_proj up_proj w1 w3" : "down_proj w2", target);
    };
    if (std::ranges::any_of(options_.targets, old_name) ||
        (options_.all_linear && options_.all_linear_covers_fused_experts)) {
      slot = std::make_unique<LoraExperts>(std::move(slot), options_, options_.rank * (gate_up ? 2 : 1));
      ++coverage.fused_experts;
    }
  }

  bool is_target(std::string_view path) const {
    return std::ranges::any_of(options_.targets, [&](const std::string& target) { return names(path, target); });
  }

  // PEFT puts no adapter on or inside a module that it saves whole.
  bool is_saved(std::string_view path) const {
    return std::ranges::any_of(options_.modules_to_save, [&](const std::string& name) {
      return names(path, name) || path.find("." + name + ".") != std::string_view::npos;
    });
  }

  const CausalLm& model_;
  const Lora& options_;
};

}  // namespace

LoraCoverage apply_lora(CausalLm& model, const Lora& options) {
  for (const Parameter* parameter : parameters_of(model)) parameter->tensor->requires_grad = false;
  Wrapper wrapper(model, options);
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    wrapper.visit(path, slot);
    // Here PEFT matches any ending, so "norm" also takes every "input_layernorm".
    if (std::ranges::any_of(options.modules_to_save, [&](const std::string& name) { return path.ends_with(name); })) {
      slot = std::make_unique<TrainedCopy>(std::move(slot));
    }
  });
  return wrapper.coverage;
}

}  // namespace willfit

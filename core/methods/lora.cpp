// PEFT's tuners/tuners_utils.py and utils/other.py.
#include "methods/lora.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "methods/quantization.h"
#include "models/blocks/experts.h"

#include "methods/lora_layers.h"
#include "models/blocks/vision.h"

namespace willfit {
namespace {

// `modules_to_save`: the module trains a copy of its parameters, and the frozen originals stay on the card.
class TrainedCopy : public Module {
 public:
  TrainedCopy(Slot original, bool offloads) : copy_(add_child("", std::move(original))) {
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
    if (!offloads) add_child("original_module", std::move(originals));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override { return (*copy_)(x, pass); }

 private:
  Slot& copy_;
};

bool names(std::string_view path, std::string_view target) {
  return path.ends_with(target) && (path.size() == target.size() || path[path.size() - target.size() - 1] == '.');
}

// loftq_init: the weight, its rounded copy and their difference, and then the solver's copy and the singular vectors.
void decompose_residual(Runtime& runtime, const LoraShape& shape) {
  const auto part = counted_as(runtime, Part::weight_copies);
  std::array<Tensor, 5> wholes;
  for (Tensor& whole : wholes) whole = runtime.empty({{shape.out, shape.in}, DType::float32}, "LoftQ");
  const int64_t side = std::min(shape.in, shape.out);
  runtime.empty({{side, side}, DType::float32}, "LoftQ");
}

class Wrapper {
 public:
  Wrapper(const CausalLm& model, const Lora& options) : model_(model), options_(options) {}

  void visit(std::string_view path, Slot& slot) {
    if (is_saved(path) || (is_vision(path) ? options_.skips_vision : options_.skips_language)) return;
    if (const auto* plain = dynamic_cast<Linear*>(slot.get())) {
      const bool is_head = &slot == &model_.head;
      const bool bare = plain->form == Linear::Form::bare;
      if (bare && !options_.knows_old_expert_names) return;
      const bool in_all =
          !is_head && plain->form != Linear::Form::convolution && (!bare || options_.all_linear_covers_fused_experts);
      if (!is_target(path) && !(options_.all_linear && in_all)) return;
      coverage.head = coverage.head || is_head;
      wrap(path, slot, {.in = plain->in_features, .out = plain->out_features});
    } else if (const auto* packed = dynamic_cast<QuantizedLinear*>(slot.get())) {
      if (!options_.all_linear && !is_target(path)) return;
      wrap(path, slot, {.in = packed->in_features, .out = packed->out_features, .base = packed->base});
    } else if (const auto* experts = dynamic_cast<ExpertWeights*>(slot.get())) {
      if (experts->kernel == ExpertWeights::Kernel::none) visit_experts(path, slot);
    } else if (dynamic_cast<Embedding*>(slot.get()) && is_target(path)) {
      throw NotModelled(text("LoRA on the embedding {} is not modelled yet", path));
    }
  }

  LoraCoverage coverage;

 private:
  LoraKernel kernel_for(std::string_view path) const {
    const Lora::Kernels& kernels = options_.kernels;
    if (is_vision(path) || options_.decomposes) return LoraKernel::none;
    const std::string_view name = path.substr(path.rfind('.') + 1);
    if (kernels.mlp && name == "down_proj") return LoraKernel::recomputing_input;
    const bool served = (kernels.mlp && has_word("gate_proj up_proj", name)) ||
                        (kernels.qkv && has_word("q_proj k_proj v_proj", name)) || (kernels.output && name == "o_proj");
    return served ? LoraKernel::saving_input : LoraKernel::none;
  }

  void wrap(std::string_view path, Slot& slot, const LoraShape& shape) {
    if (options_.starts_from_svd) decompose_residual(slot->parameters.front().tensor.runtime(), shape);
    slot = options_.rotated_block > 0 ? rotated_linear(std::move(slot), options_.rotated_block, shape)
                                      : lora_linear(std::move(slot), options_, shape, kernel_for(path));
    ++coverage.linears;
  }

  // The names from before the experts were fused still count. Gate and up together get twice the rank.
  void visit_experts(std::string_view path, Slot& slot) {
    if (std::ranges::any_of(options_.target_parameters, [&](const std::string& name) { return names(path, name); })) {
      slot = lora_experts(std::move(slot), options_, options_.rank);
      ++coverage.fused_experts;
      return;
    }
    if (!options_.knows_old_expert_names) return;
    const bool gate_up = names(path, "gate_up_proj");
    const auto old_name = [&](const std::string& target) {
      return has_word(gate_up ? "gate_proj up_proj w1 w3" : "down_proj w2", target);
    };
    if (std::ranges::any_of(options_.targets, old_name) ||
        (options_.all_linear && options_.all_linear_covers_fused_experts)) {
      slot = lora_experts(std::move(slot), options_, options_.rank * (gate_up ? 2 : 1));
      ++coverage.fused_experts;
    }
  }

  bool is_target(std::string_view path) const {
    return std::ranges::binary_search(options_.paths, path) ||
           std::ranges::any_of(options_.targets, [&](const std::string& target) { return names(path, target); });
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
      slot = std::make_unique<TrainedCopy>(std::move(slot), options.offloads_originals);
    }
  });
  return wrapper.coverage;
}

void merge_adapters(CausalLm& model, Memory& memory) {
  for_each_slot(model, [&](std::string_view, Slot& slot) {
    const auto* adapted = dynamic_cast<Adapted*>(slot.get());
    if (!adapted) return;
    const Tensor& weight = slot->children.front().slot->parameters.front().tensor;
    const Label label{.op = "merged update", .owner = slot->trace_name, .part = Part::weight_copies};
    Memory& place = weight.memory().is_host() ? memory : weight.memory();
    const Tensor product = weight.runtime().empty_in(place, adapted->update, label);
    const Tensor scaled = weight.runtime().empty_in(place, adapted->update, label);
    weight.move_to(place);  // pages of a mapped file become private once they are written
  });
}

}  // namespace willfit

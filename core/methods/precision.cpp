#include "methods/precision.h"

#include "models/blocks/norm.h"
#include "tensor/runtime.h"

namespace willfit {
namespace {

// `parameter.data = parameter.data.to(dtype)`
void convert(const Parameter& parameter, DType dtype, Memory& host) {
  const Tensor& tensor = parameter.tensor;
  if (!parameter.can_train() || tensor.dtype() == dtype) return;
  const Tensor converted = tensor.runtime().meta({tensor.shape(), dtype}, tensor.label());
  if (tensor.has_memory()) converted.move_to(tensor.memory().is_host() ? host : tensor.memory());
  tensor.set_data(converted);
}

}  // namespace

void cast_all(Module& model, DType dtype, Memory& host) {
  for (const Parameter* parameter : parameters_of(model)) convert(*parameter, dtype, host);
}

void upcast(CausalLm& model, Upcast which, Memory& host) {
  if (which == Upcast::all_unquantized) cast_all(model, DType::float32, host);
  if (which == Upcast::norms) cast_norms(model, DType::float32, host);
}

void cast_norms(CausalLm& model, DType dtype, Memory& host) {
  for_each_slot(model, [&](std::string_view, Slot& slot) {
    if (dynamic_cast<Norm*>(slot.get())) cast_all(*slot, dtype, host);
  });
}

void cast_embeddings(CausalLm& model, DType dtype, Memory& host) {
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    for (const std::string_view name : {"lm_head", "embed_tokens", "wte", "wpe"}) {
      if (path.find(name) == std::string_view::npos) continue;
      for (const Parameter& parameter : slot->parameters) {
        if (dtype == DType::float32 || parameter.tensor.dtype() == DType::float32) convert(parameter, dtype, host);
      }
    }
  });
}

void cast_trained_parameters(CausalLm& model, DType dtype, Memory& host, std::string_view spared) {
  for (const Parameter* parameter : parameters_of(model)) {
    if (parameter->tensor.requires_grad() && (spared.empty() || parameter->name != spared))
      convert(*parameter, dtype, host);
  }
}

}  // namespace willfit

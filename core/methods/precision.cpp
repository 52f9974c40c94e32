#include "methods/precision.h"

#include "models/blocks/norm.h"

namespace willfit {
namespace {

// `parameter.data = parameter.data.to(dtype)`
void convert(const Parameter& parameter, DType dtype) {
  const Tensor& tensor = parameter.tensor;
  if (!parameter.can_train() || tensor.dtype() == dtype) return;
  tensor.set_data(tensor.runtime().empty({tensor.shape(), dtype}, tensor->storage->label));
}

void convert_all(Module& holder, DType dtype) {
  for (const Parameter* parameter : parameters_of(holder)) convert(*parameter, dtype);
}

}  // namespace

void upcast(CausalLm& model, Upcast which) {
  if (which == Upcast::all_unquantized) convert_all(model, DType::float32);
  if (which != Upcast::norms) return;
  for_each_slot(model, [](std::string_view, Slot& slot) {
    if (dynamic_cast<Norm*>(slot.get())) convert_all(*slot, DType::float32);
  });
}

void return_embeddings_to_bfloat16(CausalLm& model) {
  for_each_slot(model, [](std::string_view path, Slot& slot) {
    for (const std::string_view name : {"lm_head", "embed_tokens", "wte", "wpe"}) {
      if (path.find(name) == std::string_view::npos) continue;
      for (const Parameter& parameter : slot->parameters) {
        if (parameter.tensor.dtype() == DType::float32) convert(parameter, DType::bfloat16);
      }
    }
  });
}

void cast_trained_parameters(CausalLm& model, DType dtype) {
  for (const Parameter* parameter : parameters_of(model)) {
    if (parameter->tensor.requires_grad()) convert(*parameter, dtype);
  }
}

}  // namespace willfit

#include "tensor/runtime.h"

namespace willfit {

Tensor Runtime::meta(const Layout& layout, const Label& label) {
  const int64_t bytes = checked_product(layout.elements, size_of(layout.dtype));
  return Tensor(tensors.make(storages.make(bytes, *this, context(), label), layout));
}

Tensor Runtime::empty(const Layout& layout, const Label& label) {
  Tensor tensor = meta(layout, label);
  if (!stopped) {
    Storage& storage = *tensor->storage;
    storage.allocation = storage.context->allocate(storage.bytes, label, layout.shape, layout.dtype);
    work.bytes_moved += static_cast<double>(storage.bytes);
  }
  return tensor;
}

Tensor Runtime::view(const Tensor& base, const Layout& layout) {
  TensorData* data = tensors.make(base->storage.get(), layout);
  data->is_view = true;
  data->is_weight = base->is_weight;
  return Tensor(data);
}

void Runtime::scratch(int64_t bytes, const char* op) { empty({{bytes}, DType::uint8}, op); }

}  // namespace willfit

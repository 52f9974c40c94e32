#include "tensor/runtime.h"

namespace willfit {

Tensor Runtime::meta(const Layout& layout, const Label& label) {
  const int64_t bytes = checked_product(layout.elements, size_of(layout.dtype));
  Storage* storage = storages.make();
  storage->bytes = bytes;
  storage->runtime = this;
  storage->context = scope.context;
  storage->label = label;
  TensorData* data = tensors.make();
  data->storage = Counted(storage);
  data->layout = layout;
  return Tensor(data);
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
  TensorData* data = tensors.make();
  data->is_view = true;
  data->is_weight = base->is_weight;
  data->storage = base->storage;
  data->layout = layout;
  return Tensor(data);
}

void Runtime::scratch(int64_t bytes, const char* op) { empty({{bytes}, DType::uint8}, op); }

}  // namespace willfit

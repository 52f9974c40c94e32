#include "tensor/runtime.h"

namespace willfit {

Tensor Runtime::meta(const Layout& layout, const Label& label) {
  const int64_t bytes = checked_product(layout.elements, size_of(layout.dtype));
  Storage* storage = storages.make(bytes, *this, context(), label);
  storage->is_intermediate = scope.compiled_at > 0;
  return Tensor(tensors.make(storage, layout));
}

Tensor Runtime::empty(const Layout& layout, const Label& label) {
  Tensor tensor = meta(layout, label);
  if (!stopped) {
    Storage& storage = *tensor->storage;
    storage.allocation = context().allocate(storage.bytes, label, layout.shape, layout.dtype);
    work.bytes_moved += static_cast<double>(storage.bytes);
  }
  return tensor;
}

Tensor Runtime::empty_in(Memory& memory, const Layout& layout, const Label& label) {
  Tensor tensor = meta(layout, label);
  tensor.move_to(memory);
  return tensor;
}

Tensor Runtime::copy_to(Memory& memory, const Tensor& tensor) {
  count_copy(tensor.layout().bytes(), tensor.memory(), memory);
  Tensor copy = empty_in(memory, layout_like(tensor.layout(), tensor.dtype()), tensor.label());
  copy->requires_grad = tensor.requires_grad();
  return copy;
}

void Runtime::count_copy(int64_t bytes, const Memory& from, const Memory& to) {
  if (from.is_host() != to.is_host()) {
    work.bytes_offloaded += static_cast<double>(bytes);
  } else if (!to.is_host()) {
    (&from == &to ? work.bytes_moved : work.bytes_sent) += static_cast<double>(bytes);
  }
}

Tensor Runtime::view(const Tensor& base, const Layout& layout) {
  TensorData* data = tensors.make(base->storage.get(), layout);
  data->is_view = true;
  data->is_weight = base->is_weight;
  return Tensor(data);
}

void Runtime::scratch(int64_t bytes, const char* op) { empty({{bytes}, DType::uint8}, op); }

}  // namespace willfit

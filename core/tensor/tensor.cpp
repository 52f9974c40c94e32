#include "tensor/tensor.h"

#include "tensor/runtime.h"

namespace willfit {

void destroy(Storage* storage) {
  storage->context->free(storage->allocation);
  storage->runtime->storages.destroy(storage);
}

void destroy(TensorData* data) { data->storage->runtime->tensors.destroy(data); }

void Tensor::set_data(const Tensor& other) const {
  data_->storage = other->storage;
  data_->layout = other->layout;
}

void Tensor::release_memory() const {
  Storage& storage = *data_->storage;
  storage.context->free(storage.allocation);
  storage.allocation = {};
}

void Tensor::restore_memory() const {
  Storage& storage = *data_->storage;
  if (storage.allocation.block) return;
  storage.allocation = storage.context->allocate(storage.bytes, storage.label, shape(), dtype());
}

void Tensor::relabel(const Label& label) const {
  Storage& storage = *data_->storage;
  storage.label = label;
  storage.context->relabel(storage.allocation, label);
}

}  // namespace willfit

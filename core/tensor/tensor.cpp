#include "tensor/tensor.h"

#include "tensor/runtime.h"

namespace willfit {

void destroy(Storage* storage) {
  storage->memory->free(storage->allocation);
  if (storage->formula) storage->runtime->formulas.destroy(storage->formula);
  storage->runtime->storages.destroy(storage);
}

void destroy(TensorData* data) { data->storage->runtime->tensors.destroy(data); }

void Tensor::set_data(const Tensor& other) const {
  data_->storage = other->storage;
  data_->layout = other->layout;
}

void Tensor::release_memory() const {
  Storage& storage = *data_->storage;
  storage.memory->free(storage.allocation);
  storage.allocation = {};
}

void Tensor::restore_memory() const {
  Storage& storage = *data_->storage;
  if (has_memory()) return;
  storage.allocation = storage.memory->allocate(storage.bytes, storage.label, shape(), dtype());
}

void Tensor::move_to(Memory& memory) const {
  Storage& storage = *data_->storage;
  if (has_memory() && storage.memory == &memory) return;
  if (has_memory()) runtime().count_copy(storage.bytes, *storage.memory, memory);
  const Memory::Allocation moved = memory.allocate(storage.bytes, storage.label, shape(), dtype());
  release_memory();
  storage.memory = &memory;
  storage.allocation = moved;
}

void Tensor::relabel(const Label& label) const {
  Storage& storage = *data_->storage;
  storage.label = label;
  storage.memory->relabel(storage.allocation, label);
}

}  // namespace willfit

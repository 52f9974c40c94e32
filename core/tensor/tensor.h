#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "base/counted.h"
#include "device/context.h"
#include "tensor/layout.h"

namespace willfit {

class Runtime;
struct Node;
struct Storage;
struct TensorData;
void destroy(Storage* storage);
void destroy(TensorData* data);

// A tensor without data. Copies are further references to the same tensor, as Python's names are.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(TensorData* data) : data_(data) {}

  explicit operator bool() const { return static_cast<bool>(data_); }
  void reset() { data_.reset(); }
  TensorData* get() const { return data_.get(); }
  TensorData* operator->() const { return get(); }

  const Layout& layout() const;
  const Shape& shape() const { return layout().shape; }
  int64_t size(int axis) const { return shape()[axis]; }
  int64_t elements() const { return layout().elements; }
  DType dtype() const { return layout().dtype; }
  bool requires_grad() const;
  Runtime& runtime() const;

  // `tensor.data = other`. Views made earlier keep the old storage.
  void set_data(const Tensor& other) const;
  // `storage.resize_(0)` and back. Views, saved ones too, follow.
  void release_memory() const;
  void restore_memory() const;
  // Puts the storage there, and then frees it where it was. Views follow.
  void move_to(Memory& memory) const;
  bool has_memory() const;
  Memory& memory() const;
  const Label& label() const;
  void relabel(const Label& label) const;

 private:
  Counted<TensorData> data_;
};

// How a fused tensor would be computed. See fusion.h.
struct Formula {
  static constexpr size_t max_operands = 6;

  Formula(const Shape& sizes, DType type) : shape(sizes), dtype(type) {}

  Shape shape;
  DType dtype;
  bool is_cast = false;
  int32_t ops = 1;
  std::array<Counted<Storage>, max_operands> operands;
};

// The memory that a tensor and its views share.
struct Storage {
  Storage(int64_t size, Runtime& owner, Memory& place, const Label& name)
      : bytes(size), runtime(&owner), memory(&place), label(name) {}

  int32_t references = 0;
  bool is_intermediate = false;  // of a compiled graph, which may write over it
  bool is_saved = false;         // by such a graph
  uint16_t saved_after = 0;      // so many kernels
  Formula* formula = nullptr;    // until a fused tensor is written
  int64_t bytes;
  Runtime* runtime;
  Memory* memory;
  Memory::Allocation allocation;  // empty while the tensor is not on a device
  Label label;
};

// A tensor's part in a graph. See node.h.
struct NodeHeader {
  int32_t references = 0;
};
void destroy(NodeHeader* header);

struct TensorData {
  TensorData(Storage* memory, const Layout& view) : storage(memory), layout(view) {}

  int32_t references = 0;
  bool requires_grad = false;
  bool is_view = false;
  bool is_weight = false;  // a parameter, or a view or cast of one
  Counted<Storage> storage;
  Counted<NodeHeader> grad_fn;
  Counted<Storage> cast;  // its last one in a compiled graph
  Layout layout;

  // For leaves.
  Tensor grad;
  Tensor autocast_copy;
  Node* accumulator = nullptr;                         // not owned: it lives as long as a graph uses it
  const std::function<void()>* on_gradient = nullptr;  // called once `grad` has been added to
};

inline const Layout& Tensor::layout() const { return data_->layout; }
inline bool Tensor::has_memory() const { return data_->storage->allocation.requested > 0; }
inline Memory& Tensor::memory() const { return *data_->storage->memory; }
inline const Label& Tensor::label() const { return data_->storage->label; }
inline bool Tensor::requires_grad() const { return data_ && data_->requires_grad; }
inline Runtime& Tensor::runtime() const { return *data_->storage->runtime; }

}  // namespace willfit

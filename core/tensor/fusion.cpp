// The rules follow torch/_functorch/partitioners.py (what is saved) and torch/_inductor/scheduler.py (what is written).
#include "tensor/fusion.h"

#include <algorithm>

#include "tensor/op.h"

namespace willfit {
namespace {

// The partitioner recomputes no longer chain of ops.
constexpr int longest_formula = 100;

bool costs_nothing(const Storage& storage) { return storage.is_saved || storage.label.part == Part::weights; }

// get_node_weight: a tensor that would not otherwise be written counts twice.
int64_t own_price(const Storage& storage) { return storage.formula ? 2 * storage.bytes : storage.bytes; }

int64_t price_of_operands(const Formula& formula) {
  int64_t price = 0;
  for (const Counted<Storage>& operand : formula.operands) {
    if (!operand || costs_nothing(*operand)) continue;
    price += operand->formula ? std::min(own_price(*operand), price_of_operands(*operand->formula)) : operand->bytes;
  }
  return price;
}

// The written tensors behind a formula, but for weights and the results of reductions.
int64_t bytes_pinned(const Formula& formula, int64_t own_bytes) {
  int64_t bytes = 0;
  for (const Counted<Storage>& operand : formula.operands) {
    if (!operand || operand->label.part == Part::weights) continue;
    if (operand->formula) {
      bytes += bytes_pinned(*operand->formula, own_bytes);
    } else if (4 * operand->bytes >= own_bytes) {
      bytes += operand->bytes;
    }
  }
  return bytes;
}

// One kernel. It computes a fused tensor from the written ones behind it.
class Kernel {
 public:
  // Takes the formula apart, so that only what has other readers has further references.
  explicit Kernel(Storage& result) {
    take_operands(result);
    for (Counted<Storage>* next = unshared_formula(); next; next = unshared_formula()) {
      const Counted<Storage> step = std::move(*next);
      take_operands(*step);
    }
  }

  // decide_inplace_update
  Storage* buffer_to_reuse(int64_t bytes) const {
    const auto* found = std::ranges::find_if(read_, [&](const Counted<Storage>& read) {
      return read && read->references == 1 && read->is_intermediate && read->allocation.requested > 0 &&
             read->bytes == bytes;
    });
    return found == read_.end() ? nullptr : found->get();
  }

  // A value with later readers, such as the residual stream, is written too if that frees more than it takes.
  void write_shared_steps() const {
    for (const Counted<Storage>& read : read_) {
      if (read && read->formula && !read->is_saved && bytes_pinned(*read->formula, read->bytes) > read->bytes) {
        write(*read);
      }
    }
  }

 private:
  void take_operands(Storage& storage) {
    for (Counted<Storage>& operand : storage.formula->operands) {
      if (!operand || std::ranges::count(read_, operand.get(), &Counted<Storage>::get) > 0) continue;
      auto* place = std::ranges::find(read_, nullptr, &Counted<Storage>::get);
      if (place != read_.end()) *place = std::move(operand);
    }
    storage.runtime->formulas.destroy(std::exchange(storage.formula, nullptr));
  }

  Counted<Storage>* unshared_formula() {
    auto* found = std::ranges::find_if(
        read_, [](const Counted<Storage>& read) { return read && read->formula && read->references == 1; });
    return found == read_.end() ? nullptr : found;
  }

  std::array<Counted<Storage>, 32> read_;
};

}  // namespace

CompiledGraph::CompiledGraph(Runtime& runtime, bool compiles) : runtime_(runtime), was_compiled_(runtime.scope.fuses) {
  runtime.enter_graph(compiles);
}

CompiledGraph::~CompiledGraph() { runtime_.enter_graph(was_compiled_); }

Tensor fuse(Runtime& runtime, const Layout& layout, const char* op, std::span<Storage* const> operands, bool reduces) {
  if (reduces || runtime.stopped) return runtime.empty(layout, op);
  Tensor result = runtime.meta(layout, runtime.label(op));
  Formula& formula = *(result->storage->formula = runtime.formulas.make(layout.shape, layout.dtype));
  for (size_t i = 0; i < operands.size(); ++i) {
    formula.operands.at(i) = Counted(operands[i]);
    if (operands[i] && operands[i]->formula) formula.ops += operands[i]->formula->ops;
  }
  // ban_if_used_far_apart: what reads a value again after a kernel, as the residual sum does, is not recomputed.
  const auto is_far = [&](const Storage* operand) {
    return operand && operand->is_saved && operand->is_intermediate && operand->saved_after != runtime.kernels &&
           operand->bytes == result->storage->bytes;
  };
  if (formula.ops > longest_formula || (runtime.grad_enabled && std::ranges::any_of(operands, is_far))) write(result);
  return result;
}

void write(Storage& storage) {
  Runtime& runtime = *storage.runtime;
  if (!storage.formula || runtime.stopped) return;
  const Shape shape = storage.formula->shape;
  const DType dtype = storage.formula->dtype;
  const Kernel kernel(storage);
  kernel.write_shared_steps();
  runtime.work.bytes_moved += 2 * static_cast<double>(storage.bytes);
  if (Storage* buffer = kernel.buffer_to_reuse(storage.bytes); buffer && buffer->memory == storage.memory) {
    storage.allocation = std::exchange(buffer->allocation, {});
  } else {
    storage.allocation = storage.memory->allocate(storage.bytes, storage.label, shape, dtype);
  }
}

void hand_over(const Tensor& tensor) {
  write(tensor);
  if (tensor) tensor->storage->is_intermediate = false;
}

void keep_cheapest(Storage& storage) {
  if (std::exchange(storage.is_saved, true)) return;
  storage.saved_after = storage.runtime->kernels;
  if (!storage.formula) return;
  if (own_price(storage) <= price_of_operands(*storage.formula)) {
    write(storage);
    return;
  }
  for (const Counted<Storage>& operand : storage.formula->operands) {
    if (operand) keep_cheapest(*operand);
  }
}

Storage* known_cast(const Tensor& x, DType dtype) {
  const int64_t bytes = x.elements() * size_of(dtype);
  if (x->cast && !x->cast->formula && x->cast->bytes == bytes) return x->cast.get();
  const Formula* formula = x->storage->formula;
  return formula && formula->is_cast && formula->operands[0]->bytes == bytes ? formula->operands[0].get() : nullptr;
}

Tensor with_zero_gradient(const Tensor& loss, const Tensor& unused, bool holds) {
  if (!unused.requires_grad()) return loss;
  Runtime& runtime = loss.runtime();
  const Scoped part(runtime.scope.part, unused.label().part);
  // A graph lets go of its leaves' gradients when its backward ends.
  const Tensor holder = runtime.meta({unused.shape(), unused.dtype()}, {});
  holder->requires_grad = holds;
  Op op("zeros for an unused result", loss, unused, holder);
  return op.finish(runtime.view(loss, loss.layout()), [](Backward& step) {
    step.pass(0, step.grad);
    step.make(1);
    hand_over(step.results[1]);
    step.pass(2, step.results[1]);
  });
}

}  // namespace willfit

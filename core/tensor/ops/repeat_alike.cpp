#include <algorithm>
#include <vector>

#include "tensor/op.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

// The first call differs, and the next two show what a call saves of its own. The gradients of the loop's inputs
// are whole from the second last call on, so backward has its peak within the last three.
constexpr int64_t calls_at_each_end = 3;

struct Save {
  const Storage* storage;  // only compared
  Layout layout;
  Label label;
};

std::vector<Save> saves_of(Runtime& runtime, const std::function<void()>& body) {
  std::vector<Save> saves;
  const std::function<void(const Tensor&)> note = [&](const Tensor& tensor) {
    saves.push_back({tensor->storage.get(), {tensor.shape(), tensor.dtype()}, tensor.label()});
  };
  const Scoped watching(runtime.on_save, &note);
  body();
  return saves;
}

// Forgets the storages that a call shares with the one before, or saves a second time.
void keep_own(std::vector<Save>& saves, const std::vector<Save>& earlier) {
  for (auto save = saves.begin(); save != saves.end(); ++save) {
    const auto is_same = [&](const Save& other) { return other.storage == save->storage; };
    if (std::ranges::any_of(earlier, is_same) || std::any_of(saves.begin(), save, is_same)) save->storage = nullptr;
  }
}

Tensor skip_calls(const Tensor& result, int64_t count, const std::vector<Save>& saves, const Work& each) {
  Op op("skipped chunks", result);
  Runtime& runtime = op.runtime;
  const double flops = each.flops * static_cast<double>(count);
  const double bytes = each.bytes_moved * static_cast<double>(count);
  const double bytes_before = runtime.work.bytes_moved;
  // A checkpoint's first run keeps nothing, but counts the saves that its second must make.
  const bool keeps = !runtime.checkpoint || runtime.checkpoint->started;
  const Tensor nothing = runtime.meta({{0}, DType::uint8}, {});
  for (int64_t i = 0; op.node() && i < count; ++i) {
    for (const Save& save : saves) op.save(keeps && save.storage ? runtime.empty(save.layout, save.label) : nothing);
  }
  runtime.work.flops += flops;
  runtime.work.bytes_moved = bytes_before + bytes;
  return op.finish(detach(result), [flops, bytes](Backward& step) {
    step.runtime.work.flops += 2 * flops;
    step.runtime.work.bytes_moved += 2 * bytes;
    step.pass(0, step.grad);
  });
}

}  // namespace

void repeat_alike(int64_t count, bool folds, Tensor& result, const std::function<void()>& body) {
  Runtime& runtime = result.runtime();
  if (folds && count > 2 * calls_at_each_end && !runtime.offload.everything) {
    body();
    const std::vector<Save> earlier = saves_of(runtime, body);
    const Work before = runtime.work;
    std::vector<Save> saves = saves_of(runtime, body);
    const Work each{.flops = runtime.work.flops - before.flops,
                    .bytes_moved = runtime.work.bytes_moved - before.bytes_moved};
    keep_own(saves, earlier);
    result = skip_calls(result, count - (2 * calls_at_each_end), saves, each);
    count = calls_at_each_end;
  }
  for (int64_t i = 0; i < count; ++i) body();
}

}  // namespace willfit

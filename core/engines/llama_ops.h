// The steps of which llama.cpp's graphs are made, on the tensors of one layer at a time.
#pragma once

#include <string>
#include <string_view>

#include "engines/ggml_run.h"

namespace willfit {

class LlamaOps {
 protected:
  using Id = GgmlGraph::Id;
  using Kind = GgmlGraph::Kind;
  static constexpr int64_t least_rows_to_offload = 32;

  LlamaOps(const GgmlModel& model, const GgmlRun& run, const Placement& placement)
      : model_(model), run_(run), placement_(placement), rows_(run.tokens()) {}

  void enter(const GgmlLayer& layer, Backend backend) {
    layer_ = &layer;
    backend_ = backend;
  }
  int64_t floats(int64_t width) const { return checked_product(width, 4 * rows_); }
  Id fresh(int64_t bytes, std::initializer_list<Id> sources) { return graph_.add(Kind::fresh, bytes, sources); }
  Id in_place(Id first, Id second = no_node) {
    return graph_.add(Kind::in_place, graph_[first].bytes, {first, second});
  }
  const GgufTensor* find(std::string_view role) const { return layer_->find(std::string(role) + ".weight"); }

  Id weight(const GgufTensor& tensor) {
    return graph_.add(Kind::weight, bytes_on(0, tensor), {}, placement_.of(tensor, backend_));
  }
  Id batched(Id id) {
    graph_[id].is_batched = rows_ >= least_rows_to_offload;
    return id;
  }
  Id biased(std::string_view role, Id x) {
    const GgufTensor* bias = layer_->find(std::string(role) + ".bias");
    return bias ? batched(in_place(x, weight(*bias))) : x;
  }

  Id norm(std::string_view role, Id x) {
    const GgufTensor* scale = find(role);
    if (!scale) return x;
    x = in_place(x);
    if (layer_ != &model_.head && placement_.offloaded() == std::ssize(placement_.layers)) graph_[x].backend = backend_;
    return biased(role, batched(in_place(x, weight(*scale))));
  }

  Id multiply(const GgufTensor& matrix, Id x, Id experts = no_node) {
    const int64_t results =
        floats(checked_product(matrix.size(1), experts == no_node ? matrix.size(2) : model_.experts_chosen));
    const Id y = batched(fresh(results, {weight(matrix), x, experts}));
    // CUDA's kernels want their input in 8 bits, and cuBLAS wants everything in 16.
    const bool is_packed = matrix.type->is_quantized();
    graph_[y].scratch = is_packed && !run_.code.unpacks_weights
                            ? graph_[x].bytes / 4 * 36 / 32
                            : (graph_[x].bytes + results) / 2 + (is_packed ? 2 * matrix.size(0) * matrix.size(1) : 0);
    return y;
  }
  Id linear(std::string_view role, Id x, Id experts = no_node) {
    const GgufTensor* matrix = find(role);
    return matrix ? biased(role, multiply(*matrix, x, experts)) : x;
  }

  const GgmlModel& model_;
  const GgmlRun& run_;
  const Placement& placement_;
  int64_t rows_;
  GgmlGraph graph_;
  const GgmlLayer* layer_ = nullptr;
  Backend backend_ = on_host;
};

}  // namespace willfit

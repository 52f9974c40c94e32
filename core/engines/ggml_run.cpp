#include "engines/ggml_run.h"

#include <algorithm>

#include "engines/ggml_allocator.h"
#include "engines/llama_graph.h"

namespace willfit {
namespace {

constexpr int pipeline_copies = 4;  // GGML_SCHED_MAX_COPIES
constexpr int64_t row_padding = 512;

int64_t padding(const GgmlRun& run) { return run.flash_attention ? 256 : run.code.cell_padding; }

int64_t cache_bytes(const GgmlModel& model, const GgmlLayer& layer, const GgmlRun& run) {
  const int64_t cell = run.key_type->bytes(layer.key_width) + run.value_type->bytes(run.value_width(model, layer));
  return checked_product(cell, run.cells(model, layer) * run.streams()) +
         checked_product(layer.state_width, 4 * run.sequences * run.states_of_sequence);
}

void add_weights(const GgmlModel& model, const Placement& placement, GgmlLoad& load) {
  load.host.weights = model.input.bytes();
  for (size_t i = 0; i < placement.layers.size(); ++i) {
    for (const GgufTensor& tensor : (i < model.layers.size() ? model.layers[i] : model.head).tensors) {
      const Backend backend = placement.of(tensor, placement.layers[i]);
      const bool is_there = backend == on_host && tensor.name == "token_embd.weight";
      if (!is_there) load.on(backend).weights += bytes_on(backend, tensor);
    }
  }
  load.on(placement.cards > 0 ? 0 : on_host).weights += model.projector_bytes;
}

void add_draft(const GgmlDraft& draft, GgmlRun run, GgmlLoad& load) {
  const int64_t contexts = draft.has_one_context ? 1 : run.sequences;
  if (!draft.has_one_context) {
    run.context = draft.context > 0 ? draft.context : run.cells();
    run.sequences = 1;
  }
  run.key_type = draft.key_type;
  run.value_type = draft.value_type;
  run.states_of_sequence = 1;
  run.draft = nullptr;
  GgmlLoad own = load_model(draft.model, run, draft.placement);
  if (draft.borrows_ends) {
    GgmlModel ends = draft.model;
    for (GgmlLayer& layer : ends.layers) layer.tensors.clear();
    GgmlLoad borrowed{.cards = std::vector<GgmlBuffers>(own.cards.size())};
    add_weights(ends, draft.placement, borrowed);
    for (Backend backend = on_host; backend < draft.placement.cards; ++backend) {
      own.on(backend).weights -= borrowed.on(backend).weights;
    }
  }
  for (Backend backend = on_host; backend < draft.placement.cards; ++backend) {
    const GgmlBuffers& added = own.on(backend);
    GgmlBuffers& sum = load.on(backend);
    sum.weights += added.weights;
    sum.draft_weights += added.weights;
    sum.cache = checked_sum(sum.cache, checked_product(added.cache, contexts));
    sum.compute = checked_sum(sum.compute, checked_product(added.compute, contexts));
    sum.scratch += added.scratch;
  }
}

}  // namespace

int64_t GgmlRun::cells() const { return round_up(std::max<int64_t>(context / streams(), 1), padding(*this)); }

int64_t GgmlRun::cells(const GgmlModel& model, const GgmlLayer& layer) const {
  if (!layer.has_window || !code.has_window_cache || keeps_whole_window_cache) return cells();
  return std::min(cells(), round_up(model.window * (shares_cache ? sequences : 1) + tokens(), padding(*this)));
}

// Without flash attention they are stored transposed, and every layer's are as wide as the widest.
int64_t GgmlRun::value_width(const GgmlModel& model, const GgmlLayer& layer) const {
  if (flash_attention || !code.stores_by_rows || layer.value_width == 0) return layer.value_width;
  return std::ranges::max_element(model.layers, {}, &GgmlLayer::value_width)->value_width;
}

int64_t GgmlRun::tokens() const { return std::min(micro_batch, context); }

int64_t Placement::offloaded() const { return std::ssize(layers) - std::ranges::count(layers, on_host); }

bool Placement::is_whole() const {
  return offloaded() == std::ssize(layers) &&
         std::ranges::none_of(moved, [](const auto& entry) { return entry.second == on_host; });
}

int64_t bytes_on(Backend backend, const GgufTensor& tensor) {
  if (backend == on_host) return round_up(tensor.bytes(), 32);
  const int64_t row = tensor.size(0);
  const int64_t beyond = tensor.type->is_quantized() ? tensor.type->bytes(round_up(row, row_padding) - row) : 0;
  return round_up(tensor.bytes() + beyond, 128);
}

GgmlLoad load_model(const GgmlModel& model, const GgmlRun& run, const Placement& placement) {
  GgmlLoad load{.cards = std::vector<GgmlBuffers>(placement.cards)};
  add_weights(model, placement, load);
  for (size_t i = 0; i < model.layers.size(); ++i) {
    GgmlBuffers& buffers = load.on(run.offloads_cache ? placement.layers[i] : on_host);
    buffers.cache = checked_sum(buffers.cache, cache_bytes(model, model.layers[i], run));
  }
  const bool pipelines =
      run.may_pipeline && placement.cards > 1 && placement.is_whole() && placement.moved.empty() && run.offloads_cache;
  const auto compute = reserve_buffers(
      build_llama_graph(model, run, placement),
      {.cards = placement.cards, .copies = pipelines ? pipeline_copies : 1, .offloads_ops = run.offloads_ops});
  for (Backend card = 0; card < placement.cards; ++card) {
    load.cards[card].compute = compute[card].bytes;
    load.cards[card].scratch = compute[card].scratch;
  }
  load.host.compute = compute.back().bytes;
  if (run.draft) add_draft(*run.draft, run, load);
  return load;
}

}  // namespace willfit

#include "engines/sglang.h"

#include <algorithm>
#include <initializer_list>

namespace willfit {
namespace {

// The driver's part of CUDA graphs. docs/sglang.md has the logs behind these.
constexpr Spread graphs_fixed_gib{0, 0.05, 0.2};
constexpr Spread graph_layer_mib{0.05, 0.16, 0.3};
constexpr Spread graphs_with_peers_gib{0.1, 0.3, 0.5};

struct Stretch {
  int64_t until;
  int64_t step;
};

int64_t count_sizes(int64_t largest, std::initializer_list<Stretch> stretches) {
  int64_t count = 0;
  int64_t from = 0;
  for (const auto& [until, step] : stretches) {
    count += ceil_div(std::max<int64_t>(std::min(until, largest) - from, 0), step);
    from = until;
  }
  return count;
}

// The engine's logits are float32.
Tensor wide_logits(EnginePass& pass, int64_t count) {
  const Tensor narrow = pass.compute_logits(count);
  return pass.over_vocabulary(count, DType::float32, "SGLang logits");
}

}  // namespace

int64_t count_decode_graphs(const Sglang& options) {
  if (!options.decode_graphs) return 0;
  const int64_t largest = std::min(options.usual_batch, options.most_requests.value_or(largest_size));
  if (options.draft.tokens > 0) return count_sizes(largest, {{8, 1}, {32, 2}, {64, 4}, {256, 8}, {largest_size, 16}});
  return count_sizes(largest, {{2, 1}, {4, 2}, {16, 4}, {256, 8}, {512, 16}, {largest_size, 32}});
}

int64_t count_prefill_graphs(int64_t largest_tokens) {
  return count_sizes(largest_tokens, {{32, 4}, {256, 16}, {512, 32}, {1024, 64}, {4096, 256}, {largest_size, 512}});
}

SglangEngine::SglangEngine(const Sglang& options, const Architecture& model, Process& process)
    : options_(options),
      model_(model),
      process_(process),
      card_(process.runtime.context()),
      pools_(options, model),
      rank_(weights_on_rank(options, model, {.rotates_in_float = true})),
      pass_(options, model, rank_.shapes, process.runtime, {}),
      weights_(options, process, "SGLang") {}

// model_runner.py: profile_max_num_token. It asks the driver what is free, so the allocator's rounding counts.
void SglangEngine::start(int64_t held_by_others) {
  const int64_t context = card_.setup().context_bytes;
  const int64_t late = std::min(from_gib(options_.habits.late_context_gib.usual), context);
  process_.enter(Phase::load);
  card_.empty_cache();
  const int64_t held_before = card_.reserved();
  accounts_.free_at_start =
      options_.card_capacity - options_.card_in_use - held_by_others - held_before - (context - late);
  load(false);
  accounts_.spent = card_.reserved() - held_before;
  load(true);
  accounts_.weights = card_.reserved() - held_before;
  Tensor unshared = draft_vocabulary();
  if (options_.habits.counts_draft) accounts_.spent = card_.reserved() - held_before;
  if (options_.takes_images) accounts_.spent += options_.habits.image_cache_bytes;
  accounts_.left =
      static_cast<int64_t>(options_.fraction * static_cast<double>(accounts_.free_at_start)) - accounts_.spent;
  sizes_ = pools_.divide(accounts_.left);

  process_.enter(Phase::capture);
  make_pools();
  unshared.reset();
  card_.empty_cache();
  capture();
}

// Draft layers are built with an embedding and a head, which give way to the target's once the pools are sized.
Tensor SglangEngine::draft_vocabulary() {
  const Draft& draft = options_.draft;
  if (draft.kind <= Draft::Kind::lookup || draft.kind == Draft::Kind::model) return {};
  const int64_t tables = draft.vocabulary > 0 || model_.tied_head ? 1 : 2;
  return process_.runtime.empty(
      {{tables, ceil_div(model_.vocabulary, options_.tensor_parallel), model_.hidden}, options_.dtype},
      {.op = "SGLang draft embed_tokens", .part = Part::weights});
}

void SglangEngine::load(bool draft) {
  for (const EngineWeight& weight : rank_.list) {
    if (weight.is_draft == draft) weights_.load(weight);
  }
}

// The table gives each running request a place for every token of the context. It is not part of the share.
void SglangEngine::make_pools() {
  Runtime& runtime = process_.runtime;
  Memory& memory = weights_.lasting_memory();
  const Layout table{{sizes_.most_requests + 1, options_.context_tokens + 4}, DType::int32};
  accounts_.request_table = table.bytes();
  pool_.push_back(runtime.empty_in(memory, table, {.op = "SGLang's req_to_token", .part = Part::workspace}));
  for (const int64_t bytes : pools_.tensor_bytes(sizes_)) {
    accounts_.pool += bytes;
    pool_.push_back(
        runtime.empty_in(memory, {{bytes}, DType::uint8}, {.op = "SGLang's KV cache", .part = Part::kv_cache}));
  }
  const auto by_ratio = static_cast<int64_t>(options_.host_cache_ratio * static_cast<double>(accounts_.pool));
  others_.push_back(runtime.empty_in(process_.host.pinned(),
                                     {{options_.host_cache_bytes.value_or(by_ratio)}, DType::uint8},
                                     {.op = "SGLang's hierarchical cache", .part = Part::kv_cache}));
  others_.push_back(runtime.empty({{options_.habits.workspace_bytes}, DType::uint8},
                                  {.op = "FlashInfer's workspace", .part = Part::workspace}));
}

// Graphs keep the memory of their largest step, in a pool of their own.
int64_t SglangEngine::graph_pool_bytes(int64_t tokens, int64_t sampled) const {
  if (tokens == 0) return 0;
  Device device(largest_size);
  Context context(device, card_.setup(), nullptr);
  Runtime runtime(context);
  EnginePass pass(options_, model_, rank_.shapes, runtime, {});
  const Tensor hidden = pass.forward(tokens, false);
  wide_logits(pass, sampled);
  return context.peaks().requested;
}

// cuda_graph_runner.py. The backend keeps a table like the engine's own, for the largest batch.
void SglangEngine::capture() {
  const int64_t decode = count_decode_graphs(options_);
  const int64_t graphs = decode + count_prefill_graphs(options_.prefill_graph_tokens);
  if (graphs == 0) return;
  const int64_t batch = decode > 0 ? std::min(options_.usual_batch, sizes_.most_requests) : 0;
  const int64_t rows = batch * std::max<int64_t>(options_.draft.tokens, 1);
  const int64_t logits = checked_product(rows, model_.vocabulary * size_of(DType::float32));
  // Without a shared buffer every graph keeps its own logits, and their sizes fall evenly from the largest.
  const int64_t kept_logits = options_.habits.graphs_share_logits ? 0 : logits * (decode - 1) / 2;
  const int64_t draft_layers = std::ssize(draft_cache_layers(options_, model_));
  const int64_t layers = layers_on_rank(options_, model_) + (draft_layers * options_.draft.tokens);
  const Luck luck = options_.luck;
  const double driver = graphs_fixed_gib.at(luck) + (options_.expert_ranks() > 1 ? graphs_with_peers_gib.at(luck) : 0) +
                        (graph_layer_mib.at(luck) * static_cast<double>(graphs * layers) / 1024);
  accounts_.graphs = from_gib(driver) + kept_logits + graph_pool_bytes(rows, rows) + (draft_layers > 0 ? logits : 0) +
                     graph_pool_bytes(options_.prefill_graph_tokens, 0) +
                     checked_product(batch, options_.context_tokens * size_of(DType::int32));
  others_.push_back(process_.runtime.empty_in(card_.direct(), {{accounts_.graphs}, DType::uint8},
                                              {.op = "CUDA graphs", .part = Part::graphs}));
}

void SglangEngine::sleep(Sleep level) {
  if (!options_.sleep_mode) return;
  for (const Tensor& tensor : pool_) tensor.release_memory();
  if (level == Sleep::weights_to_host) weights_.move_to_host();
  if (level == Sleep::everything) weights_.release();
  card_.empty_cache();
}

void SglangEngine::wake_weights() {
  process_.enter(Phase::wake);
  weights_.bring_back();
}

void SglangEngine::wake() {
  wake_weights();
  for (const Tensor& tensor : pool_) tensor.restore_memory();
}

// logits_processor.py: the prompt's rows are copied out of the logits, and then normalised.
void SglangEngine::score_prompt(int64_t tokens) {
  const int64_t count = options_.habits.logprob_chunk > 0 ? std::min(tokens, options_.habits.logprob_chunk) : tokens;
  Tensor logits = wide_logits(pass_, count);
  const Tensor picked = pass_.over_vocabulary(count, DType::float32, "SGLang logits");
  logits.reset();
  pass_.over_vocabulary(count, DType::float32, "SGLang log_softmax");
}

// sampler.py: the softmax is copied back into the logits, and FlashInfer's top-k makes one more tensor of that size.
void SglangEngine::step(int64_t tokens, int64_t requests, const Sampling& sampling) {
  tokens = std::min(tokens, options_.step_tokens);
  // A replayed graph works in its own pool. Some steps fall back from it.
  const bool is_replayed =
      tokens <= options_.prefill_graph_tokens && options_.luck != Luck::high && !sampling.prompt_logprobs;
  {
    const Tensor hidden = is_replayed ? Tensor() : pass_.forward(tokens);
    if (sampling.prompt_logprobs) score_prompt(std::min(tokens, sampling.longest_prompt.value_or(tokens)));
  }
  requests = std::min(requests, sizes_.most_requests);
  const int64_t rows = requests * std::max<int64_t>(options_.draft.tokens, 1);
  const bool has_graph = options_.decode_graphs && requests <= options_.usual_batch;
  const Tensor logits = has_graph ? Tensor() : wide_logits(pass_, rows);
  const Tensor logprobs = pass_.over_vocabulary(sampling.logprobs ? rows : 0, DType::float32, "SGLang log_softmax");
  const Tensor penalties = pass_.over_vocabulary(sampling.penalties ? requests : 0, DType::float32, "SGLang penalties");
  pass_.over_vocabulary(rows, DType::float32, "SGLang softmax");
}

void SglangEngine::encode_image(int64_t tokens) {
  if (model_.vision && tokens > 0) pass_.encode_media(*model_.vision, tokens);
}

}  // namespace willfit

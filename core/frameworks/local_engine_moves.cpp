// The moves of llama.cpp, Ollama and ExLlamaV2.
#include "base/text.h"
#include "frameworks/ggml_server.h"
#include "frameworks/moves.h"

namespace willfit {
namespace {

constexpr int64_t longest_varied = 1 << 20;
constexpr std::string_view small_cache = "precision: the cache has {} bits";

void offer_context(Offer& offer, const std::string& name) {
  const auto written = static_cast<int64_t>(parse_number(offer.settings.spelling(name)).value_or(0));
  const int64_t now = written > 0 ? written : offer.outcome.engine.value_or(EngineFigures{}).kv_tokens;
  std::vector<Move> ladder;
  for (const int64_t length : lengths_below(now, 2048)) {
    ladder.push_back(giving_up(move_to(name, length), Sacrifice::data,
                               text("context: {} tokens, from {}", with_commas(length), with_commas(now))));
  }
  offer.save("a shorter context", ladder);
  const int64_t positions = offer.job.architecture.positions;
  Quantity context = length_of(name, now, positions > 0 ? positions : longest_varied);
  std::erase_if(context.values, [](const Value& length) { return *length.get<int64_t>() % 256 != 0; });
  offer.vary(context);
}

void offer_batch(Offer& offer, const std::string& name, int64_t usual) {
  const auto now =
      static_cast<int64_t>(parse_number(offer.settings.spelling(name)).value_or(static_cast<double>(usual)));
  std::vector<Move> ladder;
  for (int64_t size = now / 2; size >= 128; size /= 2) {
    ladder.push_back(slowing(move_to(name, size), "Prompts are then read more slowly."));
  }
  offer.save("a smaller batch", ladder);
}

// `with_bits` gives the changes for a cache of 8 or 4 bits.
template <typename Changes>
void offer_cache(Offer& offer, const std::string& now, Changes with_bits) {
  std::vector<Move> ladder;
  for (const int bits : {8, 4}) {
    if (now.find('4') != std::string::npos || (bits == 8 && now.find('8') != std::string::npos)) continue;
    ladder.push_back(
        giving_up({text("a cache of {} bits", bits), with_bits(bits)}, Sacrifice::precision, text(small_cache, bits)));
  }
  offer.save("a quantised cache", ladder);
}

void offer_layers(Offer& offer, const std::string& name) {
  if (!offer.settings.has(name)) return;
  std::vector<Move> ladder;
  for (int64_t layers = offer.outcome.engine.value_or(EngineFigures{}).gpu_layers.value_or(0) - 1; layers > 0;
       --layers) {
    ladder.push_back(giving_up(move_to(name, layers), Sacrifice::speed,
                               text("speed: only {} layers are on the GPU, and the CPU runs the rest", layers)));
  }
  offer.save("fewer layers on the GPU", ladder);
}

// A token visits few of the experts, so the CPU runs them at less cost than whole layers.
void offer_experts_on_host(Offer& offer) {
  const GgmlJob* job = ggml_job_of(offer.reader.out);
  if (!job || job->experts_flag.empty() || job->model.experts_chosen == 0 || !job->budgets.empty()) return;
  const std::string name = offer.name("n_cpu_moe ncmoe");
  const auto now = static_cast<int64_t>(parse_number(offer.settings.spelling(name)).value_or(0));
  std::vector<Move> ladder;
  for (int64_t layers = now + 1; layers <= std::ssize(job->model.layers); ++layers) {
    ladder.push_back(giving_up(move_to(name, layers), Sacrifice::speed,
                               text("speed: the CPU runs the experts of {} layers", layers)));
  }
  offer.save("experts on the host", ladder);
}

}  // namespace

void offer_llama_cpp(Offer& offer) {
  const Stack::Package& package = offer.reader.out.stack.packages.back();
  const bool is_python = package.name == "llama-cpp-python";
  offer.moves.flags = {.has_dashes = !is_python, .has_switches = !is_python};
  const auto name = [&](std::string_view in_python, std::string_view others) {
    return offer.name(is_python ? text("{} {}", in_python, others) : text("{} {}", others, in_python));
  };
  // From build 6325 the flag takes a value, and flash attention is on unless it says otherwise.
  const bool takes_value = !is_python && (package.version >= Version{6325} || package.version.major < 1000);
  const std::string flash = name("flash_attn", "flash_attn fa");
  const bool is_on =
      offer.settings.has(flash) ? offer.settings.is_on(flash) && offer.settings.spelling(flash) != "off" : takes_value;
  const Move flash_on = move_to(flash, takes_value ? Value("on") : Value(true));
  if (!is_on) offer.save(flash_on);
  offer.moves.repairs.push_back(flash_on);
  offer_batch(offer, name("n_ubatch", "ubatch_size ub"), 512);
  const std::string keys = name("type_k", "cache_type_k ctk");
  offer_cache(offer, offer.settings.spelling(keys), [&](int bits) {
    const Value type = is_python ? Value(bits == 8 ? 8 : 2) : Value(text("q{}_0", bits));  // ggml's numbers
    Value::Map changes{{keys, type}, {name("type_v", "cache_type_v ctv"), type}};
    if (!is_on) changes.push_back(flash_on.changes.front());
    return changes;
  });
  offer_context(offer, name("n_ctx", "ctx_size c"));
  offer_experts_on_host(offer);
  offer_layers(offer, offer.name("n_gpu_layers ngl gpu_layers"));
}

void offer_ollama(Offer& offer) {
  offer.moves.flags = {.takes_flags = false};
  const Move flash = noting(move_to("env.OLLAMA_FLASH_ATTENTION", "1"), "Ollama's server needs the variable.");
  offer.save(flash);
  if (const std::string parallel = "env.OLLAMA_NUM_PARALLEL"; offer.settings.has(parallel)) {
    offer.save(slowing(move_to(parallel, "1"), "Further requests wait in the queue."));
  }
  const std::string type = "env.OLLAMA_KV_CACHE_TYPE";
  offer_cache(offer, offer.settings.spelling(type),
              [&](int bits) { return Value::Map{flash.changes.front(), {type, text("q{}_0", bits)}}; });
  const bool has_modelfile = offer.settings.has("FROM");
  offer_context(offer, offer.name(has_modelfile ? "num_ctx" : "env.OLLAMA_CONTEXT_LENGTH num_ctx"));
  offer_layers(offer, "num_gpu");
}

void offer_exllama(Offer& offer) {
  offer.moves.flags = {.has_switches = true};
  if (offer.command.entry.empty()) {
    offer.save(slowing(move_to(offer.name("low_mem lm"), true), "Prompts are then read more slowly."));
    if (offer.settings.named("cache_8bit c8 cache_q4 cq4 cache_q6 cq6 cache_q8 cq8 cache_mode").where.empty()) {
      offer_cache(offer, "", [](int bits) { return Value::Map{{text("cache_q{}", bits), true}}; });
    }
  } else {
    offer.moves.detours.push_back({"Make the cache an ExLlamaV2Cache_Q4", {{"cache", "ExLlamaV2Cache_Q4"}}});
  }
  offer_context(offer, offer.name(offer.command.entry.empty() ? "length l max_seq_len" : "max_seq_len"));
}

}  // namespace willfit

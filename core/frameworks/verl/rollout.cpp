// verl's workers/rollout, and the sharding managers before them.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "engines/rank_weights.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/sglang/habits.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/verl/verl.h"
#include "frameworks/vllm/habits.h"

namespace willfit {
namespace {

// What the two engines are asked alike.
struct Asked {
  Deployment deployment;
  double share = 0.5;
  bool eager = false;
  std::optional<int64_t> length;
  std::optional<int64_t> sequences;
};

int64_t rank_of_slots(int64_t rank) {
  constexpr std::array<int64_t, 7> allowed{8, 16, 32, 64, 128, 256, 320};
  const auto* found = std::ranges::lower_bound(allowed, rank);
  return found == allowed.end() ? std::max<int64_t>(rank, 512) : *found;
}

Deployment read_degrees(Reader& reader, const std::string& prefix, const Architecture& model) {
  Settings& settings = reader.settings;
  const auto degree = [&](const char* name, int64_t usual) {
    return settings.count(prefix + name, 1, 1 << 10).value_or(usual);
  };
  Deployment deployment{.tensor_parallel = degree("tensor_model_parallel_size", 2),
                        .pipeline_parallel = degree("pipeline_model_parallel_size", 1)};
  const int64_t replicas = degree("data_parallel_size", 1);
  const bool has_experts = model.experts.count > 0;
  deployment.keeps_experts_whole = degree("expert_parallel_size", 1) > 1 && has_experts;
  deployment.expert_replicas = has_experts ? replicas : 1;
  const int64_t cards = deployment.tensor_parallel * deployment.pipeline_parallel * replicas;
  const int64_t ranks = reader.job.parallelism.ranks;
  if (ranks % cards == 0 && splits_evenly(model, deployment.tensor_parallel)) return deployment;
  const Named setting = settings.named(prefix + "tensor_model_parallel_size");
  reader.refuse(
      setting,
      ranks % cards != 0
          ? text("One engine takes {} cards, which does not divide the job's {}.", cards, ranks)
          : text("The model's {} heads cannot be split over {} cards.", model.heads, deployment.tensor_parallel),
      text("Lower {}. Its default is 2.", setting.name));
  return {};
}

Vllm read_vllm(Reader& reader, const VerlHabits& habits, const std::string& prefix, const Architecture& model,
               const Asked& asked, int64_t row_tokens) {
  Settings& settings = reader.settings;
  const std::string own = prefix + "engine_kwargs.vllm.";
  auto length = settings.count(own + "max_model_len", 1, most_tokens);
  if (!length) length = asked.length;
  if (!length && !habits.engine_is_server) length = row_tokens;
  Vllm engine = vllm_defaults(reader.out.stack, reader.out.gpu, model,
                              {.as_server = habits.engine_is_server,
                               .max_model_len = length,
                               .lora_rank = asked.deployment.lora_rank,
                               .fp8_cache = settings.spelling(own + "kv_cache_dtype").starts_with("fp8"),
                               .eager = asked.eager,
                               .images = settings.count(prefix + "limit_images", 0, 1 << 10),
                               .caches_prefixes = settings.flag(prefix + "enable_prefix_caching").value_or(true),
                               .chunks_prompts = settings.flag(prefix + "enable_chunked_prefill").value_or(true)});
  const Deployment& deployment = asked.deployment;
  engine.dtype = deployment.dtype;
  engine.tensor_parallel = deployment.tensor_parallel;
  engine.pipeline_parallel = deployment.pipeline_parallel;
  engine.expert_replicas = deployment.expert_replicas;
  engine.keeps_experts_whole = deployment.keeps_experts_whole;
  engine.sleep_mode = deployment.sleep_mode;
  engine.utilization = asked.share;
  engine.max_batched_tokens = settings.count(prefix + "max_num_batched_tokens", 1, most_tokens).value_or(8192);
  engine.max_sequences = asked.sequences.value_or(engine.max_sequences);
  read_engine_graphs(settings, own + "compilation_config.", prefix + "cudagraph_capture_sizes", engine);
  return engine;
}

Sglang read_sglang(Reader& reader, const std::string& prefix, const Architecture& model, const Asked& asked) {
  Settings& settings = reader.settings;
  const std::string own = prefix + "engine_kwargs.sglang.";
  const auto chunk = settings.count(own + "chunked_prefill_size", -1, most_tokens);
  skip_below(settings, prefix, "enable_chunked_prefill enable_prefix_caching max_num_batched_tokens");
  return sglang_defaults(reader.out.stack, reader.out.gpu, model,
                         {.deployment = asked.deployment,
                          .dtype = asked.deployment.dtype,
                          .fraction = asked.share,
                          .chunk_tokens = chunk ? std::optional(std::max<int64_t>(*chunk, 0)) : std::nullopt,
                          .most_requests = asked.sequences,
                          .decode_graphs = !asked.eager,
                          .attention_backend = settings.word(own + "attention_backend").value_or("")});
}

// Otherwise they are merged, and the engine gets whole weights.
bool sends_adapters(Reader& reader) {
  return !reader.settings.flag(verl_model + "lora.merge").value_or(false) && reader.job.lora;
}

TurnEngine::Sleep read_sleep(Reader& reader, const VerlHabits& habits, const std::string& prefix, bool is_sglang) {
  const bool sleeps = reader.settings.flag(prefix + "free_cache_engine").value_or(true) || habits.always_sleeps;
  const bool keeps_base = reader.settings.flag(prefix + "layered_summon").value_or(false) ||
                          (sends_adapters(reader) && habits.engine_is_server);
  if (!sleeps) return TurnEngine::Sleep::never;
  const bool can_drop = is_sglang || (habits.drops_weights && reader.version("vllm") >= Version{0, 8, 5});
  return can_drop && !keeps_base && prefix == verl_rollout ? TurnEngine::Sleep::drops_weights
                                                           : TurnEngine::Sleep::offloads_weights;
}

}  // namespace

TurnEngine read_verl_engine(Reader& reader, const VerlHabits& habits, const std::string& prefix,
                            const std::shared_ptr<const Architecture>& other_model, int64_t row_tokens) {
  Settings& settings = reader.settings;
  const Architecture& model = other_model ? *other_model : reader.job.architecture;
  const Named kind = settings.named(prefix + "name");
  const std::string name = settings.choice(kind.name, "vllm sglang sglang_async hf trtllm").value_or("vllm");
  if (has_word("hf trtllm", name))
    throw NotModelled(text("verl's rollout with {} is not modelled yet", name), kind.where);
  const bool is_sglang = name != "vllm";
  TurnEngine engine{.model = other_model, .sleep = read_sleep(reader, habits, prefix, is_sglang)};
  const bool cuts_top = settings.number(prefix + "top_k") > 0;
  engine.filters = settings.number(prefix + "top_p").value_or(1) < 1 || cuts_top;

  Asked asked{.deployment = read_degrees(reader, prefix, model),
              .share = read_share(reader, settings.named(prefix + "gpu_memory_utilization"), 0.5),
              .eager = settings.flag(prefix + "enforce_eager").value_or(habits.eager || other_model),
              .length = settings.count(prefix + "max_model_len", 1, most_tokens),
              .sequences = settings.count(prefix + "max_num_seqs", 1, most_rows)};
  if (!asked.sequences || !habits.most_sequences) asked.sequences = habits.most_sequences;
  asked.deployment.dtype =
      has_word("float16 fp16 half", settings.spelling(prefix + "dtype")) ? DType::float16 : DType::bfloat16;
  asked.deployment.sleep_mode = engine.sleep != TurnEngine::Sleep::never;
  if (const auto& lora = reader.job.lora; lora && sends_adapters(reader) && !other_model)
    asked.deployment.lora_rank = rank_of_slots(lora->rank);
  if (is_sglang) {
    engine.sglang = std::make_shared<Sglang>(read_sglang(reader, prefix, model, asked));
  } else {
    engine.vllm = std::make_shared<Vllm>(read_vllm(reader, habits, prefix, model, asked, row_tokens));
  }
  skip_below(settings, prefix + "engine_kwargs.", is_sglang ? "vllm.* trtllm.*" : "sglang.* trtllm.*");
  return engine;
}

HandOver read_verl_hand_over(Reader& reader, const VerlHabits& habits, const TurnEngine& engine) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const Named bucket = settings.named(
      text("{0}checkpoint_engine.update_weights_bucket_megabytes {0}update_weights_bucket_megabytes", verl_rollout));
  const int64_t megabytes = settings.count(bucket.name, 1, 1 << 20).value_or(habits.bucket_megabytes);
  HandOver way{.parks = habits.parks,
               .bucket_bytes = habits.engine_is_process || engine.sglang ? megabytes * MiB : 0,
               .wakes_cache_too = engine.vllm && reader.version("vllm") < Version{0, 8, 3}};
  const auto* fsdp = job.parallelism.as<Fsdp>();
  way.merges = !sends_adapters(reader) && job.lora;
  way.backs_up = way.merges && fsdp;
  if (way.merges) way.parks = HandOver::Parks::after_sending;
  if (fsdp && fsdp->version == 1) {
    const bool by_layer = settings.flag(verl_rollout + "layered_summon").value_or(false) && !way.merges;
    way.holds = !job.lora  ? HandOver::Holds::copy_of_shards
                : by_layer ? HandOver::Holds::one_layer
                           : HandOver::Holds::whole_model;
  } else {  // a state dict's references keep the shards on the card
    way.parks =
        fsdp && habits.sends_parked_shards && !job.lora ? HandOver::Parks::throughout : HandOver::Parks::after_sending;
  }
  return way;
}

}  // namespace willfit

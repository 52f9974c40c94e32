// The moves of Megatron-Core, under the names that the job's own framework gives its fields.
#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/moves.h"
#include "megatron/options.h"

namespace willfit {
namespace {

constexpr size_t most_degree_choices = 18;
// Below this, context parallelism only adds traffic.
constexpr int64_t least_tokens_on_rank = 2048;

std::vector<int64_t> multiples_dividing(int64_t least, int64_t whole, int64_t most) {
  std::vector<int64_t> degrees = divisors_below(whole, most + 1);
  std::erase_if(degrees, [&](int64_t degree) { return degree % least != 0; });
  return degrees;
}

// Without one, the global batch follows the micro batch and the data ranks.
void pin_global_batch(const Offer& offer, Value::Map& changes) {
  if (offer.settings.has("global_batch_size") || offer.job.turns) return;
  changes.push_back({offer.name("global_batch_size"), offer.job.batch_size * offer.job.megatron->degrees.data});
}

Move to_degrees(const Offer& offer, const megatron::Degrees& to) {
  const megatron::Degrees& now = offer.job.megatron->degrees;
  Move move;
  std::vector<std::string> labels;
  const auto set = [&](std::string_view kind, std::string_view key, int64_t megatron::Degrees::* degree) {
    if (to.*degree == now.*degree) return;
    labels.push_back(text("{} parallel {}", kind, to.*degree));
    move.changes.push_back({offer.name(key), to.*degree});
  };
  set("tensor", "tensor_model_parallel_size", &megatron::Degrees::tensor);
  set("pipeline", "pipeline_model_parallel_size", &megatron::Degrees::pipeline);
  set("context", "context_parallel_size", &megatron::Degrees::context);
  set("expert", "expert_model_parallel_size", &megatron::Degrees::expert);
  move.label = join(labels, ", ");
  if (!move.changes.empty()) pin_global_batch(offer, move.changes);
  return move;
}

// Those that split the model further than the job's own, or as far with fewer stages. The least first.
std::vector<megatron::Degrees> finer_degrees(const Job& job) {
  const megatron::Degrees& now = job.megatron->degrees;
  const Architecture& model = job.architecture;
  const int64_t ranks = job.parallelism.ranks;
  const int64_t most_context = std::max(job.rows.tokens / least_tokens_on_rank, now.context);
  std::vector<megatron::Degrees> found;
  const auto add = [&](int64_t tensor, int64_t pipeline, int64_t context) {
    const bool divides = pipeline == now.pipeline || model.layers % (pipeline * now.chunks) == 0;
    if (ranks % (tensor * pipeline * context) != 0 || model.key_heads % tensor != 0 || !divides) return;
    for (const int64_t expert : multiples_dividing(now.expert, std::max<int64_t>(model.experts.count, 1), ranks)) {
      if (ranks % (tensor * pipeline * expert) != 0 && expert != now.expert) continue;
      found.push_back({.tensor = tensor, .pipeline = pipeline, .context = context, .expert = expert});
    }
  };
  for (const int64_t tensor :
       multiples_dividing(now.tensor, ranks, std::max(job.parallelism.ranks_on_node, now.tensor))) {
    for (const int64_t pipeline : multiples_dividing(1, ranks, model.layers)) {
      if (tensor * pipeline < now.tensor * now.pipeline || (pipeline == 1 && now.chunks > 1)) continue;
      for (const int64_t context : multiples_dividing(now.context, ranks, most_context)) add(tensor, pipeline, context);
    }
  }
  std::ranges::sort(found, {}, [](const megatron::Degrees& one) {
    return std::tuple(one.ranks() * one.expert, one.context, one.pipeline, one.tensor);
  });
  return found;
}

void offer_megatron_batch(Offer& offer) {
  const Job& job = offer.job;
  const std::string name = offer.name("micro_batch_size");
  std::vector<Move> smaller;
  std::vector<Move> larger;
  for (const int64_t size : divisors_below(job.batch_size * job.accumulation, most_varied_rows)) {
    Move move = move_to(name, size);
    pin_global_batch(offer, move.changes);
    if (size < job.batch_size) smaller.push_back(move);
    if (size > job.batch_size) larger.insert(larger.begin(), move);
  }
  offer.save("a smaller micro batch", smaller);
  if (!larger.empty()) offer.moves.luxuries.push_back({"a larger micro batch", larger});
  offer.vary(count_of(name, job.batch_size, "row", most_varied_rows));
}

}  // namespace

void offer_megatron(Offer& offer, const Move& narrow) {
  const Job& job = offer.job;
  offer_megatron_degrees(offer);
  offer_allocator(offer);
  if (job.megatron->kernels.loss == megatron::Kernels::Loss::unfused && offer.has("megatron-core", {0, 8})) {
    offer.save(move_to(offer.name("cross_entropy_loss_fusion"), true));
  }
  offer_megatron_batch(offer);
  offer_megatron_recomputation(offer);
  if (job.megatron->dtype == DType::bfloat16 && job.megatron->update.gradients == DType::float32) {
    offer.save(giving_up(narrow, Sacrifice::precision, "precision: gradients are summed in 16 bits"));
  }
  offer_length(offer, offer.settings.named("seq_length"), job.rows.tokens, 512, job.grpo ? "prompts" : "rows");
}

void offer_megatron_recomputation(Offer& offer) {
  const megatron::Options& options = *offer.job.megatron;
  const megatron::Recompute& now = options.recompute;
  const std::string granularity = offer.name("recompute_granularity");
  const std::string method = offer.name("recompute_method");
  const std::string count = offer.name("recompute_num_layers");
  const bool is_full = now.layers != megatron::Recompute::Layers::none;
  std::vector<Move> ladder;
  if (!is_full && !now.core_attention) ladder.push_back(move_to(granularity, "selective"));
  const int64_t layers = std::ranges::max(options.layers_in_chunk);
  for (int64_t done = is_full ? now.count : 0, eighths = 1; eighths < 8; ++eighths) {
    const int64_t some = layers * eighths / 8;
    if (some <= done || now.layers == megatron::Recompute::Layers::uniform) continue;
    done = some;
    ladder.push_back({text("recomputation of {} layers in each stage", some),
                      {{granularity, "full"}, {method, "block"}, {count, some}}});
  }
  const Move all{"full recomputation", {{granularity, "full"}, {method, "uniform"}, {count, 1}}};
  offer.moves.repairs.push_back(all);
  ladder.push_back(all);
  if (offer.settings.is_on("recompute_activations")) {  // it forces the selective kind
    for (Move& move : ladder) move.changes.push_back({"recompute_activations", {}});
  }
  offer.save("recomputation", ladder);
  if (is_full) offer.spend({"no recomputation", {{granularity, {}}, {method, {}}, {count, {}}}});
}

void offer_megatron_degrees(Offer& offer) {
  std::vector<Move> choices;
  for (const megatron::Degrees& degrees : finer_degrees(offer.job)) {
    if (Move move = to_degrees(offer, degrees); !move.changes.empty()) choices.push_back(std::move(move));
  }
  // The mildest, and a few of the finest, for a job that nothing less would save.
  if (choices.size() > most_degree_choices) {
    constexpr auto finest = static_cast<std::ptrdiff_t>(most_degree_choices / 3);
    choices.erase(choices.begin() + (2 * finest), choices.end() - finest);
  }
  offer.choose("other degrees", choices);
  const megatron::Degrees& now = offer.job.megatron->degrees;
  if (!now.splits_sequence) offer.save(move_to(offer.name("sequence_parallel"), true));
  if (now.chunks > 1 && !offer.settings.has("pipeline_model_parallel_layout")) {
    const std::string name = offer.name("virtual_pipeline_model_parallel_size num_layers_per_virtual_pipeline_stage");
    offer.save({.label = "no virtual stages", .changes = {{name, {}}}});
  }
}

void offer_nemo(Offer& offer) {
  const bool is_second = is_nemo2(offer.command);
  offer.moves.flags = {.has_dotted_overrides = true, .adding_mark = is_second ? "" : "++"};
  const std::string& optimizer = offer.names.sharding.name;  // in NeMo 1, model.optim.name
  if (offer.job.megatron->update.kind == megatron::Update::Kind::whole) {
    offer.save(is_second ? move_to(offer.name("use_distributed_optimizer"), true)
                         : move_to(optimizer, "distributed_fused_adam"));
  }
  offer_megatron(offer, is_second ? move_to(offer.name("grad_reduce_in_fp32"), false)
                                  : move_to(optimizer.substr(0, optimizer.rfind('.')) + ".grad_sync_dtype", "bf16"));
  // A field that kept Megatron-Core's bare name has no place in NeMo's config.
  const auto has_no_place = [](const Move& move) {
    return std::ranges::any_of(move.changes,
                               [](const Value::Entry& change) { return change.key.find('.') == std::string::npos; });
  };
  for (Dial& dial : offer.moves.savings) std::erase_if(dial.moves, has_no_place);
}

void offer_megatron_lm(Offer& offer) {
  const megatron::Options& options = *offer.job.megatron;
  offer.moves.flags = {.has_dashes = true, .has_switches = true};
  const Move distributed = move_to("use_distributed_optimizer", true);
  if (options.update.kind == megatron::Update::Kind::whole && is_half(options.dtype)) offer.save(distributed);
  offer.moves.repairs.push_back(distributed);
  if (options.batch_has_mask && options.kernels.transformer_engine && !offer.settings.is_on("reset_attention_mask")) {
    offer.save({"no mask from the data loader", {{offer.name("create_attention_mask"), false}}});
  }
  offer_megatron(offer, move_to("grad_reduce_in_bf16", true));
  if (options.update.offloaded_share == 0 && offer.has("megatron-core", {0, 12})) {
    offer.save(slowing(
        {"optimizer offload",
         {distributed.changes.front(), {"use_precision_aware_optimizer", true}, {"optimizer_cpu_offload", true}}},
        "The host's CPU then makes the updates."));
  }
}

}  // namespace willfit

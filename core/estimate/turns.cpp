#include "estimate/turns.h"

#include <algorithm>

#include "base/text.h"
#include "loops/turn_engine.h"
#include "loops/worker.h"
#include "megatron/options.h"

namespace willfit {
namespace {

std::string describe_micro_batch(const Job& job, const Role& role, const MicroBatch& size, int64_t rows) {
  const Batches batches = batches_of(job, role, size, rows);
  const std::string split = shares_of_row(job, role) > 1 ? text(" over {} cards", shares_of_row(job, role)) : "";
  if (size.token_budget > 0 && model_of(job, role).rows.packed) {
    return text(
        "{} tokens{}",
        with_commas(std::min(batches.rows * (batches.tokens + 1), size.token_budget * shares_of_row(job, role))),
        split);
  }
  return text("{} row{} x {} tokens{}", batches.rows, batches.rows == 1 ? "" : "s", with_commas(batches.tokens), split);
}

std::string list_roles(const Turns& turns) {
  std::vector<std::string> names;
  for (const Role& role : turns.roles) {
    const bool has_weights = role.model || role.kind == Role::Kind::actor;
    if (role.cards == turns.watched && has_weights) names.emplace_back(name_of(role.kind));
  }
  return join(names, ", ");
}

std::string describe_spread(const Job& job) {
  if (job.megatron) return text("Megatron as {},", describe_degrees(job.megatron->degrees));
  if (const auto* zero = job.parallelism.as<Zero>()) return text("ZeRO-{}", zero->stage);
  const auto* fsdp = job.parallelism.as<Fsdp>();
  if (fsdp) return text("FSDP{}", fsdp->version);
  return job.parallelism.ranks > 1 ? "DDP" : "all";
}

}  // namespace

void watch_fullest_roles(Reading& reading) {
  if (!reading.job.turns) return;
  Turns& turns = *reading.job.turns;
  const int last = std::ranges::max(turns.roles, {}, &Role::cards).cards;
  if (last == 0) return;
  std::vector<int64_t> peaks;
  for (turns.watched = 0; turns.watched <= last; ++turns.watched) {
    peaks.push_back(turns.count_roles() > 0 ? run_on(reading.job, reading.gpu).peaks.allocated : 0);
  }
  turns.watched = static_cast<int>(std::ranges::max_element(peaks) - peaks.begin());
  reading.assumptions.push_back(
      text("The roles have cards of their own. The answer is for the fullest, which hold: {}.", list_roles(turns)));
}

const Role* role_at_peak(const Estimate& estimate) {
  const auto& turns = estimate.reading.job.turns;
  const Phase phase = estimate.outcome.peaks.phase;
  if (!turns || (phase > Phase::load && phase < Phase::score)) return nullptr;
  const auto found = std::ranges::find(turns->roles, estimate.outcome.peak_role, &Role::kind);
  return found == turns->roles.end() ? nullptr : &*found;
}

std::string describe_turns(const Job& job, const Turns& turns) {
  const Role& actor = turns.actor();
  std::vector<std::string> words{
      std::string(turns.method),
      text("{} {} weights", job.lora ? text("LoRA of rank {} on", job.lora->rank) : "full training of",
           job.loading.quantization ? "4-bit" : name_of(job.loading.dtype)),
      "micro batches of " +
          describe_micro_batch(job, actor, actor.training.value_or(MicroBatch{}), actor.rows_in_update)};
  std::string roles = list_roles(turns);
  if (const auto engine = engine_share_of(job); engine && turns.count_engines() > 0) {
    roles += text(" and {} at {:.2f} of the card", engine->engine, engine->share);
  }
  if (turns.new_tokens > 0) words.push_back("turns of " + roles);
  const int64_t ranks = job.parallelism.ranks;
  words.push_back(text("{} on {} GPU{}", describe_spread(job), with_commas(ranks), ranks == 1 ? "" : "s"));
  return join(words, ", ");
}

std::optional<std::string> describe_turn_part(const Estimate& estimate, const Turns& turns, Part part) {
  const Job& job = estimate.reading.job;
  const Role* role = role_at_peak(estimate);
  const auto engine = engine_share_of(job);
  const bool scores = estimate.outcome.peaks.phase == Phase::score;
  const auto size = !role ? std::nullopt : scores ? role->scoring : role->training;
  std::string batch = role && size
                          ? text("the {}'s {}", name_of(role->kind),
                                 describe_micro_batch(job, *role, *size, scores ? turns.rows : role->rows_in_update))
                      : turns.is_one_trainer ? "the rollout"
                                             : "the engine's step";
  switch (part) {
    case Part::weights:
      if (turns.new_tokens == 0) return std::nullopt;
      return engine && (!role || !engine->sleeps) ? text("{}'s, and all that is not offloaded", engine->engine)
                                                  : "of all roles that are not offloaded";
    case Part::weight_copies:
      return estimate.outcome.peaks.phase == Phase::wake ? "on their way to the engine" : "gathered or cast";
    case Part::gradients:
    case Part::optimizer:
      return turns.new_tokens > 0 ? std::optional<std::string>("of what trains and is not offloaded") : std::nullopt;
    case Part::activations:
    case Part::attention: return batch;
    case Part::logits: return text("{} x {} vocabulary", batch, with_commas(job.architecture.vocabulary));
    case Part::kv_cache:
      if (!engine || !estimate.outcome.engine) return "of " + batch;
      return text("{}'s pool, for {} tokens", engine->engine, with_commas(estimate.outcome.engine->kv_tokens));
    case Part::graphs: return "the engine's, sized from public logs";
    case Part::workspace:
      return turns.count_processes() > 1 ? text("libraries of {} processes", turns.count_processes()) : "cuBLAS";
    default: return std::nullopt;
  }
}

std::vector<std::string> turn_paths(const Job& job, const Turns& turns) {
  std::vector<std::string> paths{"roles that take turns"};
  for (const Role& role : turns.roles) {
    if (role.kind != Role::Kind::actor) paths.push_back(text("turns of a {}", name_of(role.kind)));
  }
  if (const auto engine = engine_share_of(job)) paths.push_back(text("turns of {}", engine->engine));
  if (turns.actor().parks_weights || turns.actor().parks_optimizer) paths.emplace_back("offload between turns");
  return paths;
}

}  // namespace willfit

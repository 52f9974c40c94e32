#include "frameworks/trainer/moves.h"

#include "base/text.h"
#include "frameworks/torchtitan/torchtitan.h"

namespace willfit {
namespace {

TitanHabits habits_of(const Offer& offer) { return titan_habits(offer.reader.out.stack); }

// Of one update, over all ranks: in rows, or in tokens where the release counts those.
int64_t global_batch(const Offer& offer) {
  const Job& job = offer.job;
  const int64_t copies = job.parallelism.ranks / (job.parallelism.tensor.ranks * job.sequence.ranks());
  return (habits_of(offer).counts_tokens ? job.rows.tokens : job.batch_size) * job.accumulation * copies;
}

// With the global batch named, torchtitan accumulates to keep it.
Move keeping_batch(const Offer& offer, Move move) {
  const std::string& name = offer.names.accumulation.name;
  if (name.empty())
    return giving_up(std::move(move), Sacrifice::data, "the global batch: this release cannot accumulate");
  move.changes.push_back({name, global_batch(offer)});
  return move;
}

void offer_titan_batches(Offer& offer) {
  const std::string& name = offer.names.batch_size.name;
  std::vector<Move> ladder;
  for (const int64_t rows : divisors_below(offer.job.batch_size, offer.job.batch_size)) {
    ladder.push_back(keeping_batch(offer, move_to(name, rows)));
  }
  if (!offer.job.optimizer.steps_in_backward) offer.save("a smaller micro batch", ladder);
  offer.vary(count_of(name, offer.job.batch_size, "row", most_varied_rows));
}

// A micro batch that is shorter than the context cuts documents short.
void offer_titan_tokens(Offer& offer) {
  const Job& job = offer.job;
  const std::string& name = offer.names.length.name;
  const int64_t pieces = 128 * job.parallelism.tensor.ranks * job.sequence.ranks();
  std::vector<Move> ladder;
  for (int64_t tokens = job.rows.tokens; tokens % (2 * pieces) == 0;) {
    tokens /= 2;
    const Move move = keeping_batch(offer, move_to(name, tokens));
    const bool cuts = tokens < job.architecture.positions;
    ladder.push_back(cuts ? giving_up(move, Sacrifice::data, text("context beyond {} tokens", with_commas(tokens)))
                          : move);
  }
  offer.save("a smaller micro batch", ladder);
  offer.vary(length_of(name, job.rows.tokens, 16 * job.rows.tokens));
}

void offer_titan_checkpointing(Offer& offer) {
  const Job& job = offer.job;
  const TitanHabits habits = habits_of(offer);
  const std::string& mode = offer.names.checkpointing.name;
  const Move full = move_to(mode, habits.uses_remat ? "FullActivationRematConfig()" : "full");
  Move by_op = move_to(mode, habits.uses_remat ? "DefaultActivationRematConfig()" : "selective");
  if (!habits.has_config_functions) {
    by_op.label = "selective checkpointing by op";
    by_op.changes.push_back({"activation_checkpoint.selective_ac_option", "op"});
  }
  if (job.checkpointing == Checkpointing::off || job.selection.every > 1) {
    offer.save("checkpointing", {by_op, full});
  } else if (job.selection.keeps_costly_ops) {
    offer.save("checkpointing", {full});
  } else {
    offer.spend(by_op);
  }
}

// They cannot capture what waits for the host.
Move without_graphs(const Offer& offer, Move move) {
  if (offer.job.compilation.uses_cuda_graphs) move.changes.push_back({"training.disable_cuda_graphs", true});
  return move;
}

void offer_titan_chunks(Offer& offer) {
  const Job& job = offer.job;
  const int64_t chunks = job.recipe ? job.recipe->chunks : 0;
  std::vector<Move> ladder;
  for (const int64_t more : {2 * chunks, 4 * chunks}) {
    if (more > 0 && more <= 64 && job.rows.tokens / job.sequence.ranks() % more == 0)
      ladder.push_back(move_to("loss.num_chunks", more));
  }
  offer.save("more chunks of logits", ladder);
}

void offer_titan_offload(Offer& offer) {
  Move move = without_graphs(offer, move_to("training.enable_cpu_offload", true));
  if (habits_of(offer).uses_remat)
    move.changes.push_back({"debug.distinct_seed_mesh_axes", Value::List{"pp", "dp_shard"}});
  offer.save(slowing(move, "The optimizer then runs on the host."));
}

// Each takes its ranks from the shards, and they then share their rows.
void offer_splits(Offer& offer, const Fsdp& fsdp) {
  const Job& job = offer.job;
  const int64_t tensor = job.parallelism.tensor.ranks;
  const int64_t context = job.sequence.ranks();
  const auto to = [&](const Named& setting, int64_t ranks) {
    Move move = move_to(setting.name, ranks);
    if (offer.settings.has(offer.names.sharding.name)) move.changes.push_back({offer.names.sharding.name, -1});
    return keeping_batch(offer, move);
  };
  std::vector<Move> choices;
  for (int64_t more = 2; fsdp.group % (context * more) == 0 && job.architecture.experts.count == 0; more *= 2) {
    if (job.rows.tokens % (2 * tensor * context * more) != 0) break;
    if (tensor * more <= job.parallelism.ranks_on_node && job.architecture.key_heads % (tensor * more) == 0) {
      choices.push_back(to(offer.names.tensor_ranks, tensor * more));
    }
    // From 0.4 this also takes another class of attention.
    if (!habits_of(offer).uses_remat) choices.push_back(to(offer.names.context_ranks, context * more));
  }
  offer.choose("rows shared among GPUs", choices);

  std::vector<Move> dealt;
  for (int64_t ranks = 2; fsdp.expert_group == 0 && tensor == 1 && fsdp.group % ranks == 0; ranks *= 2) {
    const int64_t experts = job.architecture.experts.count;
    if (experts > 0 && experts % ranks == 0)
      dealt.push_back(without_graphs(offer, move_to(offer.names.expert_ranks.name, ranks)));
  }
  offer.save("expert parallelism", dealt);
}

}  // namespace

void offer_torchtitan(Offer& offer) {
  const Job& job = offer.job;
  const TitanHabits habits = habits_of(offer);
  offer.moves.flags = {.takes_flags = habits.takes_flags, .has_switches = true, .has_dotted_flags = true};
  if (habits.has_config_functions && habits.takes_flags) offer.moves.flags.subcommand = "activation_checkpoint";
  offer_allocator(offer);
  if (job.optimizer.kind == OptimizerKind::adamw_foreach) {
    offer.save(move_to(offer.names.optimizer.name,
                       habits.fuses_optimizer && !habits.uses_remat ? Value("fused") : Value(true)));
  }
  const std::string compile =
      offer.name(habits.has_compile_section ? "compile.enable training.compile" : "training.compile compile.enable");
  if (!habits.compiles_regions && !offer.settings.is_on(compile))
    offer.save(noting(move_to(compile, true), "The first step then takes minutes."));
  offer_titan_chunks(offer);
  (habits.counts_tokens ? offer_titan_tokens : offer_titan_batches)(offer);
  offer_titan_checkpointing(offer);
  if (const auto* fsdp = job.parallelism.as<Fsdp>()) {
    if (!fsdp->reshards) offer.save(move_to("parallelism.fsdp_reshard_after_forward", "default"));
    offer_splits(offer, *fsdp);
    if (fsdp->keeps_gradients && job.accumulation == 1) offer.save(move_to("training.disable_cuda_graphs", true));
    if (!fsdp->offloads) offer_titan_offload(offer);
  }
  if (job.loading.dtype == DType::float32 && habits.wraps_ends) {
    offer.save(giving_up(move_to(offer.names.dtype.name, "bfloat16"), Sacrifice::precision,
                         "fp32 weights: updates are made in 16 bits"));
  }
  if (!habits.counts_tokens) offer_length(offer, offer.names.length, job.rows.tokens, 128, "rows");
}

}  // namespace willfit

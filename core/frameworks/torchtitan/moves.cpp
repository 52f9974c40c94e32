#include "frameworks/trainer/moves.h"

#include "base/text.h"
#include "frameworks/torchtitan/torchtitan.h"

namespace willfit {
namespace {

// The rows of one update, over all ranks.
int64_t global_rows(const Job& job) {
  const int64_t copies = job.parallelism.ranks / (job.parallelism.tensor.ranks * job.sequence.ranks());
  return job.batch_size * job.accumulation * copies;
}

// With the global batch named, torchtitan accumulates to keep it.
Move keeping_batch(const Offer& offer, Move move) {
  const std::string& name = offer.names.accumulation.name;
  if (name.empty())
    return giving_up(std::move(move), Sacrifice::data, "the global batch: this release cannot accumulate");
  move.changes.push_back({name, global_rows(offer.job)});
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

void offer_titan_checkpointing(Offer& offer) {
  const Job& job = offer.job;
  const std::string& mode = offer.names.checkpointing.name;
  const Move by_op{"selective checkpointing by op",
                   {{mode, "selective"}, {"activation_checkpoint.selective_ac_option", "op"}}};
  if (job.checkpointing == Checkpointing::off || job.selection.every > 1) {
    offer.save("checkpointing", {by_op, move_to(mode, "full")});
  } else if (job.selection.keeps_costly_ops) {
    offer.save("checkpointing", {move_to(mode, "full")});
  } else {
    offer.spend(by_op);
  }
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
    choices.push_back(to(offer.names.context_ranks, context * more));
  }
  offer.choose("rows shared among GPUs", choices);

  std::vector<Move> dealt;
  for (int64_t ranks = 2; fsdp.expert_group == 0 && tensor == 1 && fsdp.group % ranks == 0; ranks *= 2) {
    const int64_t experts = job.architecture.experts.count;
    if (experts > 0 && experts % ranks == 0) dealt.push_back(move_to(offer.names.expert_ranks.name, ranks));
  }
  offer.save("expert parallelism", dealt);
}

}  // namespace

void offer_torchtitan(Offer& offer) {
  offer.moves.flags = {.has_switches = true, .has_dotted_flags = true};
  const Job& job = offer.job;
  const TitanHabits habits = titan_habits(offer.reader.out.stack);
  offer_allocator(offer);
  if (job.optimizer.kind == OptimizerKind::adamw_foreach) {
    offer.save(move_to(offer.names.optimizer.name, habits.fuses_optimizer ? Value("fused") : Value(true)));
  }
  const std::string compile =
      offer.name(habits.has_compile_section ? "compile.enable training.compile" : "training.compile compile.enable");
  if (!offer.settings.is_on(compile)) offer.save(noting(move_to(compile, true), "The first step then takes minutes."));
  offer_titan_batches(offer);
  offer_titan_checkpointing(offer);
  if (const auto* fsdp = job.parallelism.as<Fsdp>()) {
    if (!fsdp->reshards) offer.save(move_to("parallelism.fsdp_reshard_after_forward", "default"));
    offer_splits(offer, *fsdp);
    if (!fsdp->offloads) {
      offer.save(slowing(move_to("training.enable_cpu_offload", true), "The optimizer then runs on the host."));
    }
  }
  if (job.loading.dtype == DType::float32 && habits.wraps_ends) {
    offer.save(giving_up(move_to(offer.names.dtype.name, "bfloat16"), Sacrifice::precision,
                         "fp32 weights: updates are made in 16 bits"));
  }
  offer_length(offer, offer.names.length, job.rows.tokens, 128, "rows");
}

}  // namespace willfit

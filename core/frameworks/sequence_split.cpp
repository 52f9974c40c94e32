#include "frameworks/sequence_split.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/moves.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

// Below this, a split only adds traffic.
constexpr int64_t least_tokens_in_piece = 2048;

// In Accelerate's file, on its command line, or in the environment.
Named parallelism_setting(const Settings& settings, std::string_view name) {
  std::string variable(name);
  std::ranges::transform(variable, variable.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return settings.named(
      text("accelerate.parallelism_config_{0} accelerate.parallelism_config.parallelism_config_{0} "
           "env.PARALLELISM_CONFIG_{1}",
           name, variable));
}

// axolotl-ringmaster's `auto_select`: Ulysses as far as the key heads and the node allow, and a ring for the rest.
SequenceSplit choose_as_ringmaster(Reader& reader, int64_t ranks) {
  Settings& settings = reader.settings;
  const std::string backend = settings.loose_choice("context_parallel.backend", "auto ulysses ring usp");
  int64_t ulysses = std::gcd(ranks, reader.job.architecture.key_heads);
  while (ulysses > reader.job.parallelism.ranks_on_node || ranks % ulysses != 0 ||
         reader.job.architecture.key_heads % ulysses != 0) {
    --ulysses;
  }
  if (backend == "ulysses") ulysses = ranks;
  if (backend == "ring") ulysses = 1;
  if (const auto ring = settings.count("context_parallel.ring_size", 1, ranks)) ulysses = ranks / *ring;
  ulysses = settings.count("context_parallel.ulysses_size", 1, ranks).value_or(ulysses);
  if (ranks % ulysses != 0) {
    const Named part = settings.named("context_parallel.ulysses_size context_parallel.ring_size");
    throw BadInput(text("{} must divide the {} ranks of a row", part.name, ranks), part.where);
  }
  const std::string rotation = settings.loose_choice("context_parallel.rotate_method", "allgather alltoall");
  const bool passes = rotation.empty() ? ulysses == 1 : rotation == "alltoall";
  return {.ulysses = ulysses,
          .ring = ranks / ulysses,
          .kind = passes ? SequenceSplit::Ring::passed : SequenceSplit::Ring::gathered};
}

SequenceSplit choose_ring_flash_attention(Reader& reader, const Named& setting, int64_t ranks) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  if (job.code.attention != AttentionKind::flash) {
    reader.refuse(setting, "Axolotl's ring attention needs FlashAttention.", "Turn that on.");
  }
  if (job.rows.packed && job.batch_size > 1) {
    reader.refuse(reader.out.names.batch_size, "Ring attention over packed rows takes one row at a time.",
                  "Set it to 1.");
  }
  const std::string function =
      settings.loose_choice("ring_attn_func", "varlen_llama3 batch_ring batch_zigzag batch_stripe");
  const bool by_head = function.empty() ? job.rows.packed : function == "varlen_llama3";
  return {.ring = ranks,
          .kind = by_head ? SequenceSplit::Ring::gathered_by_head : SequenceSplit::Ring::passed,
          .heads_at_once = settings.count("heads_k_stride", 1, job.architecture.key_heads).value_or(1)};
}

}  // namespace

void split_sequence(Reader& reader, const Named& setting, const SequenceSplit& split) {
  Job& job = reader.job;
  if (job.parallelism.ranks % split.ranks() != 0) {
    throw BadInput(
        text("{} {} needs a multiple of {} processes, and the job has {}. Lower it, or give --gpus and --nodes",
             setting.name, split.ranks(), split.ranks(), job.parallelism.ranks),
        setting.where);
  }
  if (job.architecture.heads % split.ulysses != 0) {
    reader.refuse(setting,
                  text("Ulysses deals out the model's {} heads, and {} does not divide them.", job.architecture.heads,
                       split.ulysses),
                  "Choose a size that does.");
  }
  job.sequence = split;
}

void read_accelerate_split(Reader& reader) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const auto size = [&](std::string_view name) {
    return settings.count(parallelism_setting(settings, name).name, 1, most_rows).value_or(1);
  };
  const int64_t ring = size("cp_size");
  const int64_t ulysses = size("sp_size");
  if (ring * ulysses == 1) return;
  for (const char* name : {"cp_backend", "dp_shard_size", "sp_attn_implementation", "sp_backend", "sp_seq_length",
                           "sp_seq_length_is_variable"}) {
    settings.skip(parallelism_setting(settings, name).name);
  }
  settings.skip("accelerate.use_parallelism_config");
  for (const char* name : {"dp_replicate_size", "tp_size"}) {
    const Named other = parallelism_setting(settings, name);
    const bool copies_are_whole = ring == 1 && std::string_view(name) == "dp_replicate_size";  // ZeRO spans all ranks
    if (size(name) > 1 && !copies_are_whole) reader.leave_out(other);
  }
  const Named setting = parallelism_setting(settings, ring > 1 ? "cp_size" : "sp_size");
  const auto* fsdp = job.parallelism.as<Fsdp>();
  if (ring > 1 && ulysses > 1) {
    reader.refuse(setting, "Accelerate takes cp_size or sp_size, and not both.", "Remove one of them.");
  } else if (ring > 1 && (!fsdp || fsdp->version != 2 || job.code.attention != AttentionKind::sdpa)) {
    reader.refuse(setting, "Context parallelism works only with FSDP2 and SDPA.",
                  "Use those, or sp_size with DeepSpeed.");
  } else if (ulysses > 1 && !job.parallelism.as<Zero>()) {
    reader.refuse(setting, "Accelerate's Ulysses works only with DeepSpeed.", "Use that, or cp_size with FSDP2.");
  }
  const bool passes =
      settings.loose_choice(parallelism_setting(settings, "cp_comm_strategy").name, "allgather alltoall") == "alltoall";
  split_sequence(
      reader, setting,
      {.ulysses = ulysses, .ring = ring, .kind = passes ? SequenceSplit::Ring::passed : SequenceSplit::Ring::gathered});
}

void read_axolotl_split(Reader& reader) {
  const Named setting = reader.settings.named("context_parallel_size sequence_parallel_degree context_parallel.size");
  const int64_t ranks = reader.settings.count(setting.name, 1, most_rows).value_or(1);
  if (ranks == 1 || reader.out.model.empty()) return;
  const bool has_ringmaster = reader.version("axolotl") >= Version{0, 20};
  split_sequence(
      reader, setting,
      has_ringmaster ? choose_as_ringmaster(reader, ranks) : choose_ring_flash_attention(reader, setting, ranks));
}

void offer_sequence_split(Offer& offer, const std::string& name) {
  const Job& job = offer.job;
  const int64_t now = job.sequence.ranks();
  std::vector<Move> ladder;
  for (const int64_t ranks : divisors_below(job.parallelism.ranks, job.parallelism.ranks_on_node + 1)) {
    if (job.grpo || ranks <= now || ranks % now != 0 || job.rows.tokens / ranks < least_tokens_in_piece) continue;
    Move move = move_to(name, ranks);
    move.changes.push_back({offer.names.accumulation.name, job.accumulation * ranks / now});
    ladder.insert(ladder.begin(), move);
  }
  offer.save("rows split over more cards", ladder);
}

}  // namespace willfit

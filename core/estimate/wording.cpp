#include "estimate/wording.h"

#include "base/text.h"
#include "estimate/turns.h"
#include "loops/forward.h"
#include "models/packing.h"

namespace willfit {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return text("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string rounded(int64_t parameters) {
  const auto count = static_cast<double>(parameters);
  return count < 1e9 ? text("{:.1f}M", count / 1e6) : text("{:.2f}B", count / 1e9);
}

std::string describe_weights(const Job& job) {
  const Loading& loading = job.loading;
  if (loading.keeps_packed()) return job.architecture.packing->description();
  return loading.quantization ? text("{}-bit", loading.quantization->bits) : std::string(name_of(loading.dtype));
}

// DeepSpeed casts whatever was loaded.
std::string describe_resident_weights(const Job& job) {
  const auto* zero = job.parallelism.as<Zero>();
  return zero && !job.loading.is_quantized() ? std::string(name_of(zero->dtype)) : describe_weights(job);
}

std::string describe_batch(const Shape& shape) {
  return text("{} x {}", counted(shape[0], "row"), counted(shape[1], "token"));
}

std::string_view describe_method(const Job& job) {
  if (job.grpo) return job.grpo->distillation ? "distillation, " : "GRPO, ";
  if (job.teacher) return "distillation, ";
  if (!job.preference) return {};
  if (job.preference->kind == Preference::Kind::pairs) {
    return job.preference->reference == Preference::Reference::none ? "preference " : "DPO, ";
  }
  return job.preference->kind == Preference::Kind::reward ? "reward model, " : "KTO, ";
}

// Of the pass that runs in this phase.
Shape rows_in(const Job& job, Phase phase) {
  const int64_t tokens = job.rows.tokens + job.new_tokens();
  if (job.generation)
    return {job.generation->rows, job.new_tokens() == 1 || phase == Phase::prefill ? job.rows.tokens : tokens};
  const int64_t size = job.evaluation && phase == Phase::eval ? job.evaluation->batch_size : job.batch_size;
  const auto own_piece = [&](const Shape& whole) { return whole.with(1, ceil_div(whole[1], job.sequence.ranks())); };
  if (!job.grpo) return own_piece(batch_shape(job.rows, job.rows_of(size)));
  const bool takes_all = phase == Phase::rollout || (phase == Phase::score && job.grpo->scored_rows == 0);
  const Shape whole{takes_all ? job.grpo->rollout.rows : size, tokens};
  return phase == Phase::rollout ? whole : own_piece(whole);
}

std::string describe_split(const SequenceSplit& split) {
  if (split.ranks() == 1) return {};
  const char* way = split.ring == 1 ? "Ulysses" : split.ulysses == 1 ? "ring attention" : "Ulysses and ring attention";
  return text(", each row over {} GPUs by {}", split.ranks(), way);
}

std::string describe_rollout(const Job& job) {
  if (!job.grpo || (job.grpo->distillation && !job.grpo->distillation->generates)) return {};
  constexpr std::array generators{"transformers", "a vLLM server", "vLLM on the same card"};
  return text(", {} at a time by {}", counted(job.grpo->rollout.rows, "completion"),
              generators[static_cast<size_t>(job.grpo->generator)]);
}

std::string describe_logits(const Job& job, Shape shape, Phase phase) {
  const TensorSplit& split = job.parallelism.tensor;
  const std::string vocabulary =
      (split.splits_loss ? text("1/{} of a ", split.ranks) : "") + with_commas(job.architecture.vocabulary);
  if (job.recipe && job.recipe->chunks > 0) {
    return text("{} x {} vocabulary, in {} chunks", describe_batch(shape), vocabulary, job.recipe->chunks);
  }
  if (job.generation || phase == Phase::rollout) {
    shape[1] = job.code.trims_logits || phase == Phase::decode ? 1 : job.rows.tokens;
  } else if (job.grpo         ? job.grpo->head != Grpo::Head::whole_logits
             : job.preference ? job.preference->head != Preference::Head::whole_logits
                              : job.loss.kind != Loss::Kind::whole_logits) {
    return text("one chunk of a {} vocabulary", with_commas(job.architecture.vocabulary));
  } else if (job.grpo && !job.grpo->logits_cover_prompt) {
    const bool reads_data = job.grpo->distillation && job.grpo->distillation->reads_data;
    shape[1] = std::max(job.new_tokens(), reads_data ? job.rows.tokens : 0);
  }
  return text("{} x {} vocabulary", describe_batch(shape), vocabulary);
}

std::string describe_parallelism(const Parallelism& parallelism) {
  const std::string gpus = counted(parallelism.ranks, "GPU");
  if (const auto* zero = parallelism.as<Zero>()) {
    return text(", ZeRO-{}{} on {}", zero->stage,
                zero->offloads_optimizer || zero->offloads_parameters ? " with offload" : "", gpus);
  }
  if (const auto* fsdp = parallelism.as<Fsdp>())
    return text(", FSDP{}{} on {}", fsdp->version, fsdp->offloads ? " with offload" : "", gpus);
  if (const auto* map = parallelism.as<DeviceMap>()) return text(", spread over {} cards", map->free_bytes.size());
  return parallelism.ranks > parallelism.tensor.ranks ? ", DDP on " + gpus : "";
}

std::string describe_precision(const Job& job) {
  if (const auto mixed = job.mixed_dtype()) return text("{}{}", name_of(*mixed), job.autocast ? " autocast" : "");
  const auto* fsdp = job.parallelism.as<Fsdp>();
  const DType gathered = fsdp ? fsdp->compute_dtype.value_or(job.loading.dtype) : job.loading.dtype;
  return gathered == job.loading.dtype ? "no autocast" : text("gathered as {}", name_of(gathered));
}

std::string_view describe_checkpointing(const Job& job) {
  if (job.checkpointing == Checkpointing::off && !job.checkpoints_inside_layers) return "no checkpointing";
  return job.selection.is_selective() ? "selective checkpointing" : "checkpointing";
}

// Among how many GPUs a part is split.
int64_t shares_of(const Parallelism& parallelism, Part part) {
  if (const auto* fsdp = parallelism.as<Fsdp>(); fsdp && fsdp->shards) {
    if (fsdp->group > 0) return fsdp->group * parallelism.tensor.ranks;
    return fsdp->within_node ? parallelism.ranks_on_node : parallelism.ranks;
  }
  if (parallelism.tensor.ranks > 1) return parallelism.tensor.ranks;
  const auto* zero = parallelism.as<Zero>();
  if (zero && zero->stage == 0 && part == Part::optimizer && zero->splits_master_at_stage_0()) return parallelism.ranks;
  const int first_stage = part == Part::weights ? 3 : 1;
  return zero && zero->stage >= first_stage ? parallelism.ranks : 1;
}

std::string_view describe_copies(const Job& job) {
  const auto* zero = job.parallelism.as<Zero>();
  const bool is_held = job.checkpointing != Checkpointing::reentrant && job.loading.quantization;
  if (zero && zero->stage == 3 && is_held) return "ZeRO-3 gathers 4-bit weights and cannot let go";
  const bool gathers = (zero && zero->stage == 3) || job.parallelism.as<Fsdp>();
  return gathers ? "gathered, cast or unpacked" : "cast or unpacked for the moment";
}

std::string describe_adapters(const Lora& lora) {
  if (lora.rotated_block > 0) return text("OFT in blocks of {} on", lora.rotated_block);
  return text("{} of rank {} on", lora.decomposes ? "DoRA" : "LoRA", lora.rank);
}

std::string describe_held_weights(const Estimate& estimate) {
  const Job& job = estimate.reading.job;
  const bool narrows = job.loading.returns_embeddings_to_bfloat16 || job.loading.narrows_them_again;
  const bool widened =
      job.loading.upcast == Upcast::all_unquantized && (!narrows || estimate.outcome.peaks.phase == Phase::load);
  const std::string rest =
      job.loading.is_quantized() ? text(", the rest {}", widened ? "float32" : name_of(job.loading.dtype)) : "";
  return text("{} parameters, {}{}{}{}", rounded(estimate.outcome.model.parameters), describe_resident_weights(job),
              rest, job.has_second_model() ? ", and a reference" : "",
              job.grpo && !job.grpo->judges.empty() ? ", and a teacher or reward model" : "");
}

}  // namespace

std::string describe_job(const Reading& reading) {
  const Job& job = reading.job;
  if (job.turns) return describe_turns(job, *job.turns);
  if (job.megatron) return describe_megatron(job);
  constexpr std::array attention{"eager attention", "SDPA", "FlashAttention"};
  if (job.generation) {
    return text("generation with {} weights{}, {}, {}", describe_weights(job), job.lora ? " and an adapter" : "",
                describe_batch(rows_in(job, Phase::decode)), attention[static_cast<size_t>(job.code.attention)]) +
           describe_parallelism(job.parallelism);
  }
  if (!job.trains) return text("merging an adapter into {} weights", describe_weights(job));
  return std::string(describe_method(job)) +
         join({text("{} {} weights",
                    job.lora ? describe_adapters(*job.lora)
                             : (job.trained_paths ? "partial training of" : "full training of"),
                    describe_weights(job)),
               describe_batch(rows_in(job, Phase::forward)), describe_precision(job),
               std::string(describe_checkpointing(job)), attention[static_cast<size_t>(job.code.attention)],
               text("{}{}", name_of(job.optimizer.kind), job.optimizer.steps_in_backward ? " in backward" : "")},
              ", ") +
         describe_rollout(job) + describe_parallelism(job.parallelism) + describe_split(job.sequence) +
         (job.parallelism.tensor.ranks > 1 ? text(", each layer over {} GPUs", job.parallelism.tensor.ranks) : "");
}

std::string describe_part(const Estimate& estimate, Part part) {
  const Job& job = estimate.reading.job;
  if (auto own = job.turns ? describe_turn_part(estimate, *job.turns, part) : std::nullopt) return *own;
  if (job.megatron) return describe_megatron_part(job, estimate.outcome.model, part);
  const Architecture& model = job.architecture;
  const bool evaluating = job.evaluation && estimate.outcome.peaks.phase == Phase::eval;
  const int64_t size = evaluating ? job.evaluation->batch_size : job.batch_size;
  const Phase phase = estimate.outcome.peaks.phase;
  const Shape shape = rows_in(job, phase);
  const std::string pairs = job.rows_of(size) > size ? counted(size, job.preference ? "pair" : "example") + " = " : "";
  const int64_t shares = shares_of(job.parallelism, part);
  const std::string share = shares > 1 ? text("1/{} of ", shares) : "";
  const std::string trained = rounded(estimate.outcome.model.trained_parameters);
  switch (part) {
    case Part::weights: return share + describe_held_weights(estimate);
    case Part::weight_copies: return std::string(describe_copies(job));
    case Part::gradients: return text("of {} trained parameters", trained);
    case Part::optimizer: return text("{} for {}{} parameters", name_of(job.optimizer.kind), share, trained);
    case Part::activations:
      if (phase != Phase::forward && phase != Phase::backward) return describe_batch(shape);
      return text("{}{} x {}", pairs, describe_batch(shape),
                  counted(model.layers, job.checkpointing == Checkpointing::off ? "layer" : "checkpoint"));
    case Part::attention: return text("scores and masks of {} squared", describe_batch(shape));
    case Part::logits: return describe_logits(job, shape, phase);
    case Part::kv_cache:
      if (const auto& engine = estimate.outcome.engine)
        return text("vLLM's pool, for {}", counted(engine->kv_tokens, "token"));
      return job.new_tokens() > 0 ? describe_batch(shape) : "use_cache is on";
    case Part::predictions: return "kept for compute_metrics";
    case Part::communication: return "buckets and buffers of collectives";
    case Part::graphs: return "vLLM's, sized from public logs";
    case Part::workspace: break;
  }
  return "cuBLAS";
}

}  // namespace willfit

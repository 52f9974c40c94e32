#include "estimate/wording.h"

#include "base/text.h"
#include "loops/forward.h"

namespace willfit {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return text("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string rounded(int64_t parameters) {
  const auto count = static_cast<double>(parameters);
  return count < 1e9 ? text("{:.1f}M", count / 1e6) : text("{:.2f}B", count / 1e9);
}

std::string describe_weights(const Loading& loading) {
  return loading.quantization ? text("{}-bit", loading.quantization->bits) : std::string(name_of(loading.dtype));
}

std::string describe_batch(const Shape& shape) {
  return text("{} x {}", counted(shape[0], "row"), counted(shape[1], "token"));
}

}  // namespace

std::string describe_job(const Reading& reading) {
  const Job& job = reading.job;
  constexpr std::array attention{"eager attention", "SDPA", "FlashAttention"};
  return join({text("{} {} weights", job.lora ? text("LoRA of rank {} on", job.lora->rank) : "full training of",
                    describe_weights(job.loading)),
               describe_batch(batch_shape(job.rows, job.batch_size)),
               job.autocast ? text("{} autocast", name_of(*job.autocast)) : "no autocast",
               job.checkpointing == Checkpointing::off ? "no checkpointing" : "checkpointing",
               attention[static_cast<size_t>(job.code.attention)], std::string(name_of(job.optimizer.kind))},
              ", ");
}

std::string describe_part(const Estimate& estimate, Part part) {
  const Job& job = estimate.reading.job;
  const Architecture& model = job.architecture;
  const bool evaluating = job.evaluation && estimate.outcome.peaks.phase == Phase::eval;
  const Shape shape = batch_shape(job.rows, evaluating ? job.evaluation->batch_size : job.batch_size);
  const std::string trained = rounded(estimate.outcome.model.trained_parameters);
  switch (part) {
    case Part::weights: {
      const bool widened = job.loading.upcast == Upcast::all_unquantized &&
                           (!job.loading.returns_embeddings_to_bfloat16 || estimate.outcome.peaks.phase == Phase::load);
      const std::string rest =
          job.loading.quantization ? text(", the rest {}", widened ? "float32" : name_of(job.loading.dtype)) : "";
      return text("{} parameters, {}{}", rounded(estimate.outcome.model.parameters), describe_weights(job.loading),
                  rest);
    }
    case Part::weight_copies: return "cast or unpacked for the moment";
    case Part::gradients: return text("of {} trained parameters", trained);
    case Part::optimizer: return text("{} for {} parameters", name_of(job.optimizer.kind), trained);
    case Part::activations:
      if (evaluating) return describe_batch(shape);
      return text("{} x {}", describe_batch(shape),
                  counted(model.layers, job.checkpointing == Checkpointing::off ? "layer" : "checkpoint"));
    case Part::attention: return text("scores and masks of {} squared", describe_batch(shape));
    case Part::logits:
      if (job.loss.kind != Loss::Kind::whole_logits) {
        return text("one chunk of a {} vocabulary", with_commas(model.vocabulary));
      }
      return text("{} x {} vocabulary", describe_batch(shape), with_commas(model.vocabulary));
    case Part::kv_cache: return "use_cache is on";
    case Part::predictions: return "kept for compute_metrics";
    case Part::workspace: break;
  }
  return "cuBLAS";
}

}  // namespace willfit

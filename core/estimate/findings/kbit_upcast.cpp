// PEFT's prepare_model_for_kbit_training makes the embedding and the head fp32, which a large vocabulary makes costly.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_kbit_upcast(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  // The other frameworks give no way to leave it out.
  if (!has_word("trl trainer", reading.framework)) return;
  if (job.loading.upcast != Upcast::all_unquantized || !is_half(job.loading.dtype)) return;

  Job changed = job;
  changed.loading.upcast = Upcast::none;
  Job lasting = job;
  lasting.loading.returns_embeddings_to_bfloat16 = false;
  const int64_t added = summarize_model(lasting).weight_bytes - summarize_model(changed).weight_bytes;
  const bool fits = estimate.gpu_verdict == Verdict::fits;
  if (fits && added * 20 < estimate.outcome.peaks.allocated) return;

  const char* how = reading.framework == "trl" ? "Use TRL 0.26 or later, which leaves it out" : "Leave out that call";
  found.push_back(
      {.code = "kbit-upcast",
       .severity = fits ? Severity::note : Severity::warning,
       .settings = {reading.names.quantization},
       .message = text("PEFT's prepare_model_for_kbit_training turns every weight that is not quantised into fp32. "
                       "That adds {} {}, at any batch size.",
                       format_bytes(added),
                       job.loading.returns_embeddings_to_bfloat16 ? "while the model loads" : "for the whole run"),
       .fix = fits ? text("{}.", how) : text("{}: {}.", how, estimate.describe_change(changed))});
}

}  // namespace

const Rule kbit_upcast_rule{
    .find = find_kbit_upcast,
    .pages = {{.code = "kbit-upcast",
               .severities = "warning, note",
               .what = "prepare_model_for_kbit_training makes the embedding and the head fp32.",
               .why = "With a large vocabulary that costs gigabytes before the first step, at any batch size.",
               .fix = "Use TRL 0.26 or later, or leave out the call."}},
};

}  // namespace willfit

// Evaluation has a batch size of its own, and with compute_metrics it keeps every batch's logits.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_evaluation_peak(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  if (!job.evaluation || estimate.gpu_verdict == Verdict::fits || estimate.outcome.peaks.phase != Phase::eval) return;

  Job changed = job;
  Evaluation evaluation = *job.evaluation;
  const Named& setting = reading.names.eval_batch_size;
  Finding finding{.code = "evaluation-peak", .severity = Severity::warning, .settings = {setting}};
  if (evaluation.keeps == Evaluation::Keeps::logits && evaluation.batches_kept > 1) {
    finding.message = text("With compute_metrics, the logits of {} batches pile up on the card: {}.",
                           with_commas(evaluation.batches_kept), format_bytes(estimate.peak[Part::predictions]));
    finding.fix = "Reduce them to token ids in preprocess_logits_for_metrics";
    evaluation.keeps = Evaluation::Keeps::token_ids;
  } else if (evaluation.batch_size > 1) {
    finding.message = text("The peak is in evaluation, which takes {} rows at a time whatever the training batch is.",
                           evaluation.batch_size);
    evaluation.batch_size = evaluation.batch_size > job.batch_size ? job.batch_size : 1;
    finding.fix = text("Set {} to {}", setting.name, evaluation.batch_size);
    if (reading.evaluation_batch_is_fixed) {
      found.push_back({finding.code,
                       finding.severity,
                       {setting},
                       finding.message,
                       "This release ignores eval_batch_size. Upgrade it, or set val_set_size to 0."});
      return;
    }
  } else {
    return;
  }
  changed.evaluation = evaluation;
  finding.fix += text(": {}.", estimate.describe_change(changed));
  found.push_back(finding);
}

}  // namespace

const Rule evaluation_peak_rule{
    .find = find_evaluation_peak,
    .pages =
        {{.code = "evaluation-peak",
          .severities = "warning",
          .what = "The peak is in evaluation.",
          .why =
              "Evaluation takes 8 rows at a time whatever the training batch is, and with compute_metrics it keeps all "
              "logits.",
          .fix = "Lower the evaluation batch, or reduce logits to token ids."}},
};

}  // namespace willfit

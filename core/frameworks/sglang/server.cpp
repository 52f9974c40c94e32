#include <algorithm>
#include <utility>

#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/sglang/job.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

std::string describe_largest_step(const Sglang& options, const SglangRun& run) {
  return text("{} tokens of prompts, or {} request{}", with_commas(options.step_tokens), with_commas(run.batch),
              run.batch == 1 ? "" : "s");
}

int64_t count_all_graphs(const Sglang& options) {
  return count_decode_graphs(options) + count_prefill_graphs(options.prefill_graph_tokens);
}

std::string summarize_sglang(const Sglang& options, const Architecture& model, const SglangRun& run) {
  std::vector<std::string> pieces{text("SGLang with a static fraction of {:.3g}", options.fraction),
                                  describe_formats(options, model),
                                  text("context of {} tokens", with_commas(options.context_tokens)),
                                  "steps of " + describe_largest_step(options, run),
                                  count_all_graphs(options) > 0 ? "CUDA graphs" : "no CUDA graphs"};
  for (const std::string& piece : describe_layout(options)) pieces.push_back(piece);
  return join(pieces, ", ");
}

// The least card, line by line. `fraction` is the one on that card, which SGLang rounds to three places.
std::vector<NeedPart> sglang_need_parts(const Sglang& options, const SglangRun& run, const Gpu& card, int64_t need,
                                        double fraction, const std::string& weights) {
  const SglangEngine::Accounts& accounts = run.accounts;
  const int64_t free = need - (options.card_capacity - accounts.free_at_start);
  const int64_t left = static_cast<int64_t>(fraction * static_cast<double>(free)) - accounts.spent;
  const int64_t cache =
      left <= run.least_pool + (need / 500) ? run.least_pool : std::max(run.least_pool, std::min(accounts.pool, left));
  const int64_t buffers = accounts.request_table + options.habits.workspace_bytes;
  std::string pool = cache == accounts.pool ? "the pool" : "the pool on a card of that size";
  if (cache == run.least_pool) pool = text("one request of {} tokens", with_commas(run.request_tokens));
  const int64_t serving =
      run.outcome.peaks.phases[static_cast<size_t>(Phase::serve)].value_or(Peaks::InPhase{}).requested;
  const int64_t step = serving - accounts.weights - accounts.pool - buffers - accounts.graphs;
  std::vector<NeedPart> parts{
      {"Weights", accounts.weights, weights},
      {"KV cache", cache, pool},
      {"Buffers", buffers,
       text("a table of {} requests' tokens{}", with_commas(run.sizes.most_requests),
            options.habits.workspace_bytes > 0 ? ", and FlashInfer's workspace" : "")},
      {"Largest step", std::max<int64_t>(step, 0), describe_largest_step(options, run)},
      {"CUDA graphs", accounts.graphs, text("{} of them, sized partly from public logs", count_all_graphs(options))},
      {options.expert_ranks() * options.pipeline_parallel > 1 ? "CUDA and NCCL" : "CUDA context", run.context, ""},
      {"Host", card.host_share, "in RAM, which is the same memory"},
      {"Other programs", card.in_use - card.host_share, ""}};
  int64_t rest = need;
  for (const NeedPart& part : parts) rest -= part.bytes;
  parts.push_back({"Left unused", rest, "outside its fraction, or in small pieces"});
  return parts;
}

class SglangServer final : public Server {
 public:
  explicit SglangServer(SglangJob job) : job_(std::move(job)) {}

  Serving serve(Reading& reading, Trace& trace, double doubt) const override {
    SglangJob job = job_;
    job.card.cede_to_host(reading.gpu.host_share);
    const Architecture& model = reading.job.architecture;
    const SglangTrial trial(reading, doubt);
    const Sglang options = job.engine(reading);
    const SglangRun run = trial.run(job, Luck::usual, &trace);
    Serving serving{.outcome = run.outcome, .need = trial.need(job), .summary = summarize_sglang(options, model, run)};
    serving.outcome.model.parameters = count_parameters(model);
    // It stops by itself where the simulation carries on, or turns the request away.
    const bool fails_loading = run.outcome.failure && run.outcome.failure->phase == Phase::load;
    if (!run.holds_request() && !fails_loading) {
      serving.outcome.failure = Failure{.phase = run.sizes.tokens > 0 ? Phase::serve : Phase::profile};
    }

    const Verdict verdict = serving.need.on(job.card);
    const int64_t longest = verdict == Verdict::fits ? 0 : trial.longest_context(job);
    const std::string weights = describe_engine_weights(options, model, serving.outcome.model.parameters);
    serving.fits_up_to_tokens = longest;
    serving.findings = explain_sglang(trial, job, run, verdict, longest);
    SglangJob on_least_card = job;
    on_least_card.card.capacity = serving.need.best;
    serving.need_parts =
        sglang_need_parts(options, run, job.card, serving.need.best, on_least_card.engine(reading).fraction, weights);
    if (run.serves()) {
      serving.outlook = describe_pool(run.outcome, run.accounts.pool, run.sizes.most_requests, job.names.requests);
    }
    note_engine_parts(serving, weights, describe_largest_step(options, run));
    return serving;
  }

  std::vector<std::string> paths() const override { return {"engine SGLang"}; }
  std::string_view packages() const override { return "sglang"; }

 private:
  SglangJob job_;
};

}  // namespace

std::shared_ptr<const Server> make_sglang_server(const SglangJob& job) { return std::make_shared<SglangServer>(job); }

}  // namespace willfit

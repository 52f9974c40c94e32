#include "frameworks/vllm/server.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "engines/vllm_graphs.h"
#include "frameworks/deployments.h"
#include "frameworks/vllm/findings.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

std::string describe_step(const Vllm& options) {
  return text("{} tokens of {} requests", with_commas(options.step_tokens()), with_commas(options.step_sequences()));
}

std::string summarize(const Vllm& options, const Architecture& model) {
  constexpr std::array engines{"V0 engine", "V1 engine", "V1 engine with the V2 runner"};
  std::vector<std::string> pieces{
      text("vLLM's {}", engines[static_cast<size_t>(options.habits.runner)]), describe_formats(options, model),
      text("context of {} tokens", with_commas(options.max_model_len)), "steps of " + describe_step(options),
      options.graphs ? "CUDA graphs" : "no CUDA graphs"};
  for (const std::string& piece : describe_layout(options)) pieces.push_back(piece);
  return join(pieces, ", ");
}

// The least card, line by line.
std::vector<NeedPart> need_parts(const Vllm& options, const VllmRun& run, const Gpu& card, int64_t need,
                                 const std::string& weights) {
  const VllmEngine::Accounts& accounts = run.accounts;
  const int64_t outside = run.context + from_gib(options.habits.libraries_gib.usual) +
                          (options.expert_ranks() > 1 ? from_gib(options.habits.collectives_gib.usual) : 0);
  const int64_t step =
      run.outcome.peaks.requested - accounts.weights - run.pool - accounts.graphs - (outside - run.context);
  // Where the rest decides the need, the pool grows with the share.
  const bool is_least = !options.pool_bytes && need <= run.least_capacity;
  const auto share = static_cast<int64_t>(options.utilization * static_cast<double>(need));
  int64_t cache = std::max(run.least_pool, std::min(run.pool, share - accounts.spent));
  if (is_least) cache = run.least_pool;
  if (options.pool_bytes) cache = run.pool;
  std::string pool = cache == run.pool ? "the pool" : "the pool on a card of that size";
  if (cache == run.least_pool) pool = text("a block for each of {} sequences", with_commas(options.max_sequences));
  std::vector<NeedPart> parts{
      {"Weights", accounts.weights, weights},
      {"KV cache", cache,
       cache == run.one_request ? text("one request of {} tokens", with_commas(options.max_model_len)) : pool},
      {"Largest step", step, describe_step(options)},
      {"CUDA graphs", accounts.graphs, text("{} of them, sized from public logs", count_graphs(options))},
      {options.expert_ranks() * options.pipeline_parallel > 1 ? "CUDA and NCCL" : "CUDA context", outside, ""},
      {"Host", card.host_share, "in RAM, which is the same memory"},
      {"Other programs", card.in_use - card.host_share, ""}};
  int64_t rest = need;
  for (const NeedPart& part : parts) rest -= part.bytes;
  parts.push_back({"Left unused", rest,
                   options.utilization < 1 && !options.pool_bytes
                       ? text("outside its share of {:g}, or in small pieces", options.utilization)
                       : "its margin, or in small pieces"});
  return parts;
}

// `max_model_len=auto`.
VllmJob with_length_fitted(VllmJob job, const VllmTrial& trial, Reading& reading) {
  const auto holds = [&](const VllmJob& variant) { return trial.run(variant).holds_one_request; };
  if (!job.fits_length || holds(job)) return job;
  const auto surely_holds = [&](const VllmJob& variant) {
    return trial.run_unluckiest_start(variant).least_capacity <= variant.card.capacity;
  };
  if (const int64_t tokens = trial.longest_context(job, surely_holds); tokens > 0) {
    job.asked.max_model_len = tokens;
    reading.assumptions.push_back(
        text("vLLM shortens the context to what its pool holds, which is at least {} tokens.", with_commas(tokens)));
  }
  return job;
}

class VllmServer final : public Server {
 public:
  VllmServer(VllmJob job, std::string_view packages) : job_(std::move(job)), packages_(packages) {}

  Serving serve(Reading& reading, Trace& trace, double doubt) const override {
    const VllmTrial trial(reading, doubt);
    VllmJob given = job_;
    given.card.cede_to_host(reading.gpu.host_share);
    const VllmJob job = with_length_fitted(given, trial, reading);
    const Vllm options = job.engine(reading);
    const VllmRun run = trial.run(job, &trace);
    const Architecture& model = reading.job.architecture;
    const int64_t parameters = count_parameters(model);
    const std::string weights = describe_engine_weights(options, model, parameters);
    Serving serving{.outcome = run.outcome, .need = trial.need(job), .summary = summarize(options, model)};
    serving.outcome.model.parameters = parameters;
    note_refusal(serving.outcome, run);

    const Verdict verdict = serving.need.on(job.card);
    const auto fits = [&](const VllmJob& shorter) { return trial.fits(shorter); };
    const int64_t longest = verdict == Verdict::fits ? 0 : trial.longest_context(job, fits);
    serving.fits_up_to_tokens = longest;
    serving.findings = explain_vllm(trial, job, run, verdict, longest);
    serving.need_parts = need_parts(options, run, job.card, serving.need.best, weights);
    if (run.starts_and_serves()) {
      serving.outlook = describe_pool(run.outcome, run.pool, options.max_sequences, job.names.sequences);
    }
    note_engine_parts(serving, weights, describe_step(options));
    return serving;
  }

  std::vector<std::string> paths() const override { return {"engine vLLM"}; }
  std::string_view packages() const override { return packages_; }

 private:
  // The engine stops by itself where the simulation carries on.
  static void note_refusal(Outcome& outcome, const VllmRun& run) {
    const bool fails_loading = outcome.failure && outcome.failure->phase == Phase::load;
    if (!run.holds_one_request && !fails_loading) outcome.failure = Failure{.phase = Phase::profile};
    if (!run.found_share_free) outcome.failure = Failure{.phase = Phase::load};
  }

  VllmJob job_;
  std::string_view packages_;
};

}  // namespace

std::shared_ptr<const Server> make_vllm_server(const VllmJob& job, std::string_view packages) {
  return std::make_shared<VllmServer>(job, packages);
}

}  // namespace willfit

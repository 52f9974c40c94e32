#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/sglang/job.h"

namespace willfit {
namespace {

constexpr int64_t fewest_chunk_tokens = 512;
constexpr int fractions_tried = 12;

// Tries one change to a job at a time, and keeps the mildest of each kind that is enough.
class SglangFixes {
 public:
  // Unless it must be `sure`, a change is enough if the job then runs with the usual sizes.
  SglangFixes(const SglangTrial& trial, const SglangJob& job, bool sure)
      : trial_(trial), job_(job), options_(job.engine(trial.reading())), sure_(sure) {}

  // The search starts where the usual sizes would just do.
  void try_fractions(int direction) {
    const SglangRun run = trial_.run(job_);
    const SglangEngine::Accounts& accounts = run.accounts;
    const int64_t excess = run.outcome.device_peak + job_.card.in_use - job_.card.capacity;
    const int64_t share =
        accounts.spent + (direction > 0 ? run.least_pool : accounts.left - std::max<int64_t>(excess, 0));
    int64_t percent = share / std::max<int64_t>(accounts.free_at_start / 100, 1);
    if (direction > 0) percent = std::max(percent, static_cast<int64_t>(100 * options_.fraction)) + 1;
    for (int tried = 0; tried < fractions_tried && percent > 0 && percent < 100; ++tried, percent += direction) {
      const double fraction = static_cast<double>(percent) / 100;
      if (keep(job_.names.fraction, text("{:g}", fraction), [&](SglangAsked& asked) { asked.fraction = fraction; }))
        return;
    }
  }

  void try_smaller_chunks() {
    const int64_t whole = options_.step_tokens * options_.expert_replicas;
    for (int64_t tokens = whole / 2; tokens >= fewest_chunk_tokens; tokens /= 2) {
      if (keep(job_.names.chunk, std::to_string(tokens), [&](SglangAsked& asked) { asked.chunk_tokens = tokens; }))
        return;
    }
  }

  void try_fewer_requests(int64_t most) {
    for (int64_t count = 256; count >= 4; count /= 4) {
      const auto change = [&](SglangAsked& asked) { asked.most_requests = count; };
      if (count < most && keep(job_.names.requests, std::to_string(count), change)) return;
    }
  }

  void try_without_graphs() {
    if (!options_.decode_graphs) return;
    keep(job_.names.no_graphs, "", [](SglangAsked& asked) {
      asked.decode_graphs = false;
      asked.prefill_graphs = false;
    });
  }

  void try_fp8_cache() {
    if (options_.fp8_cache || job_.card.compute_capability < 80) return;
    keep(job_.names.cache_dtype, "fp8_e5m2", [](SglangAsked& asked) { asked.deployment.fp8_cache = true; });
  }

  // Returns how many of them that takes, or 0.
  int64_t try_more_cards(int64_t cards_in_all) {
    const int64_t others = options_.pipeline_parallel * options_.expert_replicas;
    for (int64_t ranks = options_.tensor_parallel + 1; ranks * others <= cards_in_all; ++ranks) {
      const auto change = [&](SglangAsked& asked) { asked.deployment.tensor_parallel = ranks; };
      if (splits_evenly(trial_.reading().job.architecture, ranks) &&
          keep(job_.names.tensor_parallel, std::to_string(ranks * options_.expert_replicas), change)) {
        return ranks * others;
      }
    }
    return 0;
  }

  void add(const Named& setting, const std::string& value) {
    found.push_back(spell_setting(setting, value, !job_.knows_requests));
  }

  std::vector<std::string> found;

 private:
  bool keep(const Named& setting, const std::string& value, const std::function<void(SglangAsked&)>& change) {
    SglangJob changed = job_;
    change(changed.asked);
    if (!(sure_ ? trial_.fits(changed) : trial_.run(changed).serves())) return false;
    add(setting, value);
    return true;
  }

  const SglangTrial& trial_;
  const SglangJob& job_;
  Sglang options_;
  bool sure_;
};

class SglangExplainer {
 public:
  SglangExplainer(const SglangTrial& trial, const SglangJob& job, const SglangRun& run, int64_t longest_context)
      : trial_(trial), job_(job), options_(job.engine(trial.reading())), run_(run), longest_context_(longest_context) {}

  Finding pool_too_small() const {
    const SglangEngine::Accounts& accounts = run_.accounts;
    const std::string rest =
        accounts.left <= 0
            ? ", so it stops for want of a KV cache."
            : text(
                  ", which leaves {} for the KV cache. One request of {} tokens takes {}, and SGLang turns away "
                  "what its pool cannot hold.",
                  format_bytes(accounts.left), with_commas(run_.request_tokens), format_bytes(run_.least_pool));
    return {.code = "sglang-pool-too-small",
            .severity = Severity::warning,
            .settings = {job_.names.fraction, job_.names.context},
            .message = text("{} The weights take {}{}", share(), format_bytes(accounts.spent), rest),
            .fix = fixes([&](SglangFixes& tried) {
              tried.try_fractions(1);
              tried.try_more_cards(job_.cards);
              if (!job_.asked.fraction) tried.try_smaller_chunks();
              tried.try_fp8_cache();
            })};
  }

  Finding no_room_beside_pool() const {
    const SglangEngine::Accounts& accounts = run_.accounts;
    return {.code = "sglang-no-room-beside-pool",
            .severity = Severity::warning,
            .settings = {job_.names.fraction},
            .message = text("{} It fills that without a trial run. The other {} must hold its table of requests ({}), "
                            "CUDA graphs (usually {}) and a step of {} tokens{}.",
                            share(), format_bytes(accounts.free_at_start - accounts.spent - accounts.left),
                            format_bytes(accounts.request_table), format_bytes(accounts.graphs),
                            with_commas(options_.step_tokens),
                            accounts.weights > accounts.spent ? ", and the draft with its cache" : ""),
            .fix = fixes([&](SglangFixes& tried) {
              tried.try_fractions(-1);
              tried.try_smaller_chunks();
              tried.try_fewer_requests(run_.sizes.most_requests);
              tried.try_without_graphs();
            })};
  }

  Finding short_pool() const {
    return {.code = "sglang-short-pool",
            .severity = Severity::note,
            .settings = {job_.names.context, job_.names.fraction},
            .message = text("The context is {} tokens and the pool holds {}. SGLang starts all the same, and turns "
                            "longer requests away.",
                            with_commas(options_.context_tokens), with_commas(run_.longest_request)),
            .fix = "If requests can be longer, give their length with --longest-row to see what they take."};
  }

  // Any client of a server may ask for these.
  std::optional<Finding> heavy_request() const {
    for (auto& [heavy, request] : heavy_jobs()) {
      const SglangRun run = trial_.run(heavy);
      if (!run.outcome.failure) continue;
      SglangFixes tried(trial_, heavy, false);
      tried.try_fractions(-1);
      if (heavy.sampling.prompt_logprobs) tried.try_smaller_chunks();
      if (heavy.batch) tried.try_fewer_requests(run.batch);
      return Finding{.code = "sglang-heavy-request",
                     .severity = Severity::warning,
                     .settings = {job_.names.fraction},
                     .message = text("{} can stop the server: it takes about {} more than the card has.", request,
                                     format_bytes(run.outcome.device_peak + job_.card.in_use - job_.card.capacity)),
                     .fix = tried.found.empty()
                                ? "Keep such requests small or away from it."
                                : text("If clients send such requests, use {}.", any_one_of(tried.found))};
    }
    return std::nullopt;
  }

 private:
  std::vector<std::pair<SglangJob, std::string>> heavy_jobs() const {
    constexpr int64_t short_request = 256;
    std::vector<std::pair<SglangJob, std::string>> jobs;
    if (const auto& vision = trial_.reading().job.architecture.vision; vision && options_.takes_images) {
      const int64_t tokens = std::min(largest_image_tokens(*vision, {}), run_.longest_request);
      jobs.emplace_back(job_, "One image of the largest size").first.image_tokens = tokens;
    }
    const int64_t batch = std::min(run_.sizes.most_requests, run_.sizes.tokens / short_request);
    if (batch > run_.batch) {
      jobs.emplace_back(job_, text("A step of {} short requests", with_commas(batch))).first.batch = batch;
    }
    jobs.emplace_back(job_, "One request for its prompt's log-probabilities").first.sampling.prompt_logprobs = true;
    return jobs;
  }

  std::string share() const {
    const SglangEngine::Accounts& accounts = run_.accounts;
    return text("SGLang's share is {}{:.3g} of the {} that is free, {}.", job_.asked.fraction ? "" : "by default ",
                options_.fraction, format_bytes(std::max<int64_t>(accounts.free_at_start, 0)),
                format_bytes(std::max<int64_t>(accounts.spent + accounts.left, 0)));
  }

  // What makes it fit, or failing that what makes it likely to run.
  std::string fixes(const std::function<void(SglangFixes&)>& search) const {
    constexpr int64_t most_cards = 16;
    SglangFixes sure(trial_, job_, true);
    search(sure);
    if (longest_context_ > 0) sure.add(job_.names.context, std::to_string(longest_context_));
    if (!sure.found.empty()) return text("It fits with {}.", any_one_of(sure.found));
    if (run_.serves()) return "No one setting makes it certain. Try it, and read avail mem in SGLang's log.";
    SglangFixes likely(trial_, job_, false);
    search(likely);
    if (!likely.found.empty()) return text("It should run, though it is tight, with {}.", any_one_of(likely.found));
    if (const int64_t cards = likely.try_more_cards(most_cards); cards > 0) {
      return text("No one setting is enough here. It should run on {} such cards, with {}.", cards,
                  likely.found.front());
    }
    return "No one setting is enough. Change several, use more or larger cards, or serve a quantised checkpoint.";
  }

  const SglangTrial& trial_;
  const SglangJob& job_;
  Sglang options_;
  const SglangRun& run_;
  int64_t longest_context_;
};

}  // namespace

std::vector<Finding> explain_sglang(const SglangTrial& trial, const SglangJob& job, const SglangRun& run,
                                    Verdict verdict, int64_t longest_context) {
  const SglangExplainer explainer(trial, job, run, longest_context);
  std::vector<Finding> found;
  if (verdict != Verdict::fits) {
    const bool pool_is_short = !(run.serves() ? trial.run(job, Luck::high) : run).holds_request();
    found.push_back(pool_is_short ? explainer.pool_too_small() : explainer.no_room_beside_pool());
  }
  if (!run.serves()) return found;
  if (!job.request_tokens && run.longest_request < job.engine(trial.reading()).context_tokens) {
    found.push_back(explainer.short_pool());
  }
  if (const auto heavy = job.knows_requests ? std::nullopt : explainer.heavy_request()) found.push_back(*heavy);
  return found;
}

}  // namespace willfit

#include "loops/turn_engine.h"

#include <algorithm>

#include "engines/sglang.h"
#include "engines/vllm.h"

namespace willfit {
namespace {

int64_t row_tokens(const Job& job) { return job.rows.tokens + job.new_tokens(); }

EngineFigures figures_of(const VllmEngine& engine, const Vllm& /*options*/, int64_t /*tokens*/) {
  const VllmEngine::Accounts& accounts = engine.accounts();
  return {.kv_tokens = engine.kv_tokens(), .least_share = accounts.share - accounts.left + engine.least_pool_bytes()};
}

// Its fraction is of what it found free, and the least share is of the whole card.
EngineFigures figures_of(const SglangEngine& engine, const Sglang& options, int64_t tokens) {
  const SglangEngine::Accounts& accounts = engine.accounts();
  const double free =
      static_cast<double>(std::max(accounts.free_at_start, GiB)) / static_cast<double>(options.card_capacity);
  const auto least =
      static_cast<double>(accounts.spent + std::min(engine.pools().bytes_for(tokens), options.card_capacity));
  return {.kv_tokens = engine.sizes().tokens, .least_share = static_cast<int64_t>(least / free)};
}

template <typename Engine, typename Options>
class Driven final : public RunningEngine {
 public:
  Driven(const Job& job, const TurnEngine& given, const Options& options, Luck luck, Process& process)
      : given_(given),
        tokens_(row_tokens(job)),
        options_(with_luck(options, luck)),
        engine_(options_, given.model ? *given.model : job.architecture, process) {
    engine_.start();
  }

  void wake_weights() override {
    if (sleeps()) engine_.wake_weights();
  }
  void wake() override {
    if (sleeps()) engine_.wake();
  }
  void serve(int64_t rows, int64_t tokens) override {
    const int64_t sequences = checked_product(rows, options_.tensor_parallel);
    engine_.step(checked_product(sequences, tokens), sequences, {.filters = given_.filters, .logprobs = true});
  }
  void sleep() override {
    const bool drops = given_.sleep == TurnEngine::Sleep::drops_weights;
    if (sleeps()) engine_.sleep(drops ? Engine::Sleep::everything : Engine::Sleep::weights_to_host);
  }
  EngineFigures figures() const override { return figures_of(engine_, options_, tokens_); }

 private:
  static Options with_luck(Options options, Luck luck) {
    options.luck = luck;
    return options;
  }
  bool sleeps() const { return given_.sleep != TurnEngine::Sleep::never; }

  const TurnEngine& given_;
  int64_t tokens_;
  Options options_;
  Engine engine_;
};

template <typename Options>
void change_share(std::shared_ptr<const Options>& options, double Options::* member, double share) {
  if (!options) return;
  Options changed = *options;
  changed.*member = share;
  options = std::make_shared<Options>(changed);
}

}  // namespace

std::unique_ptr<RunningEngine> start_engine(const Job& job, const TurnEngine& engine, Luck luck, Process& process) {
  if (engine.vllm) return std::make_unique<Driven<VllmEngine, Vllm>>(job, engine, *engine.vllm, luck, process);
  return std::make_unique<Driven<SglangEngine, Sglang>>(job, engine, *engine.sglang, luck, process);
}

std::optional<EngineShare> engine_share_of(const Job& job) {
  const auto of_vllm = [](const Vllm& vllm, bool sleeps) {
    return EngineShare{"vLLM", vllm.utilization, vllm.card_capacity, vllm.max_model_len, sleeps};
  };
  if (job.grpo && job.grpo->engine) return of_vllm(*job.grpo->engine, job.grpo->sleep != Grpo::Sleep::never);
  if (!job.turns || !job.turns->engine) return std::nullopt;
  const TurnEngine& engine = *job.turns->engine;
  const bool sleeps = engine.sleep != TurnEngine::Sleep::never;
  if (engine.vllm) return of_vllm(*engine.vllm, sleeps);
  return EngineShare{"SGLang", engine.sglang->fraction, engine.sglang->card_capacity, row_tokens(job), sleeps};
}

Job with_engine_share(Job job, double share) {
  if (job.grpo) change_share(job.grpo->engine, &Vllm::utilization, share);
  if (job.turns && job.turns->engine) {
    change_share(job.turns->engine->vllm, &Vllm::utilization, share);
    change_share(job.turns->engine->sglang, &Sglang::fraction, share);
  }
  return job;
}

}  // namespace willfit

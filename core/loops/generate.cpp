// transformers' generation/utils.py: _sample and _beam_search, and logits_process.py.
#include "loops/generate.h"

#include <algorithm>

#include "loops/forward.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class Decoder {
 public:
  Decoder(CausalLm& model, const Job& job, const Generation& generation, const Pass& prompts)
      : model_(model), job_(job), generation_(generation), prompts_(prompts), runtime_(prompts.batch.ids.runtime()) {}

  // Makes the token that follows `done` new ones.
  void step(int64_t done) {
    const int64_t prompt = prompts_.batch.ids.size(1);
    Pass pass = prompts_;
    pass.batch.has_own_positions = true;
    pass.skips_loss = true;
    pass.logits_to_keep = 1;
    if (generation_.uses_cache) pass.cache = &cache_;
    if (generation_.cache_is_fixed) pass.cache_length = prompt + generation_.new_tokens - 1;
    if (done > 0) {
      pass.batch.ids = runtime_.empty({{generation_.rows, pass.cache ? 1 : prompt + done}, DType::int64}, "input_ids");
      if (pass.cache) pass.batch.pixels.reset();
      if (pass.cache) pass.past = prompt + done - 1;
    }
    if (done == 0 && job_.code.keeps_tower_outputs) pass.tower_outputs = &tower_outputs_;
    Tensor logits = call_model(model_, job_, pass).logits;
    const auto part = counted_as(runtime_, Part::logits);
    const Scoped owner(runtime_.scope.owner, model_.head->trace_name);
    // Vision models do it only for a loss.
    if (job_.loss.widening == Loss::Widening::in_model && !job_.architecture.vision)
      logits = to(logits, DType::float32);
    choose(done);
    if (generation_.has_beams) reorder_cache();
  }

 private:
  Tensor scores(const char* name, DType dtype = DType::float32) const {
    return runtime_.empty({{generation_.rows, job_.architecture.vocabulary}, dtype}, name);
  }

  // The loop's locals live on into the next step.
  void choose(int64_t done) {
    last_logits_ = scores("next token's logits");
    Tensor processed = generation_.has_beams ? log_softmax(last_logits_) : last_logits_;
    if (generation_.top_k) processed = masked_fill(processed, scores("top-k", DType::boolean));
    if (generation_.top_p) {
      const Tensor sorted = scores("sorted logits");
      const Tensor order = scores("sorted order", DType::int64);
      const Tensor sums = clone(softmax(sorted));
      const Tensor sorted_mask = scores("top-p", DType::boolean);
      processed = masked_fill(processed, clone(sorted_mask));
    }
    processed_ = processed;
    if (generation_.keeps_scores) {
      const Layout kept({done - steps_kept_, generation_.rows, job_.architecture.vocabulary}, DType::float32);
      kept_.insert(kept_.end(), {runtime_.empty(kept, "kept scores"), processed});
      steps_kept_ = done + 1;
    }
    if (!generation_.samples) return;
    probabilities_ = softmax(processed);
    scores("multinomial");
  }

  void reorder_cache() {
    const auto part = counted_as(runtime_, Part::kv_cache);
    for (Tensor& entry : cache_) entry = clone(entry);
  }

  CausalLm& model_;
  const Job& job_;
  const Generation& generation_;
  const Pass& prompts_;
  Runtime& runtime_;
  std::vector<Tensor> cache_;
  std::vector<Tensor> tower_outputs_;
  Tensor last_logits_;
  Tensor processed_;
  Tensor probabilities_;
  std::vector<Tensor> kept_;
  int64_t steps_kept_ = 0;
};

// The last step follows the one before it, so that the cache that it replaces has its true size.
int64_t next_step(int64_t done, int64_t steps) {
  if (done == 0) return 1;
  return done < steps / 2 ? steps / 2 : std::max(done + 1, steps - 2);
}

}  // namespace

void generate(CausalLm& model, const Job& job, const Generation& generation, const Pass& prompts, Process* process,
              bool folds) {
  const auto grad_mode = no_grad(prompts.batch.ids.runtime());
  Decoder decoder(model, job, generation, prompts);
  for (int64_t done = 0; done < generation.new_tokens;
       done = folds ? next_step(done, generation.new_tokens) : done + 1) {
    if (process) process->enter(done == 0 ? Phase::prefill : Phase::decode);
    decoder.step(done);
  }
}

}  // namespace willfit

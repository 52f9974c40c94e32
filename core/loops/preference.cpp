// TRL's trainer/dpo_trainer.py, kto_trainer.py, orpo_trainer.py, cpo_trainer.py and reward_trainer.py.
#include "loops/preference.h"

#include <algorithm>

#include "loops/forward.h"
#include "tensor/autocast.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// What one pass leaves behind.
struct Scored {
  Tensor log_probs;  // summed
  Outputs outputs;   // empty unless the trainer keeps them
  Tensor shifted;
};

class Scorer {
 public:
  Scorer(const Job& job, const Preference& preference, Runtime& runtime)
      : job_(job), preference_(preference), runtime_(runtime) {}

  Scored score(CausalLm& model, const Pass& pass) const {
    if (preference_.kind != Preference::Kind::unpaired) return one_pass(model, pass);
    {
      const auto grad_mode = no_grad(runtime_);
      one_pass(model, pass);
    }
    return one_pass(model, pass);
  }

  Scored score_reference(CausalLm& model, CausalLm* reference, Pass pass) const {
    const auto grad_mode = no_grad(runtime_);
    pass.adapters_on = false;
    return score(reference ? *reference : model, pass);
  }

  void log(const Scored& policy) const {
    if (!policy.shifted || !preference_.logs_entropy) return;
    const auto grad_mode = no_grad(runtime_);
    const auto part = counted_as(runtime_, Part::logits);
    log_entropy(policy.shifted, TokenMetrics::Entropy::by_128_tokens);
    copy_half(policy.shifted);
  }

  // A reward model's scores, whose size is of no account.
  Tensor rewards(CausalLm& model, Pass pass) const {
    if (preference_.passes_apart) pass.batch.ids = slice(pass.batch.ids, 0, pass.batch.ids.size(0) / 2);
    const Outputs first = call_model(model, job_, pass);
    if (job_.architecture.scores == 0) return total(gather(first.hidden_states.back()));  // a value head
    return total(preference_.passes_apart ? add(first.logits, call_model(model, job_, pass).logits) : first.logits);
  }

 private:
  Scored one_pass(CausalLm& model, const Pass& pass) const {
    Outputs outputs = call_model(model, job_, pass);
    if (outputs.loss) return {.log_probs = outputs.loss, .outputs = outputs};
    const auto part = counted_as(runtime_, Part::logits);
    if (job_.policy) return {.log_probs = policy_loss(outputs.logits, *job_.policy, 0, false)};
    if (preference_.widens_logits) outputs.logits = to(outputs.logits, DType::float32);
    const Tensor& logits = outputs.logits;

    const Tensor chosen_loss = preference_.adds_chosen_loss ? language_loss(logits) : Tensor();
    Tensor shifted = preference_.shifts_logits ? without_last_token(logits) : logits;
    if (preference_.copies_shifted) shifted = contiguous(shifted);
    Tensor log_probs = summed_log_probs(shifted, preference_.log_probs);
    if (chosen_loss) log_probs = add(log_probs, chosen_loss);

    if (preference_.copies_logits_to_log && preference_.kind == Preference::Kind::unpaired) {
      return {.log_probs = log_probs, .outputs = {.logits = runtime_.empty(logits.layout(), "chosen and rejected")}};
    }
    if (preference_.copies_logits_to_log) copy_half(logits);
    return preference_.keeps_logits ? Scored{log_probs, outputs, shifted} : Scored{log_probs};
  }

  static Tensor without_last_token(const Tensor& x) { return slice(x, 1, std::max<int64_t>(x.size(1) - 1, 1)); }

  Tensor language_loss(const Tensor& logits) const {
    const Tensor chosen = contiguous(without_last_token(slice(logits, 0, logits.size(0) / 2)));
    const Tensor rows = reshape(chosen, {chosen.size(0) * chosen.size(1), chosen.size(2)});
    return total(cross_entropy(rows, runtime_.empty({{rows.size(0)}, DType::int64}, "labels")));
  }

  // The completions' logits of the chosen rows, and then of the rejected ones, for a logged mean.
  void copy_half(const Tensor& logits) const {
    const int64_t tokens = preference_.logs_entropy ? logits.size(1) : logits.size(1) - 1;
    runtime_.empty({{ceil_div(logits.size(0), 2), tokens, logits.size(2)}, logits.dtype()}, "logged logits");
  }

  const Job& job_;
  const Preference& preference_;
  Runtime& runtime_;
};

}  // namespace

Tensor preference_loss(CausalLm& model, CausalLm* reference, const Job& job, const Preference& preference,
                       const Pass& pass) {
  Runtime& runtime = pass.batch.ids.runtime();
  std::optional<Autocast> autocast;
  if (preference.own_autocast) autocast.emplace(runtime, preference.own_autocast);
  const Scorer scorer(job, preference, runtime);
  if (preference.kind == Preference::Kind::reward) return scorer.rewards(model, pass);

  const Scored policy = scorer.score(model, pass);
  const bool runs_reference = preference.reference != Preference::Reference::none && !preference.precomputes_reference;
  const Scored frozen = runs_reference ? scorer.score_reference(model, reference, pass) : Scored();
  scorer.log(policy);
  return policy.log_probs;
}

void precompute_reference(CausalLm& model, CausalLm* reference, const Job& job, const Preference& preference,
                          const Batch& batch) {
  Scorer(job, preference, batch.ids.runtime()).score_reference(model, reference, {.batch = batch, .training = false});
}

}  // namespace willfit

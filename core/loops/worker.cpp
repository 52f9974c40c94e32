// verl's workers/engine/fsdp and workers/actor/dp_actor.py, and OpenRLHF's trainer/ray.
#include "loops/worker.h"

#include <algorithm>

#include "loops/forward.h"
#include "megatron/options.h"
#include "models/blocks/dealt_experts.h"
#include "tensor/autocast.h"

namespace willfit {
namespace {

class TransformersWorker final : public Worker {
 public:
  TransformersWorker(const Job& job, const Role& role, Process& process, bool folds)
      : job_(model_of(job, role)),
        rows_(job.rows),
        new_tokens_(job.new_tokens()),
        head_(job_.policy.value_or(PolicyHead{})),
        role_(role),
        process_(process),
        runtime_(process.runtime),
        folds_(folds),
        loaded_(job_, process, role.training ? LoadedModel::Role::trained : LoadedModel::Role::reference,
                role.kind == Role::Kind::actor ? "" : std::string(name_of(role.kind)) + " "),
        strategy_(*loaded_.strategy) {
    strategy_.prepare(role.training ? &job_.optimizer : nullptr);
    if (const ModelCode::Dealing& dealing = job_.code.dealing; dealing.kind == ModelCode::Dealing::Kind::deep_ep)
      buffers_ = deep_ep_buffers(runtime_, job_.architecture.hidden, dealing.ranks);
  }

  void score(const Batches& batches, bool as_reference) override {
    const auto grad_mode = no_grad(runtime_);
    forward(batches, {.training = false, .adapters_on = !as_reference}, head_.scores_entropy && !as_reference);
    if (role_.reshards_after_scoring) strategy_.reshard();
  }

  // The second micro batch meets the first one's gradients, and the rest would repeat it.
  Work train(const Batches& batches) override {
    const bool offloads = job_.offloads != Job::Offloads::nothing;
    const Scoped host(runtime_.offload.host, offloads ? &process_.host.pinned() : nullptr);
    const int64_t enough = strategy_.reduces_only_last() ? 3 : 2;
    for (int64_t left = folds_ ? std::min(batches.count, enough) : batches.count; left > 0; --left) {
      runtime_.work = {};
      process_.enter(Phase::forward);
      const Tensor loss = forward(batches, {}, head_.trains_entropy);
      process_.enter(Phase::backward);
      strategy_.backward(loss, left == 1);
    }
    return runtime_.work;
  }

  void step() override { strategy_.step(job_.clips); }
  void save() override { strategy_.save(job_.saving); }

  // A copy that does not block lands in pinned memory.
  void park(State state) override {
    for (const Tensor& tensor : tensors_of(state)) {
      if (!tensor.has_memory() || tensor.memory().is_host()) continue;
      tensor.move_to(process_.host.pinned());
      parked_[static_cast<size_t>(state)].push_back(tensor);
    }
  }

  void unpark(State state) override {
    for (const Tensor& tensor : std::exchange(parked_[static_cast<size_t>(state)], {}))
      tensor.move_to(runtime_.context());
  }

  // FSDP1 gathers each unit in its stored dtype, and a state dict clones this rank's part of that.
  std::vector<Tensor> collect_weights(HandOver::Holds holds) override {
    const Label label{.op = "weights for the engine", .part = Part::weight_copies};
    const int64_t shares = std::max<int64_t>(loaded_.summary.weight_bytes / std::max<int64_t>(shard_bytes(), 1), 1);
    std::vector<Tensor> held;
    if (holds == HandOver::Holds::nothing) return held;
    for (const Tensor& shard : strategy_.weight_shards()) {
      const Tensor whole = shares > 1 ? runtime_.empty({{shares, shard.elements()}, shard.dtype()}, label) : Tensor();
      if (holds == HandOver::Holds::copy_of_shards) held.push_back(runtime_.empty(shard.layout(), label));
      if (holds == HandOver::Holds::whole_model) held.push_back(whole);
    }
    return holds == HandOver::Holds::whole_model ? std::vector<Tensor>() : held;  // only the adapters are kept
  }

  int64_t largest_weight_bytes() override {
    int64_t largest = 0;
    for (const Parameter* parameter : parameters_of(loaded_.model)) largest = std::max(largest, parameter->count);
    return largest * job_.parallelism.tensor.ranks * size_of(job_.loading.dtype);
  }

  ModelSummary summary() override { return loaded_.summary; }

 private:
  int64_t shard_bytes() const {
    int64_t bytes = 0;
    for (const Tensor& shard : strategy_.weight_shards()) bytes += shard.layout().bytes();
    return std::min(bytes, loaded_.summary.weight_bytes);
  }

  std::vector<Tensor> tensors_of(State state) const {
    if (state == State::gradients) return {};  // they are dropped after each update
    return state == State::weights ? strategy_.weight_shards() : strategy_.optimizer_state();
  }

  Tensor forward(const Batches& batches, Pass pass, bool with_entropy) {
    Rows rows = rows_;
    rows.packed = rows.flattened = job_.rows.packed;
    rows.tokens = batches.tokens;
    pass.batch = fetch_batch(job_, rows, batches.rows, runtime_);
    pass.bypasses_wrapper = true;
    const Autocast autocast(runtime_, job_.autocast);
    Outputs outputs = call_model(loaded_.model, job_, pass);
    if (outputs.loss) return outputs.loss;
    if (job_.architecture.scores > 0) return total(outputs.logits);
    const Scoped owner(runtime_.scope.owner, loaded_.model.head->trace_name);
    const int64_t predicted = new_tokens_ > 0 ? std::min(new_tokens_, outputs.logits.size(1)) : outputs.logits.size(1);
    Tensor loss = policy_loss(outputs.logits, head_, predicted, with_entropy);
    if (role_.keeps_logits && pass.training) last_logits_ = outputs.logits;
    return loss;
  }

  const Job& job_;
  const Rows& rows_;
  int64_t new_tokens_;
  PolicyHead head_;
  const Role& role_;
  Process& process_;
  Runtime& runtime_;
  bool folds_;
  LoadedModel loaded_;
  Strategy& strategy_;
  std::array<std::vector<Tensor>, 3> parked_;
  Tensor last_logits_;
  Tensor buffers_;
};

}  // namespace

const Job& model_of(const Job& job, const Role& role) { return *(role.model ? role.model.get() : &job); }

int64_t shares_of_row(const Job& job, const Role& role) {
  const Job& model = model_of(job, role);
  return model.megatron ? model.megatron->degrees.context : model.sequence.ranks();
}

// Rows of any length fill a budget, so it is reached however short they are.
Batches batches_of(const Job& job, const Role& role, const MicroBatch& size, int64_t rows) {
  const Job& model = model_of(job, role);
  const int64_t tokens = job.rows.tokens + job.new_tokens();
  const int64_t copies = model.parallelism.ranks / (shares_of_row(job, role) * model.parallelism.tensor.ranks);
  const int64_t own_rows = ceil_div(rows, model.megatron ? model.megatron->degrees.data : std::max<int64_t>(copies, 1));
  if (size.token_budget == 0) {
    const int64_t together = job.turns && job.turns->takes_pairs ? 2 : 1;
    return {.count = ceil_div(own_rows, size.rows), .rows = together * std::min(size.rows, own_rows), .tokens = tokens};
  }
  const int64_t all = checked_product(own_rows, tokens);
  const int64_t budget = std::min(std::max(size.token_budget * shares_of_row(job, role), tokens), all);
  const int64_t most = ceil_div(budget, tokens);
  const bool overshoots = job.turns && job.turns->overshoots_budget && job.turns->luck == Luck::high;
  if (overshoots) return {.count = ceil_div(all, budget), .rows = most, .tokens = tokens};
  if (!model.rows.packed) return {.count = ceil_div(all, budget), .rows = budget / tokens, .tokens = tokens};
  return {.count = ceil_div(all, budget), .rows = most, .tokens = budget / most};
}

MicroBatch halved(const Job& job, const Role& role, MicroBatch size) {
  const int64_t row = ceil_div(job.rows.tokens + job.new_tokens(), shares_of_row(job, role));
  if (size.token_budget > 0) return {.token_budget = std::min(std::max(size.token_budget / 2, row), size.token_budget)};
  int64_t rows = std::max<int64_t>(size.rows / 2, 1);
  while (size.rows % rows != 0) --rows;  // it must still divide the update
  return {.rows = rows};
}

std::unique_ptr<Worker> make_worker(const Job& job, const Role& role, Process& process, bool folds) {
  if (model_of(job, role).megatron) return make_megatron_worker(job, role, process, folds);
  return std::make_unique<TransformersWorker>(job, role, process, folds);
}

}  // namespace willfit

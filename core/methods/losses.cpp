#include "methods/losses.h"

#include <algorithm>
#include <utility>

#include "methods/compiled_losses.h"
#include "methods/fused_losses.h"
#include "methods/log_probs.h"
#include "methods/router_loss.h"
#include "methods/tiled_loss.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Tensor flattened(const Tensor& x) { return reshape(x, {x.size(0) * x.size(1), x.size(2)}); }
Tensor without_last_token(const Tensor& x) { return slice(x, 1, std::max<int64_t>(x.size(1) - 1, 1)); }
Tensor labels_for(const Tensor& rows) { return rows.runtime().empty({{rows.size(0)}, DType::int64}, "labels"); }

// ms-swift's ChunkedCrossEntropyLoss.
Tensor chunked_cross_entropy(const Tensor& logits, int64_t tokens) {
  Op op("cross_entropy", logits);
  op.save(logits);
  const int64_t rows = std::min(tokens, logits.size(0));
  op.empty({logits.shape().with(0, rows), logits.dtype()});
  return op.finish(op.empty({{}, DType::float32}), [rows](Backward& step) {
    step.make(0);
    // The log-softmax, its gradient, that of the chunk, and the last chunk's.
    step.temporary({step.shape(0).with(0, 4 * rows), step.dtype(0)});
  });
}

class LossModule : public Module {
 public:
  LossModule(const CausalLm& model, const Loss& options) : model_(model), options_(options) {}

 protected:
  Tensor forward(const Tensor& hidden, Pass& pass) override {
    if (options_.pooling == Loss::Pooling::hidden_states) return total(hidden);
    if (options_.pooling == Loss::Pooling::two_words)
      return total(linear(hidden, slice(model_.head_weight(), 0, 2), {}));
    Tensor loss;
    switch (pass.batch.ids.elements() <= options_.whole_up_to ? Loss::Kind::whole_logits : options_.kind) {
      case Loss::Kind::whole_logits: loss = from_whole_logits(hidden, pass); break;
      case Loss::Kind::token_chunks: loss = from_token_chunks(hidden); break;
      case Loss::Kind::fused_chunks:  // only while it trains
        loss = pass.training ? fused_linear_loss(flattened(hidden), model_.head_weight())
                             : from_whole_logits(hidden, pass);
        break;
      case Loss::Kind::cut: loss = cut_loss(flattened(hidden), model_.head_weight()); break;
      case Loss::Kind::adaptive:
        loss = adaptive_loss(flattened(hidden), model_.head_weight(), free_at_first_call(hidden.runtime().context()));
        break;
      case Loss::Kind::tiles:
        loss = tiled_loss(without_last_token(hidden), model_.head_weight(), pass.batch.predicted);
        break;
    }
    if (!pass.router_logits || pass.router_logits->empty()) return loss;
    const bool at_once = options_.balancing == Loss::Balancing::all_layers_at_once;
    return add(loss, router_loss(*pass.router_logits, model_.architecture.experts.chosen, at_once, pass.batch));
  }

 private:
  // Asked of the given card, whatever the size of the one that is being tried.
  int64_t free_at_first_call(const Context& card) {
    if (!free_bytes_) free_bytes_ = options_.card_bytes - card.setup().context_bytes - card.allocator().reserved();
    return *free_bytes_;
  }

  // transformers' loss/loss_utils.py: ForCausalLMLoss, and what each model did before that existed.
  Tensor from_whole_logits(const Tensor& hidden, Pass& pass) const {
    const auto part = counted_as(hidden.runtime(), Part::logits);
    pass.logits = model_.logits(hidden, pass);
    if (options_.widening == Loss::Widening::in_model) pass.logits = to(pass.logits, DType::float32);
    if (options_.compiled) hand_over(pass.logits);
    return compiled(options_.compiled, hidden.runtime(), [&] { return from_logits(pass); });
  }

  Tensor from_logits(const Pass& pass) const {
    const Tensor wide = options_.widening == Loss::Widening::never ? pass.logits : to(pass.logits, DType::float32);
    const Tensor rows = shifted_rows(wide, pass.batch);
    if (options_.tokens_in_chunk > 0) return chunked_cross_entropy(rows, options_.tokens_in_chunk);
    return options_.fuses_cross_entropy ? fused_cross_entropy(rows) : cross_entropy(rows, labels_for(rows));
  }

  Tensor shifted_rows(const Tensor& logits, const Batch& batch) const {
    if (!options_.masks_logits)
      return flattened(options_.shifts_logits ? contiguous(without_last_token(logits)) : logits);
    Op op("index", without_last_token(logits));
    return op.finish(op.empty({{batch.predicted, logits.size(2)}, logits.dtype()}),
                     [](Backward& step) { step.make(0); });
  }

  // TRL's trainer/sft_trainer.py: _chunked_cross_entropy_loss.
  Tensor from_token_chunks(const Tensor& hidden) const {
    constexpr int64_t chunk_size = 256;
    Tensor rows = flattened(without_last_token(hidden));
    const Tensor labels = labels_for(rows);
    rows = index_rows(rows, labels_for(rows));
    Tensor loss;
    for (int64_t left = rows.size(0); left > 0; left -= chunk_size) {
      const Tensor chunk = slice(rows, 0, std::min(left, chunk_size));
      const Tensor share = checkpoint(
          Checkpointing::non_reentrant, [this, labels](const Tensor& x) { return chunk_loss(x, labels); }, chunk);
      loss = loss ? add(loss, share) : share;
    }
    return loss;
  }

  Tensor chunk_loss(const Tensor& x, const Tensor& labels) const {
    const auto part = counted_as(x.runtime(), Part::logits);
    const DType dtype = options_.chunks_widen_head ? DType::float32 : x.dtype();
    Tensor logits = to(x, dtype);
    logits = linear(logits, to(model_.head_weight(), dtype), {});
    if (!options_.chunks_widen_head) logits = to(logits, DType::float32);
    if (model_.architecture.caps_logits) logits = softcap(Tensor(logits));
    const Tensor log_probs = log_softmax(logits);
    Tensor loss = nll_loss(log_probs, labels);
    mul(exp(log_probs), log_probs);  // for the logged entropy
    return loss;
  }

  const CausalLm& model_;
  Loss options_;
  std::optional<int64_t> free_bytes_;
};

}  // namespace

Slot make_loss(const CausalLm& model, const Loss& options) { return std::make_unique<LossModule>(model, options); }

}  // namespace willfit

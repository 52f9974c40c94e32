#include "methods/router_loss.h"

#include "tensor/ops.h"
#include "tensor/runtime.h"

namespace willfit {
namespace {

Tensor summed(const Tensor& x) { return reshape(sum(sum(x, 0), 1), {}); }

// It builds a one-hot of every choice of every token in every layer, and as many of the attention mask.
Tensor over_all_layers(const std::vector<Tensor>& logits, int64_t chosen, const Batch& batch) {
  Runtime& runtime = logits.front().runtime();
  Tensor joined = logits.front();
  for (size_t i = 1; i < logits.size(); ++i) joined = cat(joined, logits[i], 0);
  const Tensor weights = softmax(joined);
  const auto picked = topk(weights, chosen);
  const Tensor one_hot = runtime.empty({{joined.size(0), chosen, joined.size(1)}, DType::int64}, "one_hot");
  if (batch.packed) {
    to(one_hot, DType::float32);
    return summed(weights);
  }
  const Tensor mask = runtime.empty(one_hot.layout(), "mask");
  mul(to(one_hot, DType::float32), mask);
  const Tensor token_mask = runtime.empty({joined.shape(), DType::int64}, "mask");
  return summed(mul(weights, token_mask));
}

}  // namespace

Tensor router_loss(const std::vector<Tensor>& logits, int64_t chosen, bool all_layers_at_once, const Batch& batch) {
  if (all_layers_at_once) return over_all_layers(logits, chosen, batch);
  Tensor loss;
  for (const Tensor& layer : logits) {
    const Tensor share = summed(to(softmax(layer), DType::float32));
    loss = loss ? add(loss, share) : share;
  }
  return loss;
}

}  // namespace willfit

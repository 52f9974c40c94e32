// NeMo RL's algorithms/loss, algorithms/logits_sampling_utils.py and distributed/model_utils.py.
#include "methods/token_scores.h"

#include <algorithm>

#include "methods/log_probs.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

using Filter = TokenScores::Filter;

// The peak hardly changes with the count of rows beyond this.
constexpr int64_t most_scored_rows = 8;

Layout some_tokens(const Tensor& logits, int64_t tokens, DType dtype) {
  return {logits.shape().with(1, std::min(tokens, logits.size(1))), dtype};
}

// Top-p sorts 256 tokens at a time, and holds their order, the sorted logits, a softmax, its sums and the result.
Tensor keep_likeliest(const Tensor& logits, Filter filter) {
  constexpr int64_t sorted_tokens = 256;
  Op op("top-k and top-p", logits);
  const Tensor kept = op.like(logits);
  op.save(op.empty({logits.shape(), DType::uint8}));
  if (filter == Filter::top_p) {
    const Tensor order = op.empty(some_tokens(logits, sorted_tokens, DType::int64));
    const Layout chunk = some_tokens(logits, sorted_tokens, logits.dtype());
    op.empty({chunk.shape.with(0, 4 * logits.size(0)), chunk.dtype});
  }
  return op.finish(kept, [](Backward& step) {
    const Tensor inverted = step.temporary({step.shape(0), DType::uint8});
    step.make(0);
  });
}

// DistributedLogprob keeps a softmax, made beside the log-softmax. The one that filters has one-hot rows in backward.
Tensor beside_softmax(const Tensor& logits, bool makes_one_hot) {
  Op op("log-probabilities", logits);
  const Tensor log_softmax = op.like(logits);
  op.save(op.like(logits));
  return op.finish(op.empty({{}, DType::float32}), [makes_one_hot](Backward& step) {
    const Tensor one_hot = makes_one_hot ? step.temporary({step.shape(0), DType::int64}) : Tensor();
    step.make(0);
  });
}

// ChunkedDistributedLogprob keeps only its input.
Tensor log_probs_in_chunks(const Tensor& logits, int64_t tokens) {
  const Layout wide = some_tokens(logits, tokens, DType::float32);
  Op op("log-probabilities in chunks", logits);
  op.save(logits);
  const Tensor of_last_chunk = tokens < logits.size(1) ? op.empty(wide) : Tensor();
  const Tensor widened = op.empty(wide);
  const Tensor shifted = op.empty(wide);
  op.empty(wide);
  return op.finish(op.empty({{}, DType::float32}), [tokens](Backward& step) {
    const Shape chunk = step.shape(0).with(1, std::min(tokens, step.shape(0)[1]));
    step.make(0);
    const Tensor again = step.temporary({chunk, DType::float32});
    const Tensor softmax = step.temporary({chunk, DType::float32});
    const Tensor unmasked = step.temporary({chunk, DType::int64});
    step.temporary({chunk, DType::int64});
  });
}

Tensor score_split(const Tensor& logits, const TokenScores& way, Filter filter) {
  const bool trains_whole = logits.runtime().grad_enabled && (!way.trains_in_chunks || filter != Filter::none);
  if (way.chunk_tokens > 0 && !trains_whole) return log_probs_in_chunks(logits, way.chunk_tokens);
  const Tensor wide = to(logits, DType::float32);
  if (filter == Filter::none) return beside_softmax(wide, false);
  const Tensor exchanged = clone(wide);  // a share of the words, for a share of the tokens
  return beside_softmax(keep_likeliest(exchanged, filter), true);
}

// Chunks save nothing here: their log-softmaxes are all kept, and then joined.
Tensor score_whole(const Tensor& logits, const TokenScores& way, Filter filter) {
  const Tensor wide = to(logits, DType::float32);
  if (way.chunk_tokens > 0 && !logits.runtime().grad_enabled) return total(clone(log_softmax(wide)));
  const Tensor predicting = slice(wide, 1, std::max<int64_t>(wide.size(1) - 1, 1));
  return summed_log_probs(filter == Filter::none ? predicting : keep_likeliest(predicting, filter), LogProbs::whole);
}

Tensor score_row(const Tensor& logits, const TokenScores& way) {
  if (way.gathers_only) return total(gather(to(logits, DType::float32)));
  const auto score = way.is_split ? score_split : score_whole;
  Tensor result = score(logits, way, way.filter);
  if (way.filter == Filter::none || !way.also_unfiltered || !logits.runtime().grad_enabled) return result;
  return add(result, score(logits, {}, Filter::none));
}

}  // namespace

Tensor score_tokens(const Tensor& logits, const TokenScores& way) {
  if (way.row_tokens == 0 || !logits.runtime().grad_enabled) return score_row(logits, way);
  const int64_t tokens = logits.size(0) * logits.size(1);
  const int64_t rows = std::min(ceil_div(tokens, way.row_tokens), most_scored_rows);
  const Tensor packed = reshape(logits, {1, tokens, logits.size(2)});
  Tensor sum = score_row(slice(packed, 1, ceil_div(tokens, rows)), way);
  for (int64_t row = 1; row < rows; ++row) sum = add(sum, score_row(slice(packed, 1, tokens / rows), way));
  return sum;
}

// ChunkedDistributedHiddenStatesToLogprobs. Its locals live on into the next chunk's turn.
Tensor score_hidden_states(const Tensor& hidden, const Tensor& weight, int64_t chunk_tokens) {
  const int64_t tokens = std::min(hidden.size(0), chunk_tokens) * hidden.size(1);
  const int64_t words = weight.size(0);
  const int64_t width = weight.size(1);
  const double product = 2 * static_cast<double>(hidden.elements()) * static_cast<double>(words);
  Op op("chunked log-probabilities", hidden, weight);
  op.count(product);
  op.save(hidden);
  op.empty({{3 * tokens, words}, DType::float32});  // the logits, shifted, and their exponential
  return op.finish(op.empty({{}, DType::float32}), [tokens, words, width, product](Backward& step) {
    const auto like_logits = [&](DType dtype) { return step.temporary({{tokens, words}, dtype}); };
    const auto like_weight = [&] { return step.temporary({{words, width}, DType::float32}); };
    step.runtime.work.flops += 3 * product;
    step.make(1);
    const Tensor for_hidden = step.needs(0) ? step.temporary({step.shape(0), DType::float32}) : Tensor();
    const Tensor logits_and_softmax = step.temporary({{2 * tokens, words}, DType::float32});
    Tensor is_chosen;
    Tensor gradient;
    Tensor for_weight;
    for (int64_t done = 0; done < 2; ++done) {
      {
        const Tensor one_hot = like_logits(DType::int64);
        is_chosen = like_logits(DType::int64);
      }
      gradient = like_logits(DType::float32);
      for_weight = like_weight();
      like_weight();  // transposed
    }
    step.make(0);
  });
}

}  // namespace willfit

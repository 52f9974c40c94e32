// transformers' torch_chunk_gated_delta_rule and torch_recurrent_gated_delta_rule.
#include "models/recurrent/delta_rule.h"

#include <utility>

#include "tensor/scan_ops.h"

namespace willfit {
namespace {

Tensor l2norm(const Tensor& x) {
  Tensor scale = mul(x, x);
  scale = sum(scale, -1);
  scale = add_scalar(scale);
  scale = rsqrt(scale);
  return mul(x, scale);
}

// Python builds the whole list before it rebinds the names.
template <typename Function>
DeltaInputs each_of(const DeltaInputs& x, Function function) {
  return {function(x.query), function(x.key), function(x.value), function(x.beta), function(x.decay)};
}

Tensor by_head_in_float(const Tensor& x) { return to_contiguous(transpose(x, 1, 2), DType::float32); }
Tensor padded_to_chunks(const Tensor& x) { return padded(x, 2, round_up(x.size(2), delta_chunk)); }
Tensor in_chunks(const Tensor& x) {
  return reshape(x, {x.size(0), x.size(1), x.size(2) / delta_chunk, delta_chunk, x.size(3)});
}
Tensor chunk_of(const Tensor& x) { return select(x, 2); }

// (a @ b.T) * decays
Tensor decayed_scores(const Tensor& a, const Tensor& b, const Tensor& decays) {
  const Tensor scores = matmul(a, transpose(b, -1, -2));
  return mul(scores, decays);
}

// The locals that both forms of the function have. Each is [rows, heads, chunks, tokens, width].
class DeltaChunks {
 protected:
  DeltaChunks(const DeltaInputs& given, const ModelCode::Recurrence& code, bool returns_state)
      : runtime(given.value.runtime()),
        state_layout_(given.state()),
        tokens_(given.value.size(1)),
        folds_(code.folds),
        returns_state_(returns_state) {}

  // Takes [rows, heads, tokens, width], padded.
  void split(const DeltaInputs& inputs) {
    x = each_of(inputs, in_chunks);
    weighted_value = in_chunks(mul(inputs.value, inputs.beta));
    weighted_key = in_chunks(mul(inputs.key, inputs.beta));
    mask = runtime.empty({{delta_chunk, delta_chunk}, DType::boolean}, "triangle");
    x.decay = cumsum(x.decay);
    pair_decay = sub(x.decay, transpose(x.decay, -1, -2));
    pair_decay = masked_fill(pair_decay, mask);
    pair_decay = exp(pair_decay);
  }

  void start_scan(const Tensor& values) {
    state = runtime.empty({state_layout_.shape, values.dtype()}, "state");
    output = runtime.empty(layout_like(values.layout(), values.dtype()), "output");
  }

  // Gives the output as [rows, tokens, heads, width].
  Tensor scan(const std::function<void()>& chunk) {
    repeat_alike(output.size(2), folds_, output, chunk);
    if (!returns_state_) state.reset();
    output = reshape(output, {output.size(0), output.size(1), output.size(2) * delta_chunk, output.size(4)});
    return transpose(first(output, 2, tokens_), 1, 2);
  }

  // `new_value` is what the state does not yet predict.
  void read_and_correct(const Tensor& from_state, const Tensor& scores) {
    Tensor y = matmul(scores, new_value);
    y = add(from_state, y);
    output = assign(output, y);
  }

  void write_state(const Tensor& kept, const Tensor& key) {
    const Tensor written = matmul(transpose(key, -1, -2), new_value);
    state = add(kept, written);
  }

  Runtime& runtime;
  DeltaInputs x;
  Tensor weighted_value;
  Tensor weighted_key;
  Tensor mask;
  Tensor pair_decay;
  Tensor state;
  Tensor output;
  Tensor new_value;

 private:
  Layout state_layout_;
  int64_t tokens_;
  bool folds_;
  bool returns_state_;
};

class SolvedChunks : DeltaChunks {
 public:
  SolvedChunks(const DeltaInputs& given, const ModelCode::Recurrence& code, bool returns_state)
      : DeltaChunks(given, code, returns_state) {}

  Scanned run(DeltaInputs given) {
    const DType dtype = given.query.dtype();
    given = each_of(given, by_head_in_float);
    given.query = l2norm(given.query);
    given.key = l2norm(given.key);
    given.query = mul_scalar(given.query);
    given = each_of(given, padded_to_chunks);
    split(std::exchange(given, {}));

    const Tensor system = decayed_scores(weighted_key, x.key, pair_decay);
    const Tensor scores = decayed_scores(x.query, x.key, pair_decay);
    const Tensor decayed_key = mul(weighted_key, exp(x.decay));
    const Tensor values = solve_triangular(system, weighted_value);
    const Tensor reading_key = solve_triangular(system, decayed_key);
    start_scan(values);
    x.query = mul(x.query, exp(x.decay));
    x.key = mul(x.key, exp(sub(slice(x.decay, 3, 1), x.decay)));
    const Tensor chunk_decay = exp(slice(x.decay, 3, 1));

    Tensor from_state;
    const Tensor y = scan([&] {
      const Tensor value = chunk_of(values);
      new_value = sub(value, matmul(chunk_of(reading_key), state));
      from_state = matmul(chunk_of(x.query), state);
      read_and_correct(from_state, chunk_of(scores));
      const Tensor kept = mul(state, chunk_of(chunk_decay));
      write_state(kept, chunk_of(x.key));
    });
    return {to_contiguous(y, dtype), state};
  }
};

class SubstitutedChunks : DeltaChunks {
 public:
  SubstitutedChunks(const DeltaInputs& given, const ModelCode::Recurrence& code, bool returns_state)
      : DeltaChunks(given, code, returns_state) {}

  Scanned run(DeltaInputs given) {
    const DType dtype = given.query.dtype();
    given.query = l2norm(given.query);
    given.key = l2norm(given.key);
    given = each_of(given, [](const Tensor& t) { return to(contiguous(transpose(t, 1, 2)), DType::float32); });
    for (Tensor* t : {&given.query, &given.key, &given.value, &given.beta, &given.decay}) *t = padded_to_chunks(*t);
    given.query = mul_scalar(given.query);
    split(std::exchange(given, {}));
    pair_decay = masked_fill(pair_decay, mask);

    Tensor scores = inverse();
    x.value = matmul(scores, weighted_value);
    const Tensor reading_key = matmul(scores, mul(weighted_key, exp(x.decay)));
    start_scan(x.value);

    Tensor predicted;
    Tensor from_state;
    const Tensor y = scan([&] {
      const DeltaInputs chunk{chunk_of(x.query), chunk_of(x.key), chunk_of(x.value)};
      scores = decayed_scores(chunk.query, chunk.key, chunk_of(pair_decay));
      predicted = matmul(chunk_of(reading_key), state);
      new_value = sub(chunk.value, predicted);
      from_state = matmul(mul(chunk.query, exp(chunk_of(x.decay))), state);
      read_and_correct(from_state, scores);
      const Tensor decay = chunk_of(x.decay);
      const Tensor kept = mul(state, exp(slice(decay, 2, 1)));
      write_state(kept, mul(chunk.key, exp(sub(slice(decay, 2, 1), decay))));
    });
    return {to(contiguous(y), dtype), state};
  }

 private:
  // Forward substitution, a row at a time. Backward needs a copy of every leading block.
  Tensor inverse() {
    Tensor system = decayed_scores(weighted_key, x.key, pair_decay);
    system = masked_fill(system, mask);
    system = mul_scalar(system);
    for (int64_t i = 1; i < delta_chunk; ++i) {
      row_ = clone(slice(slice(system, 3, 1), 4, i));
      block_ = clone(slice(slice(system, 3, i), 4, i));
      Tensor solved = mul(transpose(row_, 3, 4), block_);
      solved = sum(solved, 3);
      system = assign(system, add(row_, solved));
    }
    return add_scalar(system);
  }

  Tensor row_;
  Tensor block_;
};

}  // namespace

void DeltaInputs::repeat_heads() {
  if (key.size(2) == value.size(2)) return;
  query = spread_heads(query, value.size(2));
  key = spread_heads(key, value.size(2));
}

Scanned chunked_delta_rule(DeltaInputs x, const ModelCode::Recurrence& code, bool returns_state) {
  x.repeat_heads();
  if (code.solves_chunks) {
    SolvedChunks chunks(x, code, returns_state);
    return chunks.run(std::move(x));
  }
  SubstitutedChunks chunks(x, code, returns_state);
  return chunks.run(std::move(x));
}

Scanned delta_rule_step(DeltaInputs x) {
  const DType dtype = x.query.dtype();
  x.repeat_heads();
  Tensor state = x.value.runtime().meta(x.state(), {});  // the cache holds its memory
  x = each_of(x, by_head_in_float);
  const Tensor query = transpose(l2norm(x.query), 2, 3);
  const Tensor key = transpose(l2norm(x.key), 2, 3);
  const Tensor output = clone(x.value);
  state = mul(state, x.decay);
  const Tensor predicted = sum(mul(state, key), 2);
  const Tensor change = mul(sub(x.value, predicted), x.beta);
  state = add(state, mul(key, change));
  sum(mul(state, query), 2);
  return {to(transpose(output, 1, 2), dtype), state};
}

}  // namespace willfit

// transformers' mamba2_chunk_scan and mamba2_selective_state_update.
#include "models/recurrent/mamba_scan.h"

#include "tensor/scan_ops.h"

namespace willfit {
namespace {

Tensor as_chunks(const Tensor& x, int64_t chunk) {
  const Tensor whole = padded(x, 1, round_up(x.size(1), chunk));
  return reshape(whole, {x.size(0), whole.size(1) / chunk, chunk, x.size(2), x.size(3)});
}

// The decay between each two entries of the last axis.
Tensor segment_decay(const Tensor& x) {
  const int64_t length = x.size(-1);
  const Layout triangle({length, length}, DType::boolean);
  Tensor sums = unsqueeze(x);
  {
    const Tensor steps =
        masked_fill(expand(sums, sums.shape().with(-1, length)), x.runtime().empty(triangle, "triangle"));
    sums = cumsum(steps);
    sums = masked_fill(sums, x.runtime().empty(triangle, "triangle"));
  }
  return exp(sums);
}

// From [rows, heads, chunks, tokens] to [rows, chunks, tokens, heads, 1].
Tensor by_chunk(const Tensor& x) { return unsqueeze(permute(x, {0, 2, 3, 1})); }

}  // namespace

Scanned chunked_mamba_scan(MambaInputs in, int64_t chunk, const ModelCode::Recurrence& code) {
  const Shape shape = in.x.shape();
  // Where the scan was still part of the layer's own method, some products had names, and lived to its end.
  std::array<Tensor, 3> named;
  const auto contract = [&](std::string_view equation, const Tensor& a, const Tensor& b, Tensor* name = nullptr) {
    return code.contracts ? einsum(equation, a, b)
                          : summed_product(equation, a, b, code.binds_kernels ? name : nullptr);
  };

  in.dt = add(in.dt, to(in.dt_bias, in.dt.dtype()));
  in.dt = softplus(in.dt);
  in.dt = clamp(in.dt);
  in.x = to(in.x, DType::float32);
  in.b = spread_heads(to(in.b, DType::float32), shape[2]);
  in.c = spread_heads(to(in.c, DType::float32), shape[2]);
  const Tensor skipped = mul(unsqueeze(in.d), padded(in.x, 1, round_up(shape[1], chunk)));
  in.x = mul(in.x, to(unsqueeze(in.dt), DType::float32));
  in.a = unsqueeze(mul(in.a, to(in.dt, DType::float32)));
  in = {as_chunks(in.x, chunk), as_chunks(in.b, chunk), as_chunks(in.c, chunk), in.dt, as_chunks(in.a, chunk)};
  in.a = permute(reshape(in.a, {shape[0], in.a.size(1), chunk, shape[2]}), {0, 3, 1, 2});
  const Tensor sums = cumsum(in.a);

  const Tensor decay = segment_decay(in.a);
  const Tensor scores = contract("bclhn,bcshn->bclsh", in.c, in.b, named.data());
  Tensor weights = mul(scores, permute(decay, {0, 2, 3, 4, 1}));
  if (!code.contracts) {  // a sum over an axis of one
    if (code.binds_kernels) named[1] = weights;
    weights = clone(weights);
  }
  const Tensor within = contract("bclsh,bcshp->bclhp", weights, in.x);

  const Tensor to_end = exp(sub(slice(sums, 3, 1), sums));
  const Tensor decayed_b = mul(in.b, by_chunk(to_end));
  Tensor states = contract("bclhn,bclhp->bchpn", decayed_b, in.x);
  const Tensor zeros = states.runtime().empty({states.shape().with(1, 1), states.dtype()}, "state");
  states = cat(zeros, states, 1);
  const Tensor chunk_decay = transpose(segment_decay(padded(select(sums, 3), 2, states.size(1))), 1, 3);
  const Tensor passed = contract("bzch,bzhpn->bchpn", chunk_decay, states);
  states = slice(passed, 1, passed.size(1) - 1);

  const Tensor from_start = exp(sums);
  const Tensor read = contract("bclhn,bchpn->bclhp", in.c, states, &named[2]);
  const Tensor between = mul(read, by_chunk(from_start));
  Tensor y = contiguous(add(within, between));
  y = add(reshape(y, skipped.shape()), skipped);
  return {first(y, 1, shape[1]), select(detach(passed), 1)};
}

Tensor mamba_step(const MambaInputs& in) {
  Runtime& runtime = in.x.runtime();
  const Layout state = in.state();
  const Tensor decay = exp(runtime.empty(state, "log of the decay"));
  const Tensor step = runtime.empty({state.shape, in.x.dtype()}, "step");
  const Tensor written = clone(step);
  Tensor next = mul(runtime.meta(state, {}), decay);  // the cache holds that memory
  next = add(next, written);
  next = to(next, in.c.dtype());
  return runtime.empty({in.x.shape(), in.x.dtype()}, "output");
}

}  // namespace willfit

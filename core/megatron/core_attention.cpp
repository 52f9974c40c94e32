// transformer_engine/pytorch/attention/dot_product_attention, and Megatron's own DotProductAttention.
#include <array>

#include "megatron/blocks.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

using Operands = std::array<Tensor, 3>;  // query, key and value

constexpr int context_stream = 1;

Layout packed(const Tensor& x) { return {x.shape(), x.dtype()}; }

// Two products over the scores, of which a causal kernel skips half.
double flops_of(const Shape& query, const Rank& rank, int64_t tokens) {
  return 2 * static_cast<double>(query.elements()) * static_cast<double>(tokens * rank.degrees.context);
}

// The output, and the log of each row's sum.
Tensor run_kernel(Op& op, const Operands& operands) {
  const Tensor& query = operands[0];
  Tensor output = op.empty({query.shape().with(3, operands[2].size(3)), query.dtype()});
  op.save(op.empty({query.shape().with(3, 1), DType::float32}));
  return output;
}

// The three gradients. The kernel also sums the query's in fp32, and keeps the key's and value's for each query head.
Operands run_kernel_backward(const Backward& step, const std::array<Shape, 3>& shapes) {
  const DType dtype = step.dtype(0);
  Operands gradients;
  for (int i = 0; i < 3; ++i) gradients[i] = step.temporary({shapes[i], dtype});
  const Shape& query = shapes[0];
  int64_t workspace = query.with(3, query[3] + 1).elements() * size_of(DType::float32);
  if (shapes[1][2] != query[2]) workspace += query.with(3, query[3] + shapes[2][3]).elements() * size_of(dtype);
  step.runtime.scratch(workspace, "attention's workspace");
  return gradients;
}

std::array<Shape, 3> shapes_of(const Backward& step) { return {step.shape(0), step.shape(1), step.shape(2)}; }

void hand_on(Backward& step, const Operands& gradients, const Rank& rank, int64_t tokens) {
  step.runtime.work.flops += 2.5 * flops_of(step.shape(0), rank, tokens);  // it computes the scores again
  for (int i = 0; i < 3; ++i) step.pass(i, step.runtime.view(gradients[i], {step.shape(i), step.dtype(i)}));
}

Tensor on_one_rank(const Rank& rank, const Operands& operands, int64_t tokens) {
  Op op("attention", operands[0], operands[1], operands[2]);
  for (const Tensor& operand : operands) op.save(operand);
  op.count(flops_of(operands[0].shape(), rank, tokens));
  Tensor output = run_kernel(op, operands);
  op.save(output);
  return op.finish(std::move(output), [&rank, tokens](Backward& step) {
    const Tensor gradient = contiguous(step.grad);
    hand_on(step, run_kernel_backward(step, shapes_of(step)), rank, tokens);
  });
}

// `flash_attn_a2a_communicate` trades heads for tokens, or back. Sizes stay, so the shapes are left as they are.
template <size_t Count>
std::array<Tensor, Count> exchange(const Rank& rank, std::array<Tensor, Count> inputs) {
  Runtime& runtime = rank.runtime;
  std::array<Tensor, Count> outputs;
  for (size_t i = 0; i < Count + 2; ++i) {
    if (i > 0 && i <= Count) {
      outputs[i - 1] = runtime.empty(packed(inputs[i - 1]), "exchanged heads");
      rank.send(inputs[i - 1].layout().bytes(), rank.degrees.context);
    }
    if (i > 1) {
      const auto stream = runtime.context().on_stream(context_stream);
      outputs[i - 2] = runtime.empty(packed(outputs[i - 2]), "exchanged heads");
    }
    if (i < Count) inputs[i] = runtime.empty(packed(inputs[i]), "exchanged heads");
  }
  return outputs;
}

Tensor by_exchange(const Rank& rank, const Operands& local, int64_t tokens) {
  Op op("attention", local[0], local[1], local[2]);
  const Operands operands = exchange(rank, local);
  for (const Tensor& operand : operands) op.save(operand);
  op.count(flops_of(local[0].shape(), rank, tokens));
  const Tensor output = run_kernel(op, operands);
  Tensor returned = exchange<1>(rank, {output})[0];
  op.save(rank.options.habits.keeps_output_before_exchange ? output : returned);
  return op.finish(std::move(returned), [&rank, tokens](Backward& step) {
    const bool has_output = rank.options.habits.keeps_output_before_exchange;
    const Tensor output_again = has_output ? Tensor() : exchange<1>(rank, {step.grad})[0];
    const Tensor gradient = exchange<1>(rank, {step.grad})[0];
    const Operands gradients = run_kernel_backward(step, shapes_of(step));
    hand_on(step, exchange(rank, gradients), rank, tokens);
  });
}

// `AttnFuncWithCPAndKVP2P`. Every step's keys, values and output stay until the ring is through.
Tensor by_ring(const Rank& rank, const Operands& operands, int64_t tokens) {
  Op op("attention", operands[0], operands[1], operands[2]);
  const int64_t ranks = rank.degrees.context;
  const Layout pair({operands[1].elements() + operands[2].elements()}, operands[1].dtype());
  op.save(operands[0]);
  const Tensor others = op.empty({{ranks - 1, pair.elements}, pair.dtype});
  op.save(op.empty(pair));
  rank.send(ranks * pair.bytes(), ranks);
  const Tensor by_step = op.empty({{ranks, operands[0].shape().with(3, operands[2].size(3)).elements()}, pair.dtype});
  op.count(flops_of(operands[0].shape(), rank, tokens));
  Tensor output = run_kernel(op, operands);
  op.save(output);
  return op.finish(std::move(output), [&rank, tokens, width = pair.elements](Backward& step) {
    const Tensor gradient = contiguous(step.grad);
    const Tensor query_sum = step.temporary({step.shape(0), step.dtype(0)});
    const Layout with_gradients({2, width}, step.dtype(1));
    const Tensor sent = step.temporary(with_gradients);
    const Tensor received = step.temporary(with_gradients);
    rank.send(rank.degrees.context * with_gradients.bytes(), rank.degrees.context);
    Operands of_step = run_kernel_backward(step, shapes_of(step));
    of_step = run_kernel_backward(step, shapes_of(step));
    hand_on(step, {query_sum, received, received}, rank, tokens);
  });
}

// `AttnFuncWithCPAndKVAllGather`. All keys and values are gathered and put in order, and again in backward.
Tensor by_gathering(const Rank& rank, const Operands& operands, int64_t tokens) {
  Op op("attention", operands[0], operands[1], operands[2]);
  for (const Tensor& operand : operands) op.save(operand);
  const Layout all({rank.degrees.context, operands[1].elements() + operands[2].elements()}, operands[1].dtype());
  Tensor gathered = op.empty(all);
  gathered = op.empty(all);
  rank.send(all.bytes(), rank.degrees.context);
  op.count(flops_of(operands[0].shape(), rank, tokens));
  const Tensor by_step = run_kernel(op, operands);
  op.save(by_step);
  return op.finish(op.like(by_step), [&rank, tokens, width = all.elements](Backward& step) {
    const Layout whole({width}, step.dtype(1));
    const Tensor sums = step.temporary(whole);
    Tensor again = step.temporary(whole);
    again = step.temporary(whole);
    const Tensor of_step = step.temporary(whole);
    rank.send(2 * whole.bytes(), rank.degrees.context);
    hand_on(step, run_kernel_backward(step, shapes_of(step)), rank, tokens);
  });
}

Tensor fused(const Rank& rank, Operands operands) {
  const int64_t tokens = operands[0].size(0);
  const bool is_flash = rank.kernels.attention == Attention::flash;
  // cuDNN reads keys and values in place while they lie side by side, as they do until the keys are rotated.
  const bool in_place =
      !is_flash && rank.degrees.context == 1 && operands[1]->storage.get() == operands[2]->storage.get();
  for (Tensor& operand : operands) {
    if (is_flash) operand = transpose(operand, 0, 1);
    if (!in_place) operand = contiguous(operand);
  }
  constexpr std::array across{by_ring, by_exchange, by_gathering};
  const auto run = rank.degrees.context == 1 ? on_one_rank : across[static_cast<size_t>(rank.kernels.context)];
  const Tensor output = run(rank, operands, tokens);
  return is_flash ? contiguous(transpose(output, 0, 1)) : output;
}

Tensor masked_softmax(const Rank& rank, Tensor scores) {
  const Kernels& kernels = rank.kernels;
  const int64_t longest = kernels.transformer_engine ? 16383 : 4096;
  const DType dtype = scores.dtype();
  if ((kernels.fuses_softmax || kernels.transformer_engine) && is_half(dtype) && scores.size(-1) <= longest) {
    Op op("softmax", scores);
    Tensor y = op.like(scores);
    op.save(y);
    return op.finish(std::move(y), [](Backward& step) { step.pass(0, contiguous(step.grad)); });
  }
  if (kernels.softmax_in_float || kernels.transformer_engine) scores = to(scores, DType::float32);
  scores = mul_scalar(scores);
  scores = softmax(scores);
  return to(scores, dtype);
}

Tensor unfused(Rank& rank, Operands operands) {
  const Shape shape = operands[0].shape();
  const int64_t heads = shape[1] * shape[2];  // of all rows
  for (Tensor& operand : operands) {
    if (const Shape own = operand.shape(); own[2] != shape[2]) {
      operand = reshape(operand, {own[0], own[1], own[2], 1, own[3]});
      operand = contiguous(expand(operand, operand.shape().with(3, shape[2] / own[2])));
    }
    operand = transpose(reshape(operand, {shape[0], heads, operand.size(-1)}), 0, 1);
  }
  Tensor scores;
  Tensor weights;
  {
    const auto part = counted_as(rank.runtime, Part::attention);
    const Layout square({heads, shape[0], shape[0]}, operands[0].dtype());
    scores = rank.kernels.transformer_engine ? rank.runtime.empty(square, "scores") : rank.global_buffer(square);
    scores = baddbmm(scores, operands[0], transpose(operands[1], 1, 2));
    weights = masked_softmax(rank, scores);
    weights = dropout(weights, rank.model.attention_dropout);
  }
  const Tensor output = contiguous(transpose(matmul(weights, operands[2]), 0, 1));
  return reshape(output, shape.with(3, output.size(-1)));
}

}  // namespace

Tensor attend(Rank& rank, const Tensor& query, const Tensor& key, const Tensor& value) {
  const auto run = [&rank, key, value](const Tensor& x) {
    const Tensor output =
        rank.kernels.attention == Attention::unfused ? unfused(rank, {x, key, value}) : fused(rank, {x, key, value});
    return reshape(output, {output.size(0), output.size(1), output.size(2) * output.size(3)});
  };
  // Megatron's checkpoint is reentrant. The other kind holds the same three inputs, and needs only one to be named.
  return rank.options.recompute.core_attention ? checkpoint(Checkpointing::non_reentrant, run, query) : run(query);
}

}  // namespace willfit::megatron

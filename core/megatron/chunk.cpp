// megatron/core/models/gpt/gpt_model.py, and transformer/transformer_block.py and transformer_layer.py.
#include "megatron/chunk.h"

#include <algorithm>

#include "megatron/blocks.h"
#include "megatron/linear.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

bool has_experts(const Architecture& model, int64_t layer) {
  return model.experts.count > 0 && model.experts.in_layer[layer];
}

class Layer final : public Module {
 public:
  Layer(Rank& rank, bool is_sparse) : rank_(rank) {
    const auto& latent = rank.options.latent;
    attention_ =
        add_child("self_attention", latent ? make_latent_attention(rank, *latent) : make_attention(rank)).get();
    mlp_ = add_child("mlp", is_sparse ? make_experts(rank) : make_mlp(rank)).get();
  }

 private:
  // `bias_dropout_add`
  Tensor join(const Tensor& output, const Tensor& residual) const {
    const bool drops = rank_.model.residual_dropout;
    if (!rank_.kernels.fuses_dropout) {
      const Tensor biased = rank_.model.output_bias ? add_scalar(output) : output;
      return add(residual, dropout(biased, drops));
    }
    Op op("add", output, residual);
    if (drops) op.save(op.empty({output.shape(), DType::boolean}));
    return op.finish(op.like(output), [drops](Backward& step) {
      step.pass(0, drops ? step.temporary(step.like_grad()) : step.grad);
      step.pass(1, step.grad);
    });
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor attended = join((*attention_)(x, pass), x);
    return join((*mlp_)(attended, pass), attended);
  }

 private:
  Rank& rank_;
  Module* attention_;
  Module* mlp_;
};

// Over this rank's share of the vocabulary. Transformer Engine's kernel writes the gradient over the logits. The others
// keep an fp32 softmax, and cast it in backward.
Tensor loss_of(const Tensor& logits, Kernels::Loss kind) {
  Op op("cross_entropy", logits);
  const bool widens = kind != Kernels::Loss::in_place && logits.dtype() != DType::float32;
  const Tensor kept = widens ? op.empty({logits.shape(), DType::float32}) : logits;
  op.save(kept);
  return op.finish(op.empty({{}, DType::float32}),
                   [dtype = kept.dtype()](Backward& step) { step.pass(0, step.overwrite(0, {step.shape(0), dtype})); });
}

int64_t parameters_in(Module& module) {
  int64_t count = 0;
  for (const Parameter* parameter : parameters_of(module)) count = checked_sum(count, parameter->count);
  return count;
}

}  // namespace

Chunk::Chunk(Rank& rank, const Span& layers) : span(layers), rank_(rank) {
  const Architecture& model = rank.model;
  const int64_t vocabulary = model.vocabulary / rank.degrees.tensor;
  const auto add_table = [&](std::string_view name, int64_t rows) {
    return add_parameter(rank.runtime, name, {{rows, model.hidden}, rank.options.dtype}, Parameter::Kind::embedding);
  };
  if (span.is_first) words_ = add_table("embedding.word_embeddings.weight", vocabulary);
  if (span.is_first && model.positions > 0)
    positions_ = add_table("embedding.position_embeddings.weight", model.positions);
  for (int64_t layer = span.first_layer; layer < span.first_layer + span.layers; ++layer) {
    Slot made = std::make_unique<Layer>(rank, has_experts(model, layer));
    layers_.push_back(add_child("decoder.layers." + std::to_string(layer), std::move(made)).get());
  }
  if (!span.is_last) return;
  final_norm_ = add_child("decoder.final_layernorm", make_norm(rank, model.hidden)).get();
  // On another stage, a tied head has a copy of its own.
  const Linear::Plan head{.in = model.hidden, .out = vocabulary, .split = Linear::Split::columns, .is_head = true};
  head_ = add_child("output_layer", std::make_unique<Linear>(rank, head, model.tied_head ? words_ : Tensor())).get();
}

Tensor Chunk::embed(const Tensor& ids) const {
  const int64_t shares = rank_.sequence_shares();
  Tensor x = embedding(words_, ids);
  if (positions_) x = add(x, embedding(positions_, ids));
  x = contiguous(transpose(x, 0, 1));
  if (shares > 1) x = redistribute("scattered sequence", x, x.size(0) / shares, rank_, shares);
  return dropout(x, rank_.model.residual_dropout);
}

Tensor Chunk::run_layers(const Tensor& input, Pass& pass) {
  const Recompute& recompute = rank_.options.recompute;
  const int64_t stride = recompute.layers == Recompute::Layers::uniform ? recompute.count : 1;
  Tensor x = input;
  for (int64_t first = 0; first < span.layers; first += stride) {
    const auto run = [this, &pass, first, last = std::min(first + stride, span.layers)](Tensor hidden) {
      for (int64_t i = first; i < last; ++i) hidden = (*layers_[i])(hidden, pass);
      return hidden;
    };
    const bool is_checkpointed = recompute.layers == Recompute::Layers::uniform ||
                                 (recompute.layers == Recompute::Layers::block && first < recompute.count);
    if (!is_checkpointed) {
      x = run(x);
    } else if (recompute.spreads_inputs) {
      const int64_t tokens = x.size(0);
      const int64_t ranks = rank_.degrees.tensor;
      const auto gather_and_run = [this, run, tokens, ranks](const Tensor& share) {
        return run(redistribute("gathered input", share, tokens, rank_, ranks));
      };
      x = redistribute("share of an input", x, ceil_div(tokens, ranks), rank_, 1);
      x = checkpoint(Checkpointing::reentrant, gather_and_run, x);
    } else {
      x = checkpoint(Checkpointing::reentrant, run, x);
    }
  }
  return x;
}

Tensor Chunk::forward(const Tensor& input, Pass& pass) {
  const Tensor embedded = span.is_first ? embed(input) : input;
  if (const int64_t width = rank_.model.rotary_width; width > 0 && !angles_) {
    angles_ = rank_.runtime.empty({{embedded.size(0) * rank_.sequence_shares(), width}, DType::float32}, "rope angles");
  }
  Tensor x = run_layers(embedded, pass);
  if (!span.is_last) return x;
  x = (*final_norm_)(x, pass);
  const auto part = counted_as(rank_.runtime, Part::logits);
  const Tensor logits = (*head_)(x, pass);
  return loss_of(logits, rank_.kernels.loss);
}

std::vector<Chunk::Span> spans_of(const Options& options, int64_t stage) {
  std::vector<Chunk::Span> spans;
  const auto count = std::ssize(options.layers_in_chunk);
  for (int64_t i = 0, first = 0; i < count; first += options.layers_in_chunk[i++]) {
    if (i % options.degrees.pipeline != stage) continue;
    spans.push_back(
        {.first_layer = first, .layers = options.layers_in_chunk[i], .is_first = i == 0, .is_last = i + 1 == count});
  }
  return spans;
}

int64_t count_parameters(Runtime& runtime, const Architecture& model, Options options) {
  options.degrees = {};
  Rank whole(runtime, model, options);
  Chunk ends(whole, {.is_first = true, .is_last = true});
  int64_t count = parameters_in(ends);
  const int64_t sparse = std::ranges::count(model.experts.in_layer, true);
  for (const bool is_sparse : {false, true}) {
    const int64_t layers = is_sparse ? sparse : model.layers - sparse;
    if (layers == 0) continue;
    Layer layer(whole, is_sparse);
    count = checked_sum(count, checked_product(layers, parameters_in(layer)));
  }
  return count;
}

}  // namespace willfit::megatron

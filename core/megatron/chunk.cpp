// megatron/core/models/gpt/gpt_model.py, and transformer/transformer_block.py and transformer_layer.py.
#include "megatron/chunk.h"

#include <algorithm>
#include <map>

#include "megatron/adapters.h"
#include "megatron/blocks.h"
#include "megatron/scoring.h"
#include "methods/log_probs.h"
#include "methods/policy_head.h"
#include "models/blueprint.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

Slot make_mixer(Rank& rank, bool recurs) {
  if (recurs) return make_delta_net(rank, rank.options.delta);
  const auto& latent = rank.options.latent;
  return latent ? make_latent_attention(rank, *latent) : make_attention(rank);
}

class Layer final : public Module {
 public:
  Layer(Rank& rank, LayerKind kind) : rank_(rank) {
    attention_ = add_child("self_attention", make_mixer(rank, kind.recurs)).get();
    mlp_ = add_child("mlp", kind.is_sparse ? make_experts(rank) : make_mlp(rank)).get();
    if (!rank.options.normalizes_outputs) return;
    after_ = {add_child("post_self_attn_layernorm", make_norm(rank, rank.model.hidden)).get(),
              add_child("post_mlp_layernorm", make_norm(rank, rank.model.hidden)).get()};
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
    const auto run = [&](Module* block, Module* norm, const Tensor& input) {
      Tensor output = (*block)(input, pass);
      if (norm) output = (*norm)(output, pass);
      return join(output, input);
    };
    const Tensor attended = run(attention_, after_[0], x);
    return run(mlp_, after_[1], attended);
  }

 private:
  Rank& rank_;
  Module* attention_;
  Module* mlp_;
  std::array<Module*, 2> after_{};
};

// multi_token_prediction.py: one more layer, over the last hidden states and the next tokens' embeddings.
class Draft final : public Module {
 public:
  explicit Draft(Rank& rank) {
    const int64_t hidden = rank.model.hidden;
    const auto add_norm = [&](const char* name) { return add_child(name, make_norm(rank, hidden)).get(); };
    norms_ = {add_norm("enorm"), add_norm("hnorm"), add_norm("final_layernorm")};
    projection_ = add_child("eh_proj", make_linear(rank, "eh_proj", {.in = 2 * hidden, .out = hidden})).get();
    Slot layer = std::make_unique<Layer>(rank, kind_of(rank.model, rank.model.layers - 1));
    layer_ = add_child("transformer_layer", std::move(layer)).get();
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor y = clone(x);  // stands for the embeddings, which have its shape and need a gradient too
    y = (*norms_[0])(y, pass);
    y = cat(y, (*norms_[1])(x, pass), 2);
    y = (*projection_)(y, pass);
    y = (*layer_)(y, pass);
    return (*norms_[2])(y, pass);
  }

 private:
  std::array<Module*, 3> norms_{};
  Module* projection_;
  Module* layer_;
};

void freeze_for_adapters(Module& root, const Options& options) {
  if (!options.adapters) return;
  const auto freeze = [&adapters = *options.adapters](std::string_view path, Module& module) {
    for (const Parameter& parameter : module.parameters) {
      if (is_frozen(adapters, std::string(path).append(".").append(parameter.name))) {
        parameter.tensor->requires_grad = false;
      }
    }
  };
  freeze("", root);
  for_each_slot(root, [&](std::string_view path, Slot& slot) { freeze(path, *slot); });
}

int64_t parameters_in(Module& module, Among among) {
  int64_t count = 0;
  for (const Parameter* parameter : parameters_of(module)) {
    if (among == Among::all || parameter->tensor.requires_grad()) count = checked_sum(count, parameter->count);
  }
  return count;
}

}  // namespace

Chunk::Chunk(Rank& rank, const Span& layers) : span(layers), rank_(rank) {
  const Architecture& model = rank.model;
  const int64_t vocabulary = ceil_div(model.vocabulary, rank.degrees.tensor);
  const auto add_table = [&](std::string_view name, int64_t rows) {
    return add_parameter(rank.runtime, name, {{rows, model.hidden}, rank.options.dtype}, Parameter::Kind::embedding);
  };
  if (span.is_first && model.vision) add_tower(*model.vision);
  if (span.is_first || (span.is_last && rank.options.draft_layers > 0))
    words_ = add_table("embedding.word_embeddings.weight", vocabulary);
  if (span.is_first && model.positions > 0 && model.rotary_width == 0)
    positions_ = add_table("embedding.position_embeddings.weight", model.positions);
  for (int64_t layer = span.first_layer; layer < span.first_layer + span.layers; ++layer) {
    Slot made = std::make_unique<Layer>(rank, kind_of(model, layer));
    layers_.push_back(add_child("decoder.layers." + std::to_string(layer), std::move(made)).get());
  }
  if (span.is_last) add_head(vocabulary);
  freeze_for_adapters(*this, rank.options);
  if (!rank.options.adapters) return;
  // PEFT trains a copy of a whole module, and keeps the original.
  const bool has_own_head = head_ && !head_->parameters.empty();
  for (const Tensor& weight : {words_, has_own_head ? head_->parameters.front().tensor : Tensor()}) {
    if (weight.requires_grad())
      add_parameter(rank.runtime, "original_module", weight.layout(), Parameter::Kind::buffer);
  }
}

// It is transformers' own, frozen, and whole on every tensor rank.
void Chunk::add_tower(const Architecture::Vision& vision) {
  static constexpr ModelCode code{.attention = AttentionKind::flash};
  const Blueprint plan{rank_.model, code, rank_.options.dtype, rank_.runtime};
  for (const auto* parts : {&vision.parts, &vision.idle_parts}) {
    for (const auto& part : *parts) {
      Module& module = *add_child(part.name, part.build(plan));
      if (parts == &vision.parts) tower_.push_back(&module);
      for (const Parameter* parameter : parameters_of(module)) parameter->tensor->requires_grad = false;
    }
  }
}

void Chunk::add_head(int64_t vocabulary) {
  const Architecture& model = rank_.model;
  final_norm_ = add_child("decoder.final_layernorm", make_norm(rank_, model.hidden)).get();
  for (int64_t i = 0; i < rank_.options.draft_layers; ++i) {
    drafts_.push_back(i > 0 && rank_.options.repeats_draft
                          ? drafts_.front()
                          : add_child("mtp.layers." + std::to_string(i), std::make_unique<Draft>(rank_)).get());
  }
  if (rank_.options.scoring == Scoring::hidden_states) return;
  Linear::Plan head{.in = model.hidden, .out = vocabulary, .split = Linear::Split::columns, .is_head = true};
  if (model.scores > 0) head = {.in = model.hidden, .out = model.scores, .is_head = true};
  // On another stage, a tied head has a copy of its own.
  const Tensor shared = model.tied_head && model.scores == 0 ? words_ : Tensor();
  head_ = add_child("output_layer", std::make_unique<Linear>(rank_, head, shared)).get();
}

// The features are copied into the embeddings, so nothing of the tower's outlives this.
void Chunk::look_at_images(Pass pass) const {
  const auto grad_mode = no_grad(rank_.runtime);
  std::vector<Tensor> deep_features;
  pass.deep_features = &deep_features;
  Tensor features = pass.batch.pixels;
  for (Module* part : tower_) features = (*part)(features, pass);
}

Tensor Chunk::embed(const Tensor& ids, const Pass& pass) const {
  const int64_t shares = rank_.sequence_shares();
  Tensor x = embedding(words_, ids);
  if (pass.batch.pixels) look_at_images(pass);
  if (positions_) x = add(x, embedding(positions_, ids));
  x = contiguous(transpose(x, 0, 1));
  if (shares > 1) x = redistribute("scattered sequence", x, x.size(0) / shares, rank_, shares);
  x = dropout(x, rank_.model.residual_dropout);
  if (rank_.runtime.grad_enabled) x->requires_grad = true;  // or a checkpoint would give adapters no gradient
  return x;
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
  const Tensor embedded = span.is_first ? embed(input, pass) : input;
  if (const int64_t width = rank_.model.rotary_width; width > 0 && !angles_) {
    angles_ = rank_.runtime.empty({{embedded.size(0) * rank_.sequence_shares(), width}, DType::float32}, "rope angles");
  }
  Tensor x = run_layers(embedded, pass);
  if (!span.is_last) return x;
  x = (*final_norm_)(x, pass);
  if (rank_.options.scoring >= Scoring::logits) return score(x, pass);  // there are no labels to draft for
  const bool recomputes = rank_.options.recompute.layers == Recompute::Layers::uniform;
  Tensor ahead = x;
  Tensor draft_loss;
  for (Module* draft : drafts_) {
    const auto run = [draft, &pass](const Tensor& hidden) { return (*draft)(hidden, pass); };
    ahead = checkpoint(recomputes ? Checkpointing::reentrant : Checkpointing::off, run, ahead);
    const Tensor loss = score(ahead, pass);
    draft_loss = draft_loss ? add(draft_loss, loss) : loss;
  }
  const Tensor loss = score(x, pass);
  return draft_loss ? add(draft_loss, loss) : loss;
}

Tensor Chunk::score(const Tensor& hidden, Pass& pass) const {
  const auto part = counted_as(rank_.runtime, Part::logits);
  const Scoring scoring = rank_.options.scoring;
  if (scoring != Scoring::fused && scoring <= Scoring::logits)
    return score_logits((*head_)(hidden, pass), rank_.options);
  const int64_t shares = rank_.sequence_shares();
  const Tensor whole =
      shares > 1 ? redistribute("gathered sequence", hidden, hidden.size(0) * shares, rank_, shares) : hidden;
  if (scoring == Scoring::hidden_states) return total(to(contiguous(transpose(whole, 0, 1)), DType::float32));
  const std::vector<Parameter*> own = parameters_of(*head_);
  const Tensor weight = own.empty() ? words_ : own.front()->tensor;
  if (scoring == Scoring::two_words) {
    return total(linear(whole, embedding(weight, rank_.runtime.empty({{2}, DType::int64}, "two words")), {}));
  }
  if (const int64_t chunk = rank_.options.token_scores.chunk_tokens; chunk > 0)
    return score_hidden_states(whole, weight, chunk);
  return policy_in_kernel(reshape(whole, {whole.size(0) * whole.size(1), whole.size(2)}), weight);
}

LayerKind kind_of(const Architecture& model, int64_t layer) {
  return {.is_sparse = model.experts.count > 0 && model.experts.in_layer[layer],
          .recurs = !model.mixers.empty() && model.mixers[layer].kind == Mixer::Kind::recurrent};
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

int64_t count_parameters(Runtime& runtime, const Architecture& model, Options options, Among among) {
  options.degrees = {};
  Rank whole(runtime, model, options);
  Chunk ends(whole, {.is_first = true, .is_last = true});
  int64_t count = parameters_in(ends, among);
  std::map<LayerKind, int64_t> layers_of_kind;
  for (int64_t layer = 0; layer < model.layers; ++layer) ++layers_of_kind[kind_of(model, layer)];
  for (const auto& [kind, layers] : layers_of_kind) {
    Layer layer(whole, kind);
    freeze_for_adapters(layer, options);
    count = checked_sum(count, checked_product(layers, parameters_in(layer, among)));
  }
  return count;
}

}  // namespace willfit::megatron

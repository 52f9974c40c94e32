#include "engines/rank_weights.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "base/text.h"
#include "models/blocks/vision.h"
#include "models/causal_lm.h"
#include "models/packing.h"

namespace willfit {
namespace {

constexpr int64_t weights_for_a_scale = 64;  // bitsandbytes' block

// Matrices that every rank holds whole: routers, the narrowing half of latent attention, and learned positions.
constexpr std::string_view replicated_modules =
    "gate router shared_expert_gate q_a_proj kv_a_proj_with_mqa kv_proj fc1_latent_proj fc2_latent_proj wpe "
    "embed_positions per_layer_input_gate per_layer_projection";

// A parameter, and what its path says of it.
struct Found {
  Found(std::string_view module_path, const Parameter& found)
      : path(module_path), parameter(found), in_tower(is_vision(path)) {
    for (const std::string& piece : split(path, ".")) {
      int64_t number = 0;
      if (!layer && std::from_chars(piece.data(), piece.data() + piece.size(), number).ec == std::errc())
        layer = number;
    }
  }

  std::string_view module() const { return path.substr(path.rfind('.') + 1); }
  bool is_under(std::string_view piece) const { return path.find(piece) != std::string_view::npos; }
  bool is_expert() const { return is_under(".experts"); }
  bool is_in_layer() const { return layer && !in_tower; }
  bool is_matrix() const { return parameter.kind == Parameter::Kind::matrix; }
  bool is_embedding() const { return parameter.kind == Parameter::Kind::embedding; }

  std::string_view path;
  const Parameter& parameter;
  bool in_tower;
  std::optional<int64_t> layer;
};

void for_each_parameter(const Architecture& model, const std::function<void(const Found&)>& visit) {
  Device device(largest_size);
  Context context(device, {}, nullptr);
  Runtime runtime(context);
  const ModelCode code{.experts = ModelCode::Experts::grouped};
  const Blueprint plan{model, code, DType::float32, runtime};
  CausalLm whole(plan);
  for_each_slot(whole, [&](std::string_view path, Slot& slot) {
    for (const Parameter& parameter : slot->parameters) {
      if (parameter.can_shard()) visit(Found(path, parameter));
    }
  });
}

// mxfp4.py: the kernels want each expert's slice padded.
Shape padded_for_mxfp4(const Shape& shape, std::string_view module) {
  constexpr int64_t hidden_step = 256;
  constexpr int64_t inner_step = 128;
  const bool is_down = module == "down_proj";
  return shape.with(-2, round_up(shape[-2], is_down ? hidden_step : 2 * inner_step))
      .with(-1, round_up(shape[-1], is_down ? inner_step : hidden_step));
}

class WeightLister {
 public:
  WeightLister(const Deployment& options, const Architecture& model, WeightHabits habits, RankWeights& out)
      : options_(options), model_(model), habits_(habits), out_(out) {}

  void add_target() {
    const int64_t first = model_.layers - layers_on_rank(options_, model_);
    const bool has_embedding = options_.pipeline_parallel == 1 || model_.tied_head || has_draft_layers();
    for_each_parameter(model_, [&](const Found& found) {
      if (found.in_tower ? !options_.loads_towers : found.layer.value_or(first) < first) return;
      if (found.is_embedding() && !found.in_tower && !has_embedding) return;
      const Shape shape = shape_on_rank(found);
      add(found, shape, format_of(found));
      add_lora_slots(found, shape);
      if (found.is_in_layer() && found.is_matrix()) note_shape(found, shape);
    });
    add_rotations(options_.rotary_rows);
  }

  // Each is like the model's last layer. A checkpoint may leave them out of its quantisation under either name.
  void add_own_layers() {
    is_draft_ = true;
    for_each_parameter(model_, [&](const Found& found) {
      if (!found.is_in_layer() || found.layer != model_.layers - 1) return;
      const size_t dot = found.path.find(text(".{}.", model_.layers - 1));
      const std::string_view rest = found.path.substr(std::min(found.path.find('.', dot + 1), found.path.size()));
      const WeightFormat* format = format_of(found);
      if (format && !(model_.packing->format_of(text("mtp.layers.0{}", rest)) &&
                      model_.packing->format_of(text("model.layers.{}{}", model_.layers, rest)))) {
        format = nullptr;
      }
      for (int64_t i = 0; i < model_.draft_layers; ++i) add(found, shape_on_rank(found), format);
    });
    add_plain("eh_proj", {model_.draft_layers * model_.hidden, 2 * model_.hidden});
  }

  void add_eagle(const Architecture& target) {
    is_draft_ = true;
    const bool is_third = options_.draft.kind == Draft::Kind::eagle3;
    for_each_parameter(model_, [&](const Found& found) {
      if (!found.is_in_layer()) return;
      const Shape shape = shape_on_rank(found);
      const bool reads_both = is_third && found.layer == 0 && has_word("q_proj k_proj v_proj", found.module());
      add(found, reads_both ? shape.with(-1, 2 * shape[-1]) : shape, format_of(found));
    });
    add_plain("fc", {model_.hidden, (is_third ? 3 : 2) * target.hidden});
    add_plain("lm_head", {ceil_div(options_.draft.vocabulary, options_.tensor_parallel), model_.hidden});
    add_rotations(0);
  }

  void add_draft_model() {
    is_draft_ = true;
    for_each_parameter(model_, [&](const Found& found) {
      if (!found.in_tower) add(found, shape_on_rank(found), format_of(found));
    });
    add_rotations(0);
  }

 private:
  bool has_draft_layers() const { return options_.draft.kind > Draft::Kind::lookup; }

  static bool is_replicated(const Found& found) {
    if (found.parameter.kind == Parameter::Kind::vector) return true;
    if (found.in_tower) return !found.layer;
    return has_word(replicated_modules, found.module()) || found.is_under(".router.") || found.is_under(".indexer") ||
           found.is_under(".compressor");
  }

  int64_t shards_of(const Found& found) const {
    if (is_replicated(found)) return 1;
    if (found.is_under(".mlp.") || found.is_under(".feed_forward.") || found.path == "lm_head") {
      return options_.mlp_ranks();
    }
    if (!found.is_in_layer() || !has_word("k_proj v_proj", found.module())) return options_.tensor_parallel;
    const int64_t heads = model_.mixers[std::min(found.layer.value_or(0), model_.layers - 1)].heads;
    return std::min(options_.tensor_parallel, heads > 0 ? heads : model_.key_heads);
  }

  Shape shape_on_rank(const Found& found) const {
    const Shape& whole = found.parameter.tensor.shape();
    if (whole.rank() == 0) return whole;
    const auto divided = [&](int axis, int64_t shards) { return whole.with(axis, ceil_div(whole[axis], shards)); };
    if (!found.is_expert()) return divided(0, shards_of(found));
    if (options_.keeps_experts_whole || whole.rank() < 3) return divided(0, options_.expert_ranks());
    return divided(found.module() == "down_proj" ? -1 : -2, options_.expert_ranks());
  }

  const WeightFormat* format_of(const Found& found) const {
    const bool can_pack = found.is_matrix() && (found.parameter.tensor.shape().rank() == 2 || found.is_expert());
    return model_.packing && can_pack ? model_.packing->format_of(found.path) : nullptr;
  }

  bool is_bitsandbytes(const Found& found, const WeightFormat* format) const {
    if (model_.packing) return format && format->kind == WeightFormat::Kind::bitsandbytes && format->bits == 4;
    return options_.bitsandbytes_4bit && found.is_matrix() && found.is_in_layer() &&
           !has_word("gate router conv1d shared_expert_gate", found.module());
  }

  void push(const std::string& name, const Layout& layout, bool is_in_layer) {
    out_.list.push_back({.name = is_draft_ ? "draft " + name : name,
                         .layout = layout,
                         .is_the_models = !is_draft_,
                         .is_in_layer = is_in_layer && !is_draft_,
                         .is_draft = is_draft_});
  }

  void add_plain(const std::string& name, const Shape& shape) {
    if (shape.elements() > 0) push(name, {shape, options_.dtype}, false);
  }

  void add(const Found& found, const Shape& shape, const WeightFormat* format) {
    const std::string path(found.path);
    const std::string name = found.parameter.name.empty() ? path : text("{}.{}", path, found.parameter.name);
    const bool can_offload = found.is_matrix() && found.is_in_layer();
    if (is_bitsandbytes(found, format)) {
      const DType scales = habits_.unpacks_scales ? DType::float32 : DType::uint8;
      push(name, {{ceil_div(shape.elements(), 2), 1}, DType::uint8}, true);
      push(name + ".absmax", {{ceil_div(shape.elements(), weights_for_a_scale)}, scales}, true);
    } else if (format) {
      const bool is_padded = format->kind == WeightFormat::Kind::mxfp4 && found.is_expert();
      for (const StoredTensor& part :
           stored_tensors(*format, is_padded ? padded_for_mxfp4(shape, found.module()) : shape)) {
        push(text("{}.{}", path, part.name), part.layout, can_offload);
      }
      out_.shapes.has_mxfp4_experts |= is_padded;
      out_.shapes.quantizes_inputs |= format->activation_bits <= 8;
    } else {
      push(name, {shape, options_.dtype}, can_offload);
    }
  }

  void add_lora_slots(const Found& found, const Shape& shape) {
    if (options_.lora_rank == 0 || shape.rank() != 2 || found.in_tower || found.is_expert()) return;
    const Layout slots{{options_.lora_slots, options_.lora_rank, shape[0] + shape[1]}, options_.dtype};
    out_.list.push_back({.name = text("{}.lora_stacked", found.path), .layout = slots, .is_the_models = false});
  }

  void add_rotations(int64_t rows) {
    if (model_.rotary_width == 0) return;
    const Layout table{{std::max(model_.positions, rows), model_.rotary_width},
                       habits_.rotates_in_float ? DType::float32 : options_.dtype};
    out_.list.push_back(
        {.name = "rotary_emb.cos_sin_cache", .layout = table, .is_the_models = false, .is_draft = is_draft_});
  }

  void note_shape(const Found& found, const Shape& shape) {
    LayerShapes& shapes = out_.shapes;
    const std::string_view module = found.module();
    if (has_word("gate_proj gate_up_proj input_linear", module)) shapes.has_gated_mlp = true;
    if (module == "kv_b_proj") shapes.expanded_latent = shape[0];
    if (found.layer != recurrent_layer_.value_or(found.layer.value_or(0))) return;
    if (module.starts_with("in_proj")) {
      recurrent_layer_ = found.layer;
      shapes.has_delta_rule = module != "in_proj";
      shapes.recurrent_input += shape[0];
    } else if (module == "out_proj") {
      shapes.recurrent_output = ceil_div(shape[-1], options_.tensor_parallel);
    }
  }

  const Deployment& options_;
  const Architecture& model_;
  WeightHabits habits_;
  RankWeights& out_;
  bool is_draft_ = false;
  std::optional<int64_t> recurrent_layer_;  // the first, which stands for all
};

}  // namespace

RankWeights weights_on_rank(const Deployment& options, const Architecture& model, WeightHabits habits) {
  RankWeights weights;
  WeightLister target(options, model, habits, weights);
  target.add_target();
  const Draft& draft = options.draft;
  if (draft.kind == Draft::Kind::own_layers) target.add_own_layers();
  if (!draft.model) return weights;
  Deployment plain = options;
  plain.bitsandbytes_4bit = false;
  WeightLister other(plain, *draft.model, habits, weights);
  if (draft.kind == Draft::Kind::model) {
    other.add_draft_model();
  } else {
    other.add_eagle(model);
  }
  return weights;
}

Memory& LoadedWeights::lasting_memory() const {
  Context& card = process_.runtime.context();
  return options_.sleep_mode ? card.direct() : card;
}

void LoadedWeights::load(const EngineWeight& weight) {
  Trace* trace = process_.runtime.context().trace();
  const Label label{.owner = trace ? trace->add_name(text("{} {}", engine_, weight.name)) : 0, .part = Part::weights};
  if (weight.is_in_layer && offloaded_bytes_ < options_.offloaded_bytes) {
    offloaded_bytes_ += weight.layout.bytes();
    offloaded_.push_back(process_.runtime.empty_in(process_.host.pinned(), weight.layout, label));
  } else {
    on_card_.push_back(process_.runtime.empty_in(lasting_memory(), weight.layout, label));
  }
}

void LoadedWeights::move_to_host() {
  for (const Tensor& tensor : on_card_) tensor.move_to(process_.host.pinned());
}

void LoadedWeights::release() {
  for (const Tensor& tensor : on_card_) tensor.release_memory();
}

void LoadedWeights::bring_back() {
  for (const Tensor& tensor : on_card_) tensor.move_to(lasting_memory());
}

bool splits_evenly(const Architecture& model, int64_t cards) {
  return model.heads % cards == 0 && std::ranges::all_of(model.mixers, [&](const Mixer& mixer) {
           return mixer.kind != Mixer::Kind::attention || mixer.heads % cards == 0 || cards % mixer.heads == 0;
         });
}

}  // namespace willfit

#include "loops/load.h"

#include <algorithm>

#include "loops/forward.h"
#include "methods/checkpointing.h"
#include "models/blocks/vision.h"
#include "parallel/tensor_parallel.h"

namespace willfit {
namespace {

void train_only(CausalLm& model, const std::vector<std::string>& paths) {
  for (const Parameter* parameter : parameters_of(model)) parameter->tensor->requires_grad = false;
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    for (const Parameter& parameter : slot->parameters) {
      if (!parameter.can_train() && parameter.kind != Parameter::Kind::tied) continue;
      const std::string name = std::string(path).append(".").append(parameter.name);
      if (std::ranges::binary_search(paths, path) || std::ranges::binary_search(paths, name)) {
        parameter.tensor->requires_grad = true;
      }
    }
  });
}

}  // namespace

LoadedModel::LoadedModel(const Job& job, Process& process, Role role, std::string_view prefix)
    : shapes(local_shapes(job.architecture, job.parallelism.tensor)),
      plan{shapes, job.code, job.loading.dtype, process.runtime},
      model(plan),
      strategy(make_strategy(job.parallelism, model, process)),
      job_(job),
      loading_(job.loading),
      process_(process) {
  Trace* trace = process.watched().trace();
  if (loading_.quantization) quantize(model, *loading_.quantization);
  if (loading_.packed) load_packed(model, *loading_.packed);
  for (const Parameter* parameter : parameters_of(model)) summary.parameters += parameter->count;
  join_across_ranks(model, job.parallelism.tensor);
  name_in_trace(model, trace, prefix);
  bring_in();
  if (role == Role::trained) {
    cast_base();
    apply_methods();
  }
  if (Slot loss = make_head_loss(model, job)) model.set_loss(std::move(loss));
  name_in_trace(model, trace, prefix);
  if (loading_.place == Loading::Place::card) strategy->load(true);  // the adapters
  if (role == Role::trained) {
    if (loading_.returns_embeddings_to_bfloat16) cast_embeddings(model, DType::bfloat16, host());
    const std::string_view spared = job.lora && job.lora->spares_magnitudes ? magnitudes_name : "";
    if (loading_.trained_dtype) cast_trained_parameters(model, *loading_.trained_dtype, host(), spared);
  }
  if (loading_.empties_cache_at_end) process.runtime.context().empty_cache();
  summarize();
}

Memory& LoadedModel::host() const {
  return loading_.place == Loading::Place::first_rank ? process_.host.first_rank() : process_.host.each_rank();
}

void LoadedModel::bring_in() {
  if (loading_.place == Loading::Place::host || loading_.place == Loading::Place::first_rank) {
    load_to_host();
    return;
  }
  const bool on_one_card = loading_.place == Loading::Place::card && !job_.parallelism.as<DeviceMap>();
  if (loading_.warm_up && on_one_card) warm_up(*loading_.warm_up);
  strategy->load(loading_.from_checkpoint);
}

// A weight is quantised on the card and then sent to the host. Its scales stay behind.
void LoadedModel::load_to_host() {
  const bool maps =
      loading_.maps_checkpoint && loading_.from_checkpoint && loading_.dtype == job_.architecture.checkpoint_dtype;
  for_each_slot(model, [&](std::string_view, Slot& slot) {
    const bool is_packed =
        loading_.quantization && !slot->parameters.empty() && slot->parameters.front().kind == Parameter::Kind::packed;
    if (is_packed) slot->load();
    for (const Parameter& parameter : slot->parameters) {
      if (parameter.can_shard()) parameter.tensor.move_to(maps && !is_packed ? process_.host.mapped() : host());
    }
  });
}

// modeling_utils.py: caching_allocator_warmup.
void LoadedModel::warm_up(const Loading::WarmUp& rule) {
  Runtime& runtime = process_.runtime;
  int64_t bytes = 0;
  for (const Parameter* parameter : parameters_of(model)) {
    const int64_t size =
        rule.sized_as_packed ? parameter->tensor.layout().bytes() : parameter->count * size_of(loading_.dtype);
    if (parameter->kind != Parameter::Kind::buffer) bytes = checked_sum(bytes, size);
  }
  const auto free = static_cast<double>(runtime.context().device().free_bytes());
  const int64_t cap = std::max<int64_t>(static_cast<int64_t>(free * rule.share_of_free) - rule.margin, 0);
  const auto part = counted_as(runtime, Part::weights);
  runtime.scratch(std::min(bytes, cap) / rule.divisor, "block reserved for loading");
}

void LoadedModel::cast_base() {
  const auto cast_embeddings_and_norms = [&](DType dtype) {
    cast_embeddings(model, dtype, host());
    cast_norms(model, dtype, host());
  };
  if (loading_.widens_embeddings_and_norms) cast_embeddings_and_norms(DType::float32);
  upcast(model, loading_.upcast, host());
  if (loading_.empties_cache_after_upcast) process_.runtime.context().empty_cache();
  if (loading_.narrows_them_again) cast_embeddings_and_norms(loading_.dtype);
  if (loading_.upcasts_again) upcast(model, Upcast::all_unquantized, host());
}

void LoadedModel::apply_methods() {
  if (job_.lora) summary.lora = apply_lora(model, *job_.lora);
  if (job_.trained_paths) train_only(model, *job_.trained_paths);
  // These leave the head to AdamW, as they do the embeddings.
  if (job_.optimizer.kind == OptimizerKind::muon || projects(job_.optimizer.kind)) {
    for (Parameter* parameter : parameters_of(*model.head)) {
      if (parameter->kind == Parameter::Kind::matrix) parameter->kind = Parameter::Kind::embedding;
    }
  }
  for (const Module::Child& part : model.children) {
    if (!job_.generation && !(job_.freezes_vision && is_vision(part.name))) continue;
    for (const Parameter* parameter : parameters_of(*part.slot)) parameter->tensor->requires_grad = false;
  }
  tile_mlps(model, job_.mlp_tiles);
  if (job_.checkpoints_inside_layers) checkpoint_inside_layers(model);
  enable_checkpointing(model, job_.checkpointing, job_.selection);
  round_operands(model, job_.rounding, job_.rounds_in_head);
  // Dynamo cuts a whole model at DDP's buckets, here taken as its layers.
  const bool is_cut = job_.compilation.is_on() && job_.parallelism.ranks > 1 && !job_.parallelism.as<Zero>();
  if (job_.compilation.extent == Compilation::Extent::layers || is_cut) compile_layers(model);
  if (job_.inputs_require_grad) enable_input_gradients(model);
}

void LoadedModel::summarize() {
  for (const Parameter* parameter : parameters_of(model)) {
    summary.weight_bytes += parameter->tensor.layout().bytes();
    if (parameter->kind == Parameter::Kind::packed) summary.packed_parameters += parameter->count;
    if (!parameter->tensor.requires_grad()) {
      summary.frozen_bytes += parameter->tensor.layout().bytes();
      continue;
    }
    summary.trained_parameters += parameter->count;
    if (parameter->tensor.dtype() == DType::float16) summary.trains_float16 = true;
  }
  const auto trains = [](const Parameter* parameter) { return parameter->tensor.requires_grad(); };
  summary.trains_vision = std::ranges::any_of(model.children, [&](const Module::Child& part) {
    return is_vision(part.name) && std::ranges::any_of(parameters_of(*part.slot), trains);
  });
  if (job_.whole_parameters == 0) return;
  summary.parameters = job_.whole_parameters;
  if (!job_.lora) summary.trained_parameters = summary.parameters;
}

}  // namespace willfit

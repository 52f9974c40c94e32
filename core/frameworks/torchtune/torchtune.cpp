// torchtune's recipes, and _cli/run.py and config/_utils.py for its command line.
#include "frameworks/torchtune/torchtune.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/loaders.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/tensor_split.h"
#include "frameworks/trainer/trainer.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

constexpr std::string_view harmless_in_tune =
    "checkpointer.* collate_fn cudnn_deterministic_mode dataset.* epochs fake_quant_after_n_steps kd_ratio "
    "loss.beta loss.gamma loss.ignore_index loss.label_smoothing low_cpu_ram lr_scheduler.* max_steps_per_epoch "
    "metric_logger.* model.attn_dropout model.lora_alpha model.norm_eps model.rope_base model.scale_factor "
    "optimizer.betas optimizer.eps optimizer.lr optimizer.weight_decay profiler.* quantizer.groupsize "
    "ref_checkpointer.* shuffle teacher_checkpointer.* tokenizer.*";

constexpr std::string_view known_recipes =
    "full_finetune_single_device full_finetune_distributed lora_finetune_single_device lora_finetune_distributed "
    "lora_dpo_single_device lora_dpo_distributed full_dpo_distributed knowledge_distillation_single_device "
    "knowledge_distillation_distributed qat_distributed qat_lora_finetune_distributed";

bool is_true(Reader& reader, std::string_view key) { return reader.settings.flag(key).value_or(false); }
bool has_part(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

std::string written_recipe(const Command& command) {
  if (command.program.size() < 2) return {};
  const std::string name = file_name(command.program[1]);
  return name.ends_with(".py") ? name.substr(0, name.size() - 3) : name;
}

std::string likely_recipe(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string method = has_part(component_at(settings, "model"), "lora_") ? "lora" : "full";
  const char* spread = reader.job.parallelism.ranks > 1 ? "distributed" : "single_device";
  if (settings.has("teacher_model._component_")) return text("knowledge_distillation_{}", spread);
  if (has_part(component_at(settings, "quantizer"), "QAT")) {
    return method == "lora" ? "qat_lora_finetune_distributed" : "qat_distributed";
  }
  if (!has_word("DPOLoss RSOLoss IPOLoss", component_at(settings, "loss")))
    return text("{}_finetune_{}", method, spread);
  return text("{}_dpo_{}", method, method == "full" ? "distributed" : spread);
}

void read_tune_dtype(Reader& reader) {
  const Named setting = reader.out.names.dtype = reader.settings.named("dtype");
  const std::string name = reader.settings.choice("dtype", "bf16 fp16 fp32").value_or("fp32");
  reader.job.loading.dtype = name == "fp32" ? DType::float32 : DType::bfloat16;
  if (name == "fp16") reader.refuse(setting, "torchtune's recipes do not train in fp16.", "Set dtype to bf16 or fp32.");
  if (name == "bf16" && reader.out.gpu.compute_capability < 80) {
    reader.refuse(setting, "This card has no bf16, and torchtune checks for it.", "Set dtype to fp32.");
  }
  if (const std::string device = reader.settings.word("device").value_or("cuda"); !device.starts_with("cuda")) {
    throw NotModelled(text("the device {} is not modelled", device), reader.settings.named("device").where);
  }
}

void read_tune_optimizer(Reader& reader) {
  using enum OptimizerKind;
  Settings& settings = reader.settings;
  OptimizerOptions& optimizer = reader.job.optimizer;
  const Named setting = reader.out.names.optimizer = settings.named("optimizer._component_");
  const std::string name = component_at(settings, "optimizer");
  const bool is_torchaos = has_part(settings.spelling(setting.name), "torchao");
  const bool fuses = is_true(reader, "optimizer.fused");
  const bool loops = settings.flag("optimizer.foreach") == false || settings.flag("optimizer.fused") == false;
  const std::array<std::pair<std::string_view, OptimizerKind>, 6> kinds{{
      {"AdamW Adam", fuses                                            ? adamw_fused
                     : loops && !is_true(reader, "optimizer.foreach") ? adamw_loop
                                                                      : adamw_foreach},
      {"AdamW8bit Adam8bit", is_torchaos ? torchao_8bit : adam_8bit},
      {"AdamW4bit Adam4bit", torchao_4bit},
      {"PagedAdamW8bit PagedAdam8bit", paged_adam_8bit},
      {"PagedAdamW PagedAdam PagedAdamW32bit PagedAdam32bit", paged_adam_32bit},
      {"SGD", sgd},
  }};
  const auto found = std::ranges::find_if(kinds, [&](const auto& kind) { return has_word(kind.first, name); });
  if (name.empty()) return reader.need(setting.name, "torch.optim.AdamW");
  if (found == kinds.end()) throw NotModelled(text("the optimizer {} is not modelled yet", name), setting.where);
  optimizer.kind = found->second;
  if (!is_plain_adam(optimizer.kind) && fuses) {
    reader.refuse(settings.named("optimizer.fused"), text("{} takes no argument fused.", name), "Remove it.");
  }
  reader.job.clips = settings.is_on("clip_grad_norm") && settings.spelling("clip_grad_norm") != "None";
  settings.skip("clip_grad_norm");
}

void read_step_in_backward(Reader& reader, const std::string& recipe) {
  Job& job = reader.job;
  const Named setting = reader.settings.named("optimizer_in_bwd");
  const bool has_it = recipe.starts_with("full_finetune") || recipe == "qat_distributed";
  if (has_it) reader.out.names.step_in_backward = setting;
  if (!is_true(reader, setting.name)) return;
  if (!has_it) return reader.ignore(setting, text("{} does not read optimizer_in_bwd.", recipe), "Remove it.");
  job.optimizer.steps_in_backward = true;
  if (job.accumulation > 1) {
    reader.refuse(setting, "A step inside backward leaves no gradients to accumulate.",
                  "Set gradient_accumulation_steps to 1, or optimizer_in_bwd to False.");
  }
  if (job.clips) {
    reader.refuse(setting, "A step inside backward leaves no gradients to clip.",
                  "Set clip_grad_norm to null, or optimizer_in_bwd to False.");
  }
}

void read_tune_checkpointing(Reader& reader, const std::string& recipe) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const Named setting = reader.out.names.checkpointing = settings.named("enable_activation_checkpointing");
  const bool is_asked = is_true(reader, setting.name);
  const bool has_modes = has_word("full_finetune_distributed qat_distributed", recipe);
  const auto mode = has_modes ? settings.choice("ac_mode", "full selective none") : std::nullopt;
  const int64_t every = has_modes ? settings.count("ac_option", 0, 1 << 16).value_or(1) : 1;
  if (is_asked && mode) {
    reader.ignore(setting, "With ac_mode set as well, torchtune applies neither kind of checkpointing.",
                  "Set ac_mode to null, or enable_activation_checkpointing to False.");
  }
  reader.out.asks_for_checkpointing = is_asked;
  reader.out.checkpointing_if_on = mode ? Checkpointing::off : Checkpointing::non_reentrant;
  if (mode ? !is_asked && mode != "none" : is_asked) job.checkpointing = Checkpointing::non_reentrant;
  if (mode == "selective") job.selection.every = std::max<int64_t>(every, 1);

  const Named offload = settings.named("enable_activation_offloading");
  if (!is_true(reader, offload.name)) return;
  job.offloads = Job::Offloads::saved_tensors;
  if (!is_asked) reader.refuse(offload, "torchtune offloads activations only with checkpointing.", "Turn that on too.");
}

void read_tune_loss(Reader& reader, const TuneHabits& habits, const std::string& recipe) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  OuterLoss& loop = job.recipe.emplace(OuterLoss{.widens_in_model = true});
  const Named setting = settings.named("loss._component_");
  const std::string name = component_at(settings, "loss");
  if (has_part(recipe, "dpo")) {
    job.preference =
        Preference{.reference = job.lora ? Preference::Reference::adapters_off : Preference::Reference::second_model};
    loop.divides_logits = habits.scores_with_temperature;
    if (name == "SimPOLoss") throw NotModelled("SimPO is not modelled yet under torchtune", setting.where);
    return;
  }
  loop.shifts_logits = habits.shifts_logits;
  if (!habits.shifts_logits) reader.out.names.loss = setting;
  if (name == "CEWithChunkedOutputLoss") {
    loop.chunks = settings.count("loss.num_output_chunks", 1, 1 << 10).value_or(8);
    loop.shifts_logits = false;
  } else if (!name.empty() && name != "CrossEntropyLoss") {
    throw NotModelled(text("the loss {} is not modelled yet", name), setting.where);
  }
}

void read_tune_sharding(Reader& reader, const TuneHabits& habits, const std::string& recipe) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  if (!recipe.ends_with("distributed")) {
    job.loading.place = Loading::Place::card;
    return;
  }
  const Named degree = settings.named("tensor_parallel_dim");
  if (recipe == "full_finetune_distributed") {
    const bool has_plan = !component_at(settings, "tensor_parallel_plan").empty();
    const int64_t ranks = settings.count(degree.name, 1, 1 << 10).value_or(1);
    if (ranks > 1 && !has_plan) reader.refuse(degree, "Tensor parallelism needs a plan.", "Set tensor_parallel_plan.");
    if (ranks > 1 && job.optimizer.kind == OptimizerKind::adamw_fused) {
      reader.refuse(degree, "torchtune does not split tensors under a fused optimizer.",
                    "Set optimizer.fused to False.");
    }
    split_tensors(reader, degree, {.ranks = ranks});
  }
  const std::vector<std::string> apart = settings.words("custom_sharded_layers");
  const bool wraps_ends = std::ranges::count(apart, "tok_embeddings") > 0 && std::ranges::count(apart, "output") > 0;
  if (!wraps_ends && !apart.empty()) reader.leave_out(settings.named("custom_sharded_layers"));
  reader.out.names.sharding = settings.named("fsdp_reshard_after_forward");
  const Fsdp fsdp{.version = habits.has_fsdp2 ? 2 : 1,
                  .wraps_adapters = !habits.has_fsdp2 && job.lora,
                  .wraps_embeddings = wraps_ends,
                  .wraps_head_alone = true,
                  .wraps_checkpoints = habits.has_fsdp2,
                  .group = job.parallelism.ranks / job.parallelism.tensor.ranks,
                  .starts_empty = true,
                  .loss_is_outside = true,
                  .reshards = settings.flag(reader.out.names.sharding.name).value_or(true),
                  .reshards_head = true,
                  .reshards_root = habits.has_fsdp2 && reader.version("torch") >= Version{2, 8},
                  .backward_prefetch = Fsdp::Prefetch::before_backward,
                  .reduces_every_micro_batch = true,
                  .offloads = is_true(reader, "fsdp_cpu_offload")};
  const bool is_unsharded = fsdp.group == 1 && job.parallelism.tensor.ranks > 1;
  job.loading.place = habits.has_fsdp2 ? Loading::Place::shards : Loading::Place::first_rank;
  job.parallelism.kind = fsdp;
  if (is_unsharded) job.parallelism.kind = Replicas{.reduces = false};
}

void read_tune_rows(Reader& reader, const TuneHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const Named packing = settings.named("dataset.packed");
  job.rows.packed = job.rows.fill_cap = is_true(reader, packing.name) && !job.preference;
  job.rows.may_differ = !job.rows.packed;
  const Named length = settings.named(habits.caps_rows_in_dataset ? "dataset.max_seq_len" : "tokenizer.max_seq_len");
  std::optional<int64_t> cap = settings.count(length.name, 1, most_tokens);
  if (!cap && habits.caps_rows_in_dataset && component_at(settings, "dataset").starts_with("alpaca")) cap = 512;
  if (!cap && job.rows.packed) reader.refuse(packing, "Packing needs a length.", text("Set {}.", length.name));
  if (!cap && !reader.request.longest_row) {
    constexpr int64_t usual_row = 2048;
    job.rows.tokens = std::min(usual_row, job.architecture.positions);
    reader.out.names.length = length;
    limit_tokens(job.rows_of(job.batch_size), job.rows.tokens, reader.out.names.batch_size);
    reader.assume(text("Nothing caps a row, so the longest has {} tokens. Give yours with --longest-row, or set {}.",
                       with_commas(job.rows.tokens), length.name));
  } else {
    read_row_length(reader, length, cap);
  }
  if (job.rows.tokens > job.architecture.positions) {
    reader.refuse(length, text("The model takes at most {} tokens.", with_commas(job.architecture.positions)),
                  text("Lower {}.", length.name));
  }
  if (!job.rows.packed) return;
  const bool flexes = habits.has_flex_attention && reader.out.gpu.compute_capability >= 75;
  if (job.recipe) job.recipe->makes_block_mask = flexes;
  job.code.boolean_masks = !flexes;
  if (flexes) reader.out.untraced_paths.emplace_back("FlexAttention");
  if (flexes && job.architecture.type == "gemma2") {
    reader.refuse(packing, "torchtune's Gemma 2 takes no block mask.", "Set dataset.packed to False.");
  }
}

void read_tune_compile(Reader& reader, const TuneHabits& habits) {
  Job& job = reader.job;
  if (!is_true(reader, "compile")) return;
  job.compilation.extent = Compilation::Extent::layers;  // old releases take the whole model, which adds one norm
  // `compile_loss` changes a chunked loss in place. It returns any other, and only distillation takes the result.
  job.loss.compiled = habits.compiles_loss && ((job.recipe && job.recipe->chunks > 0) || job.teacher);
  if (job.loading.quantization) job.loading.quantization->torchao = Quantization::Torchao::compiled;
}

void read_teacher(Reader& reader, const TuneHabits& habits) {
  Job teacher = reader.job;
  teacher.lora.reset();
  teacher.loading.quantization.reset();
  read_tune_model(reader, habits, "teacher_model", teacher);
  teacher.code.boolean_masks = reader.job.code.boolean_masks;
  if (teacher.architecture.vocabulary != reader.job.architecture.vocabulary) {
    throw BadInput(text("the teacher has {} words and the student {}", teacher.architecture.vocabulary,
                        reader.job.architecture.vocabulary),
                   reader.settings.named("teacher_model._component_").where);
  }
  reader.job.teacher = std::make_shared<const Job>(teacher);
  if (const Named loss = reader.settings.named("kd_loss._component_");
      !component_at(reader.settings, "kd_loss").starts_with("ForwardKL") && !loss.where.empty()) {
    reader.leave_out(loss);
  }
}

void read_qat(Reader& reader) {
  Job& job = reader.job;
  const Named setting = reader.settings.named("quantizer._component_");
  if (!component_at(reader.settings, "quantizer").starts_with("Int8DynActInt4WeightQAT")) reader.leave_out(setting);
  job.rounding = Rounding::fake_quantized;
  job.rounds_in_head = !job.lora && !job.architecture.tied_head;
  reader.out.untraced_paths.emplace_back("quantisation-aware training");
}

void check_recipe(Reader& reader, const Command& command, const std::string& recipe) {
  const Named model = reader.settings.named("model._component_");
  const bool wants_adapters = has_part(recipe, "lora") || recipe.starts_with("knowledge");
  if (wants_adapters && !reader.job.lora) {
    reader.refuse(model, text("{} trains adapters, and this builder adds none.", recipe), "Use its lora_ twin.");
  } else if (!wants_adapters && reader.job.lora) {
    reader.refuse(model, text("{} loads a checkpoint that has no adapters.", recipe), "Run a LoRA recipe.");
  }
  const Named ranks = reader.settings.named("launcher.nproc_per_node");
  if (recipe.ends_with("single_device") && reader.job.parallelism.ranks > 1) {
    reader.refuse(ranks, text("{} runs as one process.", recipe),
                  "Run the distributed recipe, or drop torchrun's flags.");
    reader.job.parallelism = {};
  } else if (recipe.ends_with("distributed") && !command.program.empty() && command.launcher_flags.empty()) {
    reader.refuse(ranks, text("{} must be started by torchrun.", recipe), "Put --nproc_per_node before the recipe.");
  }
}

bool is_tune_job(const Command& command, std::string_view script, const Settings& settings) {
  if (!command.program.empty() && command.program.front() == "tune" && !command.launcher.empty()) return true;
  return settings.has("model._component_") || has_word(known_recipes, script.substr(0, script.rfind('.')));
}

// `optimizer=NAME` stands for its `_component_`, and leaves the arguments.
void apply_tune_overrides(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const Settings before = settings;
  apply_overrides(reader, command);
  for (const std::string key : {"model", "teacher_model", "optimizer", "loss", "kd_loss", "dataset", "tokenizer"}) {
    const Settings::Setting* plain = settings.peek(key);
    if (!plain || !plain->value.get<std::string>()) continue;
    const Settings::Setting component = *plain;
    settings.drop_value(key);
    const Named own = before.named(key + "._component_");
    if (own.where != "--set" && !settings.has(own.name)) settings.add(own.name, component.value, component.where);
    for (const Settings::Setting& argument : before.below(key)) {
      if (!settings.peek(argument.name)) settings.add(argument.name, argument.value, argument.where);
    }
  }
}

void prepare_tune(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const bool has_config = settings.has("model._component_") && !reader.request.files.empty();
  apply_tune_overrides(reader, command);
  const Named config = settings.named("config");
  const std::string name = settings.word(config.name).value_or("");
  if (!name.empty() && !has_config && !add_config(reader, name, "") &&
      !add_stock_tune_config(reader, name, config.where) && !settings.has("model._component_")) {
    throw BadInput(
        text("{} is neither a file here nor a config of torchtune's that willfit knows. Copy it with tune cp, "
             "and give the file",
             name),
        config.where);
  }
  interpolate(settings, "", [&](const std::string& variable) { return reader.variable(variable); });
  if (!command.program.empty()) return;
  const auto is_single = [](const std::string& path) { return has_part(file_name(path), "single_device"); };
  if (std::ranges::any_of(reader.request.files, is_single) || has_part(settings.spelling("recipe"), "single_device")) {
    settings.set_default("launcher.nproc_per_node", 1);
  }
}

void read_tune(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const TuneHabits habits = tune_habits(reader.out.stack);
  const std::string recipe = tune_recipe(reader, command);
  if (!settings.has("recipe") && recipe != written_recipe(command)) {
    reader.assume(text("The recipe was taken to work as {} does. For another, add --set recipe=NAME.", recipe));
  }
  read_cuda_setup(reader, trainer_habits(reader.out.stack, "llama"));
  read_tune_dtype(reader);
  read_tune_model(reader, habits, "model", job);
  check_recipe(reader, command, recipe);
  reader.out.names.batch_size = settings.named("batch_size");
  reader.out.names.accumulation = settings.named("gradient_accumulation_steps");
  job.batch_size = settings.count("batch_size", 1, most_rows).value_or(1);
  if (!settings.has("batch_size")) reader.need("batch_size", "ROWS");
  job.accumulation = settings.count("gradient_accumulation_steps", 1, most_rows).value_or(1);
  job.resumes = is_true(reader, "resume_from_checkpoint");
  // The optimizer is saved after each epoch but the last.
  job.saving = {.with_optimizer = is_knowable(settings, "epochs") && settings.number("epochs") > 1,
                .file_bytes = largest_size};
  read_tune_optimizer(reader);
  reader.stop_if_missing();
  read_step_in_backward(reader, recipe);
  read_tune_checkpointing(reader, recipe);
  read_tune_loss(reader, habits, recipe);
  read_tune_sharding(reader, habits, recipe);
  read_tune_rows(reader, habits);
  if (recipe.starts_with("knowledge")) read_teacher(reader, habits);
  if (recipe.starts_with("qat")) read_qat(reader);
  read_tune_compile(reader, habits);
}

}  // namespace

std::string tune_recipe(Reader& reader, const Command& command) {
  std::string name = reader.settings.choice("recipe", known_recipes).value_or(written_recipe(command));
  if (has_word(known_recipes, name)) return name;
  const bool is_users_own = command.program.size() < 2 || command.program[1].ends_with(".py");
  if (is_users_own && !reader.settings.has("policy_model._component_") && !reader.settings.has("max_new_tokens") &&
      !reader.settings.has("tasks")) {
    return likely_recipe(reader);
  }
  throw NotModelled(text("torchtune's recipe {}is not modelled yet.{} Fine-tuning, DPO, distillation and QAT are",
                         name.empty() ? "for this config " : name + " ", did_you_mean(name, split(known_recipes, " "))),
                    "the command");
}

const Framework torchtune{.name = "torchtune",
                          .harmless = harmless_in_tune,
                          .recognises = is_tune_job,
                          .read = read_tune,
                          .prepare = prepare_tune};

}  // namespace willfit

// torchtitan's train.py, trainer.py, config/*.py and models/*/infra/parallelize.py.
#include "frameworks/torchtitan/torchtitan.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/tensor_split.h"
#include "frameworks/trainer/trainer.h"
#include "models/blocks/sorted_experts.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

bool is_enabled(Reader& reader, std::string_view key) { return reader.settings.flag(key).value_or(false); }

// A list of TOML, or words that the command line joins with commas.
std::vector<std::string> listed(Settings& settings, std::string_view key) {
  return split(join(settings.words(key), ","), ",");
}

struct Degrees {
  int64_t replicas = 1;
  int64_t shards = 1;
  int64_t context = 1;
  int64_t tensor = 1;
};

class TitanReader {
 public:
  explicit TitanReader(Reader& reader)
      : reader_(reader),
        settings_(reader.settings),
        job_(reader.job),
        names_(reader.out.names),
        habits_(titan_habits(reader.out.stack)) {}

  void read() {
    read_cuda_setup(reader_, trainer_habits(reader_.out.stack, "llama"));
    job_.recipe = OuterLoss{};
    const Settings::Setting* saver = settings_.peek("checkpointer");
    job_.saves = is_enabled(reader_, settings_.named("checkpoint.enable checkpoint.enable_checkpoint").name) ||
                 (saver != nullptr && !saver->value.is_null());
    job_.loading.from_checkpoint = false;
    job_.loading.place = Loading::Place::shards;
    names_.dtype = settings_.named("training.dtype");
    if (settings_.choice("training.dtype", "float32 bfloat16") == "bfloat16") job_.loading.dtype = DType::bfloat16;
    read_rows();
    const Flavor flavor = read_flavor(reader_, habits_);
    read_degrees();
    read_experts(flavor);
    read_sharding();
    read_accumulation();
    read_optimizer();
    if (habits_.has_config_functions) read_optimizer_groups();
    if (habits_.compiles_regions) {
      read_compiled_regions();
    } else {
      read_compile();
    }
    if (habits_.has_config_functions) read_loss();
    if (habits_.captures_graphs) read_graphs();
    read_checkpointing();
    read_converters();
    read_validation();
    if (habits_.has_config_functions) list_unknown_fields();
  }

 private:
  // Before 0.1, the settings of [parallelism] lay in [training] and [experimental].
  Named spreading(std::string_view name, std::string_view old_section) const {
    const std::string now = text("parallelism.{}", name);
    const std::string then = text("{}.{}", old_section, name);
    return renamed(now, then, habits_.has_parallelism_section);
  }

  // A job may have either name, unless its release is known.
  Named renamed(const std::string& now, const std::string& then, bool is_new) const {
    Named own = settings_.named(is_new ? now : then);
    Named other = settings_.named(is_new ? then : now);
    if (!own.where.empty() || other.where.empty()) return own;
    if (!reader_.out.stack["torchtitan"].assumed()) {
      reader_.refuse(other, text("torchtitan {} has no {}.", reader_.version("torchtitan").str(), other.name),
                     text("Write {}.", own.name));
    }
    return other;
  }

  int64_t degree(const Named& setting) const { return settings_.count(setting.name, 1, 1 << 20).value_or(1); }

  void read_rows() {
    const bool is_flat = habits_.counts_tokens;
    names_.length = settings_.named(is_flat ? "training.num_tokens_per_microbatch_per_dp_rank" : "training.seq_len");
    names_.batch_size =
        is_flat ? names_.length : renamed("training.local_batch_size", "training.batch_size", habits_.accumulates);
    job_.batch_size = is_flat ? 1 : settings_.count(names_.batch_size.name, 1, most_rows).value_or(8);
    job_.rows = {.tokens = settings_.count(names_.length.name, 1, most_tokens).value_or(is_flat ? 16384 : 2048),
                 .fill_cap = true,
                 .may_differ = false};
    limit_tokens(job_.batch_size, job_.rows.tokens, names_.length);
    for (const std::string name : {"num_workers", "prefetch_factor", "persistent_workers", "pin_memory"}) {
      settings_.translate("dataloader_" + name, "training.dataloader." + name);
    }
    settings_.set_default("training.dataloader.pin_memory", false);
    if (const Named norm = settings_.named("model.norm_type");
        settings_.word(norm.name).value_or("rmsnorm") != "rmsnorm")
      reader_.leave_out(norm);
  }

  void read_degrees() {
    if (const Named stages = spreading("pipeline_parallel_degree", "experimental"); degree(stages) > 1) {
      throw NotModelled("torchtitan's pipeline parallelism is not modelled yet", stages.where);
    }
    const Named tensor = names_.tensor_ranks = spreading("tensor_parallel_degree", "training");
    const Named context = names_.context_ranks = spreading("context_parallel_degree", "experimental");
    const Named shards = names_.sharding = spreading("data_parallel_shard_degree", "training");
    const Named replicas = spreading("data_parallel_replicate_degree", "training");
    degrees_ = {.replicas = degree(replicas), .context = degree(context), .tensor = degree(tensor)};
    const int64_t ranks = job_.parallelism.ranks;
    const int64_t others = checked_product(degrees_.replicas * degrees_.context, degrees_.tensor);
    const int64_t asked = settings_.count(shards.name, -1, 1 << 20).value_or(-1);
    degrees_.shards = std::max<int64_t>(ranks / others, 1);
    if (others * degrees_.shards != ranks || (asked >= 0 && asked != degrees_.shards)) {
      reader_.refuse(
          shards,
          text("The degrees must multiply to the {} GPUs: {} replicas x {} shards x {} for the context x {} "
               "for tensors do not.",
               ranks, degrees_.replicas, asked < 0 ? degrees_.shards : asked, degrees_.context, degrees_.tensor),
          "Change them, or give all the nodes with --nodes.");
    }
    if (others > ranks) degrees_ = {.shards = ranks};
    const int64_t pieces = degrees_.tensor * (degrees_.context > 1 ? 2 * degrees_.context : 1);
    if (job_.rows.tokens % pieces != 0) {
      reader_.refuse(names_.length, text("Each row is cut into {} equal pieces.", pieces),
                     text("Make {} a multiple of that.", names_.length.name));
    }
    if (habits_.uses_remat && degrees_.context > 1 && !settings_.has("transforms")) {
      reader_.refuse(context, "From 0.4, the model's attention must be changed for it.",
                     "Apply ContextParallelTransform in the recipe.");
    }
    const bool passes = settings_.choice(spreading("context_parallel_rotate_method", "experimental").name,
                                         "allgather alltoall") == "alltoall";
    job_.sequence = {.ring = degrees_.context,
                     .kind = passes ? SequenceSplit::Ring::passed : SequenceSplit::Ring::gathered};
    settings_.skip(
        spreading("enable_async_tensor_parallel", "experimental").name);  // it pipelines the same collectives
  }

  // Experts that are not dealt out are cut into strips, like any MLP.
  void read_experts(const Flavor& flavor) {
    Architecture& model = job_.architecture;
    const Named dealt = settings_.named("parallelism.expert_parallel_degree");
    const Named cut = settings_.named("parallelism.expert_tensor_parallel_degree");
    SortedExperts experts{.weighs_inputs = flavor.weighs_inputs, .ranks = degree(dealt), .strips = degree(cut)};
    if (const Named backend = settings_.named("parallelism.expert_parallel_comm_backend");
        settings_.choice(backend.name, "standard deepep") == "deepep") {
      reader_.leave_out(backend);
    }
    if (model.experts.count > 0) {
      Architecture whole = model;
      use_sorted_experts(whole, {});
      job_.whole_parameters = count_parameters(whole);
    }
    const bool splits_loss = !is_enabled(reader_, spreading("disable_loss_parallel", "training").name);
    const bool splits_tokens = settings_.flag("parallelism.enable_sequence_parallel").value_or(true);
    split_tensors(reader_, names_.tensor_ranks,
                  {.ranks = degrees_.tensor, .splits_tokens = splits_tokens, .splits_loss = splits_loss});
    if (model.experts.count == 0) return;

    const int64_t tensor = job_.parallelism.tensor.ranks;
    const int64_t together = degrees_.shards * degrees_.context * tensor;
    if (experts.ranks == 1) experts.strips = tensor;
    if (model.experts.count % experts.ranks != 0 || together % (experts.ranks * experts.strips) != 0) {
      reader_.refuse(dealt,
                     text("It must divide the {} experts, and with {} the {} GPUs that share one model.",
                          model.experts.count, cut.name, together),
                     "Choose one that does. The job was sized without it.");
      experts.ranks = 1;
      experts.strips = tensor;
    }
    if (experts.strips == 1) experts.token_ranks = tensor;
    if (experts.ranks > 1) expert_group_ = together / (experts.ranks * experts.strips);
    names_.expert_ranks = dealt;
    use_sorted_experts(model, experts);
    reader_.assume("Tokens are dealt out evenly among the experts. A router that prefers some needs more.");
    reader_.out.untraced_paths.emplace_back("torchtitan's experts");
  }

  void read_sharding() {
    names_.mixed_precision = settings_.named("training.mixed_precision_param");
    const bool is_mixed = settings_.choice(names_.mixed_precision.name, "bfloat16 float32") != "float32";
    const bool reduces_in_float = settings_.choice("training.mixed_precision_reduce",
                                                   habits_.uses_remat ? "bfloat16 float32" : "float32") != "bfloat16";
    const std::string policy =
        settings_.choice("parallelism.fsdp_reshard_after_forward", "default always never").value_or("default");
    const Named offload = settings_.named("training.enable_cpu_offload");
    const bool offloads = is_enabled(reader_, offload.name);
    const int64_t group = degrees_.shards * degrees_.context;
    if (group == 1 && expert_group_ == 0 && !habits_.always_shards) {
      job_.parallelism.kind = Replicas{.bucket_bytes = 100 * MiB, .reduces = degrees_.replicas > 1};
      if (is_mixed && habits_.autocasts_without_fsdp && degrees_.tensor == 1) job_.autocast = DType::bfloat16;
      if (is_mixed && !job_.autocast && job_.loading.dtype == DType::float32) {
        reader_.ignore(names_.mixed_precision,
                       "Mixed precision comes with FSDP, and nothing is sharded, so all runs in fp32.",
                       "Shard over two GPUs or more.");
      }
      if (offloads) reader_.ignore(offload, "Only FSDP offloads, and nothing is sharded.", "Remove it.");
      return;
    }
    job_.parallelism.kind = Fsdp{.version = 2,
                                 .wraps_embeddings = habits_.wraps_ends,
                                 .wraps_checkpoints = true,
                                 .group = group,
                                 .expert_group = expert_group_,
                                 .starts_empty = true,
                                 .loss_is_outside = true,
                                 .reshards = policy != "never",
                                 .reshards_last_layer = habits_.wraps_ends || policy == "always",
                                 .reshards_root = habits_.reshards_root && !habits_.wraps_ends,
                                 .compute_dtype = is_mixed ? DType::bfloat16 : DType::float32,
                                 .reduces_in_float = reduces_in_float,
                                 .reduces_every_micro_batch = true,
                                 .keeps_gradients = habits_.keeps_gradients_for_graphs && captures_graphs(),
                                 .offloads = offloads,
                                 .saves_whole = false};
  }

  void read_accumulation() {
    if (!habits_.accumulates) return;
    const bool is_flat = habits_.counts_tokens;
    const Named setting = names_.accumulation =
        settings_.named(is_flat ? "training.num_tokens_per_train_step" : "training.global_batch_size");
    const int64_t whole = settings_.count(setting.name, -1, int64_t{1} << 30).value_or(-1);
    const int64_t at_once = (is_flat ? job_.rows.tokens : job_.batch_size) * degrees_.replicas * degrees_.shards;
    if (whole <= 0) return;
    job_.accumulation = ceil_div(whole, at_once);
    if (whole % at_once == 0) return;
    reader_.refuse(
        setting,
        text("It must be a multiple of the {} {} that the GPUs take at once.", at_once, is_flat ? "tokens" : "rows"),
        text("Set it to {}.", job_.accumulation * at_once));
  }

  void read_optimizer() {
    using enum OptimizerKind;
    names_.optimizer = settings_.named(habits_.fuses_optimizer ? "optimizer.implementation" : "optimizer.fused");
    settings_.choice("optimizer.name", "Adam AdamW");
    const bool fuses = settings_.flag("optimizer.fused").value_or(habits_.fuses_optimizer);
    const std::string way = settings_.choice("optimizer.implementation", "for-loop foreach fused fused_opt_states_bf16")
                                .value_or(fuses ? "fused" : "foreach");
    if (way == "fused_opt_states_bf16") reader_.leave_out(names_.optimizer);
    job_.optimizer.kind = way.starts_with("fused") ? adamw_fused : way == "foreach" ? adamw_foreach : adamw_loop;
    const Named early = settings_.named("optimizer.early_step_in_backward");
    job_.optimizer.steps_in_backward = is_enabled(reader_, early.name);
    if (job_.optimizer.steps_in_backward && expert_group_ > 0) {
      reader_.refuse(early, "torchtitan does not step inside backward with expert parallelism.", "Remove it.");
    }
  }

  // Each group of parameters has an optimizer of its own.
  void read_optimizer_groups() {
    for (const std::string key : {"optim.optimizer.optimizers", "optimizer.param_groups.optimizer_name"}) {
      const auto is_adam = [](const std::string& name) { return has_word("Adam AdamW", name); };
      if (!std::ranges::all_of(settings_.words(key), is_adam)) reader_.leave_out(settings_.named(key));
    }
    settings_.skip("optimizer.param_groups");
    if (const Named moments = settings_.named("optim.optimizer.optimizers.moment_dtype");
        settings_.choice(moments.name, "parameter bfloat16") == "bfloat16") {
      reader_.leave_out(moments);
    }
    if (!habits_.uses_remat) return;
    names_.optimizer = settings_.named("optim.optimizer.optimizers.fused");
    if (!settings_.flag(names_.optimizer.name).value_or(true)) job_.optimizer.kind = OptimizerKind::adamw_foreach;
  }

  void read_loss() {
    const Named setting = settings_.named("loss");
    const std::string kind = settings_.word(setting.name).value_or("ChunkedLossWrapper");
    if (settings_.word("loss.loss_fn").value_or("CrossEntropyLoss") != "CrossEntropyLoss" ||
        !has_word("ChunkedLossWrapper CrossEntropyLoss", kind)) {
      reader_.leave_out(setting);
    }
    if (kind != "ChunkedLossWrapper") return;
    const int64_t chunks = settings_.count("loss.num_chunks", 1, 1024).value_or(8);
    job_.recipe =
        OuterLoss{.chunks = chunks, .runs_backward_by_chunk = true, .holds_chunk_logits = habits_.holds_chunk_logits};
    names_.loss = {};
    reader_.out.untraced_paths.emplace_back("backward by chunks of logits");
    if (const int64_t tokens = job_.rows.tokens / degrees_.context; tokens % chunks != 0) {
      reader_.refuse(names_.length, text("The loss cuts a GPU's {} tokens into {} equal chunks.", tokens, chunks),
                     text("Make {} a multiple of {}.", names_.length.name, chunks * degrees_.context));
    }
  }

  bool captures_graphs() { return habits_.captures_graphs && !is_enabled(reader_, "training.disable_cuda_graphs"); }

  void read_graphs() {
    job_.compilation.uses_cuda_graphs = captures_graphs();
    const bool has_own_dispatcher = settings_.has("model.moe_comm_backend") || settings_.has("transforms");
    if (!captures_graphs() || expert_group_ == 0 || has_own_dispatcher) return;
    reader_.refuse(names_.expert_ranks, "CUDA graphs cannot capture the usual exchange of tokens among experts.",
                   "Turn on training.disable_cuda_graphs.");
  }

  void read_compiled_regions() {
    const std::string key = "model.local_compile_regions";
    const std::vector<std::string> regions = settings_.words(key);
    const auto has = [&](const char* region) { return !settings_.has(key) || std::ranges::count(regions, region) > 0; };
    job_.loss.compiled = has("loss");
    job_.code.fuses_gate = has("fused_binary_activation");
    job_.code.fuses_rope = has("rope");
  }

  void read_compile() {
    const Named setting = names_.loss = renamed("compile.enable", "training.compile", habits_.has_compile_section);
    const std::vector<std::string> parts = listed(settings_, "compile.components");
    const auto has = [&](const char* part) {
      return !settings_.has("compile.components") || std::ranges::count(parts, part) > 0;
    };
    const bool is_on = is_enabled(reader_, setting.name);
    if (!habits_.compiles_loss) names_.loss = {};
    if (const Named backend = settings_.named("compile.backend");
        settings_.word(backend.name).value_or("inductor") != "inductor" && is_on) {
      reader_.leave_out(backend);
    }
    job_.loss.compiled = is_on && habits_.compiles_loss && has("loss");
    if (!is_on || !has("model")) return;
    job_.compilation.extent = Compilation::Extent::layers;
    job_.selection.keeps_last_matmul = false;
  }

  // A region that is saved runs once, and keeps its result if what is run again reads it: all but the last matmul.
  // With sequence parallelism the gathered inputs of attention and the MLP are kept, and the results of the two
  // matmuls that end those, which have the same size, stand for them.
  void keep_regions() {
    const TensorSplit& split = job_.parallelism.tensor;
    job_.selection.keeps_every_matmul = true;
    job_.selection.keeps_last_matmul = split.ranks > 1 && split.splits_tokens;
    reader_.out.untraced_paths.emplace_back("torch_remat");
  }

  void read_checkpointing() {
    const bool is_object = habits_.has_config_functions;
    const char* object = habits_.uses_remat ? "activation_remat" : "activation_checkpoint";
    const Named setting = names_.checkpointing = settings_.named(is_object ? object : "activation_checkpoint.mode");
    const Named option = settings_.named("activation_checkpoint.selective_ac_option");
    const std::string mode =
        is_object ? checkpointing_mode(reader_, setting)
                  : settings_.choice(setting.name, "none selective full memory_budget").value_or("selective");
    const bool by_op = is_object || settings_.spelling(option.name) == "op";
    if (mode == "memory_budget")
      throw NotModelled("checkpointing by a memory budget is not modelled yet", setting.where);
    reader_.out.checkpointing_if_on = Checkpointing::non_reentrant;
    reader_.out.checkpointing_word = habits_.uses_remat ? "FullActivationRematConfig()" : "full";
    reader_.out.asks_for_checkpointing = mode != "none";
    if (mode != "none") job_.checkpointing = Checkpointing::non_reentrant;
    if (mode != "selective") return;
    job_.selection.keeps_costly_ops = by_op;
    if (habits_.uses_remat) keep_regions();
    if (!by_op) job_.selection.every = std::max<int64_t>(settings_.count(option.name, 0, 1 << 16).value_or(2), 1);
  }

  void read_converters() {
    bool has_float8 = is_enabled(reader_, "float8.enable_float8_linear");
    bool has_other = false;
    for (const std::string& name : listed(settings_, "model.converters")) {
      const bool is_float8 = has_word("float8 quantize.linear.float8 Float8LinearConverter", name);
      (is_float8 ? has_float8 : has_other) = true;
    }
    if (has_other) reader_.leave_out(settings_.named("model.converters"));
    if (!has_float8) return;
    if (reader_.out.gpu.compute_capability < 89 && !is_enabled(reader_, "model.converters.emulate")) {
      auto& objections = habits_.insists_on_float8 ? reader_.out.refused : reader_.out.ignored;
      objections.push_back({settings_.named("model.converters float8.enable_float8_linear"),
                            "Float8 needs a card of compute capability 8.9 or later.", "Remove it."});
      return;
    }
    job_.rounding = Rounding::float8;
    reader_.out.untraced_paths.emplace_back("Float8");
    if (!settings_.is_on(settings_
                             .named("float8.enable_fsdp_float8_all_gather "
                                    "quantize.linear.float8.enable_fsdp_float8_all_gather")
                             .name))
      return;
    reader_.assume("Weights that FSDP gathers in Float8 are counted at 16 bits, which errs high by about one layer.");
  }

  // Its passes have no graph, so only larger ones than training's could set the peak.
  void read_validation() {
    const Named setting = settings_.named("validation.enable validation.enabled");
    if (!is_enabled(reader_, setting.name)) return;
    const int64_t rows = settings_.count("validation.local_batch_size", 1, most_rows).value_or(8);
    const int64_t tokens = settings_.count("validation.seq_len", 1, most_tokens).value_or(2048);
    if (rows * tokens > job_.batch_size * job_.rows.tokens) reader_.leave_out(setting);
  }

  // Such as `config.model.layers = config.model.layers[:4]`.
  void list_unknown_fields() {
    for (const Settings::Setting& setting : settings_.all()) {
      if (setting.known || setting.asked || setting.name.starts_with("model.converters.")) continue;
      const std::string section = setting.name.substr(0, setting.name.find('.'));
      if (has_word("model override parallelism training", section) && setting.name != "training.steps")
        reader_.leave_out(setting);
    }
  }

  Reader& reader_;
  Settings& settings_;
  Job& job_;
  Reading::Names& names_;
  const TitanHabits habits_;
  Degrees degrees_;
  int64_t expert_group_ = 0;
};

}  // namespace

void read_titan(Reader& reader, const Command& /*command*/) { TitanReader(reader).read(); }

}  // namespace willfit

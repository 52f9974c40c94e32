// NeMo 1's MegatronGPTModel: from its config to Megatron-Core's.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/nemo/nemo.h"

namespace willfit {
namespace {

constexpr Version removed_in{2, 5, 3};

// Megatron-Core's name, then NeMo's.
constexpr std::string_view renamed =
    "recompute_granularity=activations_checkpoint_granularity recompute_method=activations_checkpoint_method "
    "recompute_num_layers=activations_checkpoint_num_layers add_bias_linear=bias add_qkv_bias=qkv_bias "
    "bias_dropout_fusion=bias_dropout_add_fusion rotary_percent=rotary_percentage tp_comm_overlap=ub_tp_comm_overlap "
    "seq_length=data.seq_length overlap_grad_reduce=optim.overlap_grad_sync fp8_param=fp8_params "
    "overlap_param_gather=optim.overlap_param_sync";

constexpr std::string_view defaults =
    "bias_activation_fusion=true bias_dropout_add_fusion=true share_embeddings_and_output_weights=true "
    "position_embedding_type=learned_absolute make_vocab_size_divisible_by=128 moe_router_topk=2";

constexpr std::string_view harmless =
    "apex_transformer_log_level apply_query_key_layer_scaling attention_type batch_p2p_comm data.data_impl "
    "data.dataloader_type data.exchange_indices_distributed data.fim.* data.shuffle_documents data.skip_warmup "
    "data.validation_drop_last dist_ckpt_* do_layer_norm_weight_decay enable_megatron_timers encoder_seq_length "
    "fp8_amax_* fp8_e4m3 fp8_hybrid fp8_interval fp8_margin fp8_wgrad fsdp_* gc_interval "
    "grad_allreduce_chunk_size_mb grad_div_ar_fusion gradient_as_bucket_view hysteresis init_method_std "
    "layernorm_epsilon layernorm_zero_centered_gamma megatron_timer_kwargs.* moe_aux_loss_coeff "
    "moe_router_load_balancing_type name native_amp_* normalize_attention_scores nsys_profile.* optim.betas "
    "optim.bucket_cap_mb optim.contiguous_* optim.eps optim.lr optim.overlap_* optim.sched.* optim.weight_decay "
    "overlap_p2p_comm persist_layer_norm post_process pre_process precision rampup_batch_size reduce_amax "
    "restore_from_* resume_from_checkpoint rotary_base scale_positional_embedding seed sharp target tokenizer.* "
    "tp_comm_* transformer_block_type ub_tp_comm_overlap_cfg* use_cpu_initialization use_flash_attention "
    "use_scaled_init_method window_size";

class Nemo1 {
 public:
  explicit Nemo1(Reader& reader)
      : reader_(reader),
        settings_(reader.settings),
        root_(settings_.below("training").empty() ? "" : "training."),
        model_(root_ + "model.") {}

  void read() {
    require_basics();
    const bool is_bfloat16 = read_precision();
    const std::string optimizer = settings_.word(model_ + "optim.name").value_or("fused_adam");
    derive_layers();
    derive_optimizer(optimizer, is_bfloat16);
    derive_vocabulary();
    for (const std::string& pair : split(renamed, " ")) {
      settings_.translate(pair.substr(0, pair.find('=')), model_ + pair.substr(pair.find('=') + 1));
    }
    add_defaults(settings_, model_, defaults);
    read_below(settings_, model_, text("{} {} micro_batch_size global_batch_size", model_fields, parallel_fields));

    megatron::Options options = read_megatron(reader_);
    if (optimizer == "distributed_fused_adam") use_apex(options);
    options.kernels.softmax_in_float = options.dtype == DType::float16 && flag("apply_query_key_layer_scaling");
    options.recompute.spreads_inputs = false;
    options.saves = settings_.flag(root_ + "exp_manager.create_checkpoint_callback").value_or(true);
    use_megatron(reader_, options);
    reader_.out.names.sharding = settings_.named(model_ + "optim.name");
    read_data();
    check_nodes(reader_, root_ + "trainer.");
    skip_what_is_harmless();
  }

 private:
  bool flag(const std::string& name, bool otherwise = false) {
    return settings_.flag(model_ + name).value_or(otherwise);
  }
  void set(const std::string& field, const Value& value, const std::string& from) {
    derive(settings_, field, value, model_ + from);
  }

  void require_basics() {
    if (const auto length = settings_.count(model_ + "encoder_seq_length", 1, 1 << 30)) {
      add_defaults(settings_, model_, text("data.seq_length={}", *length));
    }
    for (const std::string& key : split("num_layers hidden_size num_attention_heads encoder_seq_length "
                                        "micro_batch_size global_batch_size data.num_workers",
                                        " ")) {
      if (!settings_.has(model_ + key)) reader_.need(model_ + key, "N");
    }
    reader_.stop_if_missing();
    if (const Version version = reader_.version("nemo-toolkit"); version >= removed_in) {
      reader_.refuse(settings_.named(root_ + "model"),
                     text("nemo-toolkit {} no longer has NeMo 1's language models.", version.str()),
                     "Use nemo-toolkit 2.4, or port the job to NeMo 2. If it runs elsewhere, name that with --with.");
    }
    if (!flag("mcore_gpt")) {
      reader_.out.unmodelled.push_back(
          text("NeMo's own layers, since {}mcore_gpt is off. Megatron-Core's stand in for them", model_));
    }
  }

  // Whether it is bfloat16.
  bool read_precision() {
    const std::string key = root_ + "trainer.precision";
    const std::string precision =
        settings_.loose_choice(key, "bf16 bf16-mixed bf16-true 16 16-mixed 16-true 32 32-true");
    if (!flag("megatron_amp_O2")) {
      throw NotModelled(text("NeMo without {0}megatron_amp_O2 keeps float32 weights, which is not modelled. To see the "
                             "job with it, add --set {0}megatron_amp_O2=true",
                             model_),
                        settings_.named(model_ + "megatron_amp_O2 " + model_ + "num_layers").where);
    }
    if (precision.empty()) reader_.need(key, "bf16");
    derive(settings_, "bf16", precision.starts_with("bf16"), key);
    derive(settings_, "fp16", precision.starts_with("16"), key);
    return precision.starts_with("bf16");
  }

  void derive_layers() {
    const std::string activation =
        settings_
            .choice(model_ + "activation", "gelu geglu swiglu reglu fast-geglu fast-swiglu fast-reglu squared-relu")
            .value_or("gelu");
    set("gated_linear_unit", activation.ends_with("glu"), "activation");
    const std::string norm = settings_.loose_choice(model_ + "normalization", "layernorm layernorm1p rmsnorm");
    set("normalization", norm == "rmsnorm" ? "RMSNorm" : "LayerNorm", "normalization");
    set("transformer_impl", flag("transformer_engine") ? "transformer_engine" : "local", "transformer_engine");
    set("fp8", flag("fp8") ? Value(flag("fp8_e4m3") ? "e4m3" : "hybrid") : Value(), "fp8");
    set("create_attention_mask", !flag("get_attention_mask_from_fusion", true), "get_attention_mask_from_fusion");
    if (flag("fp8") && !flag("fp8_e4m3") && !flag("fp8_hybrid")) {
      reader_.refuse(settings_.named(model_ + "fp8"), "NeMo stops at fp8 without a format.",
                     text("Set {}fp8_hybrid to true.", model_));
    }
    spell_expert_layers(settings_, model_ + "moe_layer_freq");
  }

  DType read_dtype(const std::string& name, DType otherwise) {
    const std::string word = settings_.loose_choice(model_ + name, "fp32 float32 32 bf16 bfloat16 fp16 float16 16");
    if (word.empty()) return otherwise;
    if (word.ends_with("32")) return DType::float32;
    return word.starts_with('b') ? DType::bfloat16 : DType::float16;
  }

  void derive_optimizer(const std::string& optimizer, bool is_bfloat16) {
    const bool is_distributed = has_word("distributed_fused_adam mcore_distributed_optim", optimizer);
    if (!is_distributed && !has_word("fused_adam megatron_fused_adam adam adamw sgd", optimizer)) {
      throw NotModelled(text("the optimizer {} is not modelled", optimizer),
                        settings_.named(model_ + "optim.name").where);
    }
    const bool in_float =
        is_distributed ? read_dtype("optim.grad_sync_dtype", DType::float32) == DType::float32 : is_bfloat16;
    set("optimizer", optimizer == "sgd" ? "sgd" : "adam", "optim.name");
    set("use_distributed_optimizer", is_distributed, "optim.name");
    set("grad_reduce_in_fp32", in_float, "optim.grad_sync_dtype");
  }

  void use_apex(megatron::Options& options) {
    megatron::Update& update = options.update;
    update.kind = megatron::Update::Kind::apex;
    update.master = update.first_moment = update.second_moment = read_dtype("optim.dtype", DType::float32);
    update.gradients = read_dtype("optim.grad_sync_dtype", update.master);
    update.keeps_remainders =
        options.dtype == DType::bfloat16 && update.master == DType::float32 && !options.kernels.stores_fp8_weights;
    if (options.degrees.expert > 1) {
      reader_.refuse(settings_.named(model_ + "optim.name"), "Apex's optimizer does not work with expert parallelism.",
                     "Set it to mcore_distributed_optim.");
    }
  }

  void derive_vocabulary() {
    const std::string key = model_ + "override_vocab_size";
    if (settings_.has(key)) {  // which is not padded
      settings_.translate("vocab_size", key);
      set("make_vocab_size_divisible_by", 1, "override_vocab_size");
      settings_.skip(model_ + "make_vocab_size_divisible_by");
      return;
    }
    const auto known = [&](const std::string& name) {
      const Settings::Setting* setting = settings_.peek(name);
      return setting && setting->known ? settings_.spelling(name) : "";
    };
    const bool is_file = known(model_ + "tokenizer.library") == "sentencepiece";
    const Named setting = settings_.named(model_ + (is_file ? "tokenizer.model" : "tokenizer.type"));
    const std::string hint = text("{} {} {}", known("name"), known(root_ + "run.name"), setting.where);
    derive(settings_, "vocab_size", find_vocabulary(reader_, {setting, known(setting.name), hint}, key), setting.name);
  }

  void read_data() {
    const std::string prefix = model_ + "data.";
    MegatronData data = describe_data(reader_, root_ + "trainer.", prefix, prefix + "data_prefix");
    data.split = settings_.spelling(prefix + "splits_string");
    data.split_setting = settings_.named(prefix + "splits_string");
    data.mock = settings_.spelling(prefix + "data_impl") == "mock";
    data.creates_attention_mask = !flag("get_attention_mask_from_fusion", true);
    data.persistent = data.workers > 0;
    read_start_method(settings_, data, "spawn");  // which NeMo's own script forces
    data.way_to_fork += " NeMo 2 forks them too, and reaches Kubernetes through NeMo-Run's SkypilotExecutor.";
    read_megatron_data(reader_, data);
  }

  void skip_what_is_harmless() {
    skip_below(settings_, model_, harmless);
    for (const Settings::Setting& setting : settings_.unused()) {
      const bool is_known_block = setting.name.starts_with(root_ + "trainer.") || setting.where != "--set";
      if (!setting.name.starts_with(model_) && is_known_block) settings_.skip(setting.name);
    }
  }

  Reader& reader_;
  Settings& settings_;
  std::string root_;  // the launcher keeps the recipe below a key
  std::string model_;
};

}  // namespace

void read_nemo1(Reader& reader) { Nemo1(reader).read(); }

}  // namespace willfit

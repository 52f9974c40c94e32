// The shapes in megatron/core/transformer/transformer_config.py.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/megatron/reading.h"

namespace willfit {
namespace {

constexpr int64_t widest = 1 << 20;
constexpr int64_t most_experts = 4096;
constexpr std::string_view tensor_key = "tensor_model_parallel_size";

// A number for every nth layer, or a list with a 1 for each such layer.
std::vector<bool> read_expert_layers(Settings& settings, int64_t layers) {
  const Named setting = settings.named("moe_layer_freq");
  const std::string written = settings.has(setting.name) ? join(settings.words(setting.name), ",") : "1";
  std::vector<bool> in_layer;
  if (parse_number(written) && layers > 1) {
    const int64_t every = settings.count(setting.name, 1, most_megatron_layers).value_or(1);
    for (int64_t layer = 0; layer < layers; ++layer) in_layer.push_back(layer % every == 0);
    return in_layer;
  }
  const std::string marks = expand_repeats(written, setting);
  if (std::ssize(marks) != layers || marks.find_first_not_of("01") != std::string::npos) {
    throw BadInput(text("{} must have a 0 or a 1 for each of the {} layers", setting.name, layers), setting.where);
  }
  for (const char mark : marks) in_layer.push_back(mark == '1');
  return in_layer;
}

void read_experts(Reader& reader, megatron::Options& options) {
  Settings& settings = reader.settings;
  Architecture::Experts& experts = reader.job.architecture.experts;
  const megatron::Degrees& degrees = options.degrees;
  const int64_t count = settings.count("num_moe_experts", 0, most_experts).value_or(0);
  if (count == 0) return;
  experts.count = require_multiple(reader, "num_moe_experts", count, "expert_model_parallel_size", degrees.expert);
  experts.chosen = settings.count("moe_router_topk", 1, count).value_or(2);
  experts.intermediate =
      round_up(settings.count("moe_ffn_hidden_size", 1, widest).value_or(reader.job.architecture.intermediate),
               degrees.expert_tensor);
  experts.in_layer = read_expert_layers(settings, reader.job.architecture.layers);

  options.routing.shared_intermediate =
      round_up(settings.count("moe_shared_expert_intermediate_size", 0, widest).value_or(0), degrees.tensor);
  read_megatron_routing(reader, options);
}

void read_heads(Reader& reader, megatron::Options& options, int64_t heads) {
  Settings& settings = reader.settings;
  Architecture& model = reader.job.architecture;
  model.head_width = settings.count("kv_channels", 1, widest).value_or(ceil_div(model.hidden, heads));
  const int64_t groups = settings.count("num_query_groups", 1, heads).value_or(heads);
  options.normalizes_heads = settings.flag("qk_layernorm").value_or(false);
  if (settings.flag("multi_latent_attention").value_or(false)) {
    const auto width = [&](std::string_view key, int64_t usual) {
      return settings.count(key, 1, widest).value_or(usual);
    };
    options.latent = {.query_rank = width("q_lora_rank", 0),
                      .key_rank = width("kv_lora_rank", 512),
                      .plain_width = width("qk_head_dim", 128),
                      .value_width = width("v_head_dim", 128)};
    model.rotary_width = width("qk_pos_emb_head_dim", 64);
  }
  read_megatron_heads(reader, options, heads, groups);
}

void read_positions(Reader& reader) {
  Settings& settings = reader.settings;
  Architecture& model = reader.job.architecture;
  const std::string kind =
      settings.loose_choice("position_embedding_type", "learned_absolute rope yarn mrope relative alibi none");
  const int64_t most = settings.count("max_position_embeddings", 1, INT32_MAX).value_or(reader.job.rows.tokens);
  const double share = std::clamp(settings.number("rotary_percent").value_or(1), 0.0, 1.0);
  if (kind.empty() || kind == "learned_absolute") {
    model.positions = most;
  } else if (has_word("rope yarn mrope", kind) && model.rotary_width == 0) {
    model.rotary_width = static_cast<int64_t>(share * static_cast<double>(model.head_width));
  }
}

}  // namespace

void read_megatron_routing(Reader& reader, megatron::Options& options) {
  Settings& settings = reader.settings;
  megatron::Routing& routing = options.routing;
  const megatron::Degrees& degrees = options.degrees;
  const int64_t count = reader.job.architecture.experts.count;
  routing.grouped = settings.flag("moe_grouped_gemm").value_or(false);
  const std::string dispatcher =
      settings.loose_choice("moe_token_dispatcher_type", "allgather alltoall alltoall_seq flex");
  routing.gathers_tokens = dispatcher.empty() || dispatcher == "allgather";
  routing.uses_deep_ep = dispatcher == "flex";
  routing.scores_in_float =
      !has_word("none", lower(settings.spelling("moe_router_dtype"))) && settings.is_on("moe_router_dtype");
  if (const auto capacity = settings.number("moe_expert_capacity_factor"); capacity && *capacity > 0) {
    routing.capacity = std::min(*capacity, static_cast<double>(count));
  }
  routing.pads_to_capacity = settings.flag("moe_pad_expert_input_to_capacity").value_or(false) && routing.capacity;
  if (degrees.tensor > 1 && !degrees.splits_sequence) {
    reader.refuse(settings.named("sequence_parallel"), "Experts under tensor parallelism need sequence parallelism.",
                  "Turn it on.");
  }
}

void read_megatron_heads(Reader& reader, const megatron::Options& options, int64_t heads, int64_t groups) {
  Architecture& model = reader.job.architecture;
  const int64_t tensor = options.degrees.tensor;
  model.heads = model.key_heads = require_multiple(reader, "num_attention_heads", heads, tensor_key, tensor);
  if (options.latent || groups == heads) return;
  const bool shares_groups = tensor % groups == 0 && reader.version("megatron-core") >= Version{0, 16};
  model.key_heads = shares_groups ? groups : require_multiple(reader, "num_query_groups", groups, tensor_key, tensor);
  require_multiple(reader, "num_attention_heads", heads, "num_query_groups", groups);
  model.heads = round_up(model.heads, round_up(model.key_heads, tensor));
}

void read_megatron_model(Reader& reader, megatron::Options& options) {
  Settings& settings = reader.settings;
  Architecture& model = reader.job.architecture;
  const int64_t tensor = options.degrees.tensor;
  model.type = "megatron";
  model.layers = settings.count("num_layers", 1, most_megatron_layers).value_or(1);
  model.hidden = settings.count("hidden_size", 1, widest).value_or(1);
  model.intermediate =
      require_multiple(reader, "ffn_hidden_size",
                       settings.count("ffn_hidden_size", 1, widest).value_or(4 * model.hidden), tensor_key, tensor);
  const int64_t step = settings.count("make_vocab_size_divisible_by", 1, widest).value_or(128);
  model.vocabulary = round_up(settings.count("vocab_size", 1, 16 * widest).value_or(1), step * tensor);
  model.tied_head = settings.flag("share_embeddings_and_output_weights").value_or(false);
  model.mlp_bias = model.output_bias = settings.flag("add_bias_linear").value_or(true);
  model.qkv_bias = settings.flag("add_qkv_bias").value_or(false) || model.mlp_bias;
  model.attention_dropout = settings.number("attention_dropout").value_or(0.1) > 0;
  model.residual_dropout = settings.number("hidden_dropout").value_or(0.1) > 0;
  settings.skip("activation_func");  // they all save their input
  options.gated = settings.flag("gated_linear_unit").value_or(false);
  options.rms_norm = lower(settings.spelling("normalization")) == "rmsnorm";
  read_heads(reader, options, settings.count("num_attention_heads", 1, model.hidden).value_or(1));
  read_positions(reader);
  read_experts(reader, options);
  if (reader.out.model.empty())
    reader.out.model = text("{} layers of width {}", model.layers, with_commas(model.hidden));
}

}  // namespace willfit

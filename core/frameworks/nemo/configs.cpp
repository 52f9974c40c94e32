#include "frameworks/nemo/stock.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace willfit {
namespace {

struct Stock {
  std::string_view name;
  std::string_view parent;
  std::string_view fields;
};

// From nemo/collections/llm/gpt/model.
constexpr std::array configs{
    Stock{"GPTConfig", "",
          "share_embeddings_and_output_weights=true make_vocab_size_divisible_by=128 "
          "position_embedding_type=learned_absolute rotary_percent=1 seq_length=1024 attention_softmax_in_fp32=false "
          "masked_softmax_fusion=true cross_entropy_loss_fusion=true gradient_accumulation_fusion=true"},
    Stock{"GPTConfig126M", "GPTConfig",
          "seq_length=2048 num_layers=12 hidden_size=768 ffn_hidden_size=3072 num_attention_heads=12 "
          "bias_activation_fusion=true"},
    Stock{"GPTConfig5B", "GPTConfig",
          "seq_length=2048 num_layers=24 hidden_size=4096 ffn_hidden_size=16384 num_attention_heads=32 "
          "bias_activation_fusion=true"},
    Stock{"GPTConfig7B", "GPTConfig",
          "seq_length=2048 num_layers=32 hidden_size=4096 ffn_hidden_size=10880 num_attention_heads=32 "
          "bias_activation_fusion=true"},
    Stock{"GPTConfig20B", "GPTConfig",
          "seq_length=2048 num_layers=44 hidden_size=6144 ffn_hidden_size=24576 num_attention_heads=48 "
          "bias_activation_fusion=true"},
    Stock{"GPTConfig40B", "GPTConfig",
          "seq_length=2048 num_layers=48 hidden_size=8192 ffn_hidden_size=32768 num_attention_heads=64 "
          "bias_activation_fusion=true"},
    Stock{"GPTConfig175B", "GPTConfig",
          "seq_length=2048 num_layers=96 hidden_size=12288 ffn_hidden_size=49152 num_attention_heads=96 "
          "hidden_dropout=0 attention_dropout=0 bias_activation_fusion=true"},
    Stock{"MLATransformerConfig", "", "multi_latent_attention=true"},
    Stock{"Baichuan2Config", "GPTConfig",
          "normalization=RMSNorm gated_linear_unit=true add_bias_linear=false seq_length=4096 hidden_dropout=0 "
          "attention_dropout=0 share_embeddings_and_output_weights=false"},
    Stock{"Baichuan2Config7B", "Baichuan2Config",
          "num_layers=32 hidden_size=4096 num_attention_heads=32 num_query_groups=32 ffn_hidden_size=11008 "
          "position_embedding_type=rope"},
    Stock{"ChatGLMConfig", "GPTConfig",
          "num_layers=28 hidden_size=4096 ffn_hidden_size=13696 num_attention_heads=32 num_query_groups=2 "
          "hidden_dropout=0 attention_dropout=0 normalization=RMSNorm add_bias_linear=false add_qkv_bias=true "
          "rotary_percent=0.5 gated_linear_unit=true position_embedding_type=rope "
          "share_embeddings_and_output_weights=false make_vocab_size_divisible_by=65024"},
    Stock{"ChatGLM2Config6B", "ChatGLMConfig", "seq_length=32768"},
    Stock{"ChatGLM3Config6B", "ChatGLMConfig", "seq_length=8192"},
    Stock{"DeepSeekConfig", "MLATransformerConfig",
          "normalization=RMSNorm gated_linear_unit=true position_embedding_type=rope add_bias_linear=false "
          "share_embeddings_and_output_weights=false num_attention_heads=128 kv_channels=128 "
          "max_position_embeddings=4096 seq_length=4096 make_vocab_size_divisible_by=3200 attention_dropout=0 "
          "hidden_dropout=0 qk_layernorm=true moe_grouped_gemm=true moe_token_dispatcher_type=alltoall "
          "moe_router_dtype=fp32 q_lora_rank=1536 kv_lora_rank=512 qk_head_dim=128 qk_pos_emb_head_dim=64 "
          "v_head_dim=128 attention_softmax_in_fp32=false apply_rope_fusion=false bias_activation_fusion=true "
          "bias_dropout_fusion=true masked_softmax_fusion=true gradient_accumulation_fusion=true "
          "cross_entropy_loss_fusion=true cross_entropy_fusion_impl=te moe_permute_fusion=true"},
    Stock{"DeepSeekV2Config", "DeepSeekConfig",
          "num_layers=60 hidden_size=5120 ffn_hidden_size=12288 num_moe_experts=160 moe_ffn_hidden_size=1536 "
          "moe_shared_expert_intermediate_size=3072 moe_layer_freq=[0]+[1]*59 moe_router_topk=6"},
    Stock{"DeepSeekV2LiteConfig", "DeepSeekV2Config",
          "num_layers=27 hidden_size=2048 ffn_hidden_size=10944 num_attention_heads=16 kv_channels=16 q_lora_rank=null "
          "num_moe_experts=64 moe_ffn_hidden_size=1408 moe_shared_expert_intermediate_size=2816 "
          "moe_layer_freq=[0]+[1]*26"},
    Stock{"DeepSeekV3Config", "DeepSeekConfig",
          "num_layers=61 hidden_size=7168 ffn_hidden_size=18432 num_moe_experts=256 moe_ffn_hidden_size=2048 "
          "moe_shared_expert_intermediate_size=2048 moe_layer_freq=[0]*3+[1]*58 moe_router_topk=8 "
          "make_vocab_size_divisible_by=1280"},
    Stock{"GemmaConfig", "GPTConfig",
          "normalization=RMSNorm gated_linear_unit=true position_embedding_type=rope add_bias_linear=false "
          "seq_length=8192 kv_channels=256 attention_dropout=0 hidden_dropout=0 attention_backend=flash"},
    Stock{"GemmaConfig2B", "GemmaConfig",
          "num_layers=18 hidden_size=2048 num_attention_heads=8 num_query_groups=1 ffn_hidden_size=16384"},
    Stock{"GemmaConfig7B", "GemmaConfig",
          "num_layers=28 hidden_size=3072 num_attention_heads=16 num_query_groups=16 ffn_hidden_size=24576"},
    Stock{"CodeGemmaConfig2B", "GemmaConfig2B", ""},
    Stock{"CodeGemmaConfig7B", "GemmaConfig7B", ""},
    Stock{"LlamaConfig", "GPTConfig",
          "normalization=RMSNorm gated_linear_unit=true position_embedding_type=rope add_bias_linear=false "
          "seq_length=4096 attention_dropout=0 hidden_dropout=0 share_embeddings_and_output_weights=false "
          "bias_activation_fusion=true bias_dropout_fusion=true apply_rope_fusion=true"},
    Stock{"Llama2Config7B", "LlamaConfig",
          "num_layers=32 hidden_size=4096 num_attention_heads=32 num_query_groups=32 ffn_hidden_size=11008"},
    Stock{"Llama2Config13B", "LlamaConfig",
          "num_layers=40 hidden_size=5120 num_attention_heads=40 num_query_groups=40 ffn_hidden_size=13824"},
    Stock{"Llama2Config70B", "LlamaConfig",
          "num_layers=80 hidden_size=8192 num_attention_heads=64 num_query_groups=8 ffn_hidden_size=28672"},
    Stock{"Llama3Config", "LlamaConfig", "num_query_groups=8"},
    Stock{"Llama31Config", "Llama3Config", ""},
    Stock{"Llama3Config8B", "Llama3Config",
          "seq_length=8192 num_layers=32 hidden_size=4096 ffn_hidden_size=14336 num_attention_heads=32"},
    Stock{"Llama3Config70B", "Llama3Config",
          "seq_length=8192 num_layers=80 hidden_size=8192 ffn_hidden_size=28672 num_attention_heads=64"},
    Stock{"Llama31Config8B", "Llama31Config",
          "seq_length=131072 num_layers=32 hidden_size=4096 ffn_hidden_size=14336 num_attention_heads=32"},
    Stock{"Llama31Config70B", "Llama31Config",
          "seq_length=131072 num_layers=80 hidden_size=8192 ffn_hidden_size=28672 num_attention_heads=64"},
    Stock{"Llama31Config405B", "Llama31Config",
          "seq_length=131072 num_layers=126 hidden_size=16384 ffn_hidden_size=53248 num_attention_heads=128"},
    Stock{"Llama32Config1B", "Llama31Config",
          "share_embeddings_and_output_weights=true seq_length=131072 num_layers=16 hidden_size=2048 "
          "ffn_hidden_size=8192 num_attention_heads=32"},
    Stock{"Llama32Config3B", "Llama31Config",
          "share_embeddings_and_output_weights=true seq_length=131072 num_layers=28 hidden_size=3072 "
          "ffn_hidden_size=8192 num_attention_heads=24"},
    Stock{"CodeLlamaConfig7B", "Llama2Config7B", "seq_length=16384"},
    Stock{"CodeLlamaConfig13B", "Llama2Config13B", "seq_length=16384"},
    Stock{"CodeLlamaConfig34B", "LlamaConfig",
          "num_layers=48 hidden_size=8192 num_attention_heads=64 num_query_groups=8 ffn_hidden_size=22016 "
          "seq_length=16384"},
    Stock{"CodeLlamaConfig70B", "Llama2Config70B", ""},
    Stock{
        "MistralConfig7B", "GPTConfig",
        "normalization=RMSNorm position_embedding_type=rope add_bias_linear=false gated_linear_unit=true num_layers=32 "
        "hidden_size=4096 num_attention_heads=32 num_query_groups=8 ffn_hidden_size=14336 seq_length=32768 "
        "attention_dropout=0 hidden_dropout=0 share_embeddings_and_output_weights=false cp_comm_type=a2a"},
    Stock{"MistralNeMoConfig12B", "MistralConfig7B",
          "num_layers=40 hidden_size=5120 kv_channels=128 seq_length=4096 cp_comm_type=null"},
    Stock{"MistralNeMoConfig123B", "MistralConfig7B",
          "num_layers=88 hidden_size=12288 ffn_hidden_size=28672 num_attention_heads=96 kv_channels=128 "
          "seq_length=4096 cp_comm_type=null"},
    Stock{"MistralSmall3Config24B", "MistralConfig7B",
          "num_layers=40 hidden_size=5120 ffn_hidden_size=32768 kv_channels=128 cp_comm_type=null"},
    Stock{
        "MixtralConfig", "GPTConfig",
        "normalization=RMSNorm position_embedding_type=rope add_bias_linear=false gated_linear_unit=true num_layers=32 "
        "hidden_size=4096 num_attention_heads=32 num_query_groups=8 ffn_hidden_size=14336 max_position_embeddings=4096 "
        "seq_length=4096 attention_dropout=0 hidden_dropout=0 share_embeddings_and_output_weights=false "
        "num_moe_experts=8 moe_router_topk=2 moe_token_dispatcher_type=alltoall apply_rope_fusion=true "
        "bias_activation_fusion=true bias_dropout_fusion=true masked_softmax_fusion=false"},
    Stock{"MixtralConfig8x3B", "MixtralConfig", "hidden_size=2560 ffn_hidden_size=8960"},
    Stock{"MixtralConfig8x7B", "MixtralConfig", ""},
    Stock{"MixtralConfig8x22B", "MixtralConfig",
          "num_layers=56 hidden_size=6144 num_attention_heads=48 ffn_hidden_size=16384"},
    Stock{"NemotronConfig", "GPTConfig",
          "normalization=LayerNorm position_embedding_type=rope share_embeddings_and_output_weights=false "
          "add_bias_linear=false hidden_dropout=0 attention_dropout=0 rotary_percent=0.5 apply_rope_fusion=true "
          "num_layers=32 seq_length=4096 hidden_size=3072 ffn_hidden_size=9216 num_attention_heads=24 "
          "num_query_groups=8 kv_channels=128"},
    Stock{"Nemotron3Config4B", "NemotronConfig", ""},
    Stock{"Nemotron3Config8B", "NemotronConfig",
          "hidden_size=4096 ffn_hidden_size=16384 num_attention_heads=32 num_query_groups=null kv_channels=null"},
    Stock{"Nemotron3Config22B", "NemotronConfig",
          "num_layers=40 hidden_size=6144 ffn_hidden_size=24576 num_attention_heads=48 num_query_groups=null "
          "kv_channels=null"},
    Stock{"Nemotron4Config15B", "NemotronConfig",
          "hidden_size=6144 ffn_hidden_size=24576 num_attention_heads=48 kv_channels=null"},
    Stock{"Nemotron4Config340B", "NemotronConfig",
          "num_layers=96 hidden_size=18432 ffn_hidden_size=73728 num_attention_heads=96 kv_channels=null"},
    Stock{"Phi3Config", "GPTConfig",
          "normalization=RMSNorm gated_linear_unit=true position_embedding_type=rope add_bias_linear=false "
          "seq_length=4096 attention_dropout=0 hidden_dropout=0 share_embeddings_and_output_weights=false"},
    Stock{"Phi3ConfigMini", "Phi3Config",
          "num_layers=32 hidden_size=3072 ffn_hidden_size=8192 num_attention_heads=32 num_query_groups=32 "
          "vocab_size=32064"},
    Stock{"Qwen2Config", "GPTConfig",
          "normalization=RMSNorm gated_linear_unit=true add_bias_linear=false add_qkv_bias=true seq_length=4096 "
          "hidden_dropout=0 attention_dropout=0 vocab_size=151936 share_embeddings_and_output_weights=false "
          "position_embedding_type=rope"},
    Stock{"Qwen2Config500M", "Qwen2Config",
          "num_layers=24 hidden_size=896 num_attention_heads=14 num_query_groups=2 ffn_hidden_size=4864"},
    Stock{"Qwen25Config500M", "Qwen2Config500M", "seq_length=32768"},
    Stock{"Qwen2Config1P5B", "Qwen2Config",
          "num_layers=28 hidden_size=1536 num_attention_heads=12 num_query_groups=2 ffn_hidden_size=8960"},
    Stock{"Qwen25Config3B", "Qwen2Config",
          "num_layers=36 hidden_size=2048 num_attention_heads=16 num_query_groups=2 ffn_hidden_size=11008 "
          "share_embeddings_and_output_weights=true"},
    Stock{"Qwen25Config1P5B", "Qwen2Config1P5B", "seq_length=131072"},
    Stock{"Qwen2Config7B", "Qwen2Config",
          "num_layers=28 hidden_size=3584 num_attention_heads=28 num_query_groups=4 ffn_hidden_size=18944 "
          "vocab_size=152064"},
    Stock{"Qwen25Config7B", "Qwen2Config7B", "seq_length=131072"},
    Stock{"Qwen25Config14B", "Qwen2Config",
          "num_layers=48 hidden_size=5120 num_attention_heads=40 num_query_groups=8 ffn_hidden_size=13824 "
          "vocab_size=152064 seq_length=131072"},
    Stock{"Qwen25Config32B", "Qwen2Config",
          "num_layers=64 hidden_size=5120 num_attention_heads=40 num_query_groups=8 ffn_hidden_size=27648 "
          "vocab_size=152064 seq_length=131072"},
    Stock{"Qwen2Config72B", "Qwen2Config",
          "num_layers=80 hidden_size=8192 num_attention_heads=64 num_query_groups=8 ffn_hidden_size=29568 "
          "vocab_size=152064"},
    Stock{"Qwen25Config72B", "Qwen2Config72B", "seq_length=131072"},
    Stock{"Qwen3Config", "Qwen2Config",
          "add_qkv_bias=false qk_layernorm=true kv_channels=128 num_query_groups=8 max_position_embeddings=40960"},
    Stock{"Qwen3MoEConfig", "Qwen3Config",
          "num_moe_experts=128 moe_router_topk=8 moe_grouped_gemm=true moe_token_dispatcher_type=alltoall "
          "moe_permute_fusion=true"},
    Stock{"Qwen3Config600M", "Qwen3Config",
          "num_layers=28 hidden_size=1024 num_attention_heads=16 ffn_hidden_size=3072 "
          "share_embeddings_and_output_weights=true"},
    Stock{"Qwen3Config1P7B", "Qwen3Config",
          "num_layers=28 hidden_size=2048 num_attention_heads=16 ffn_hidden_size=6144 "
          "share_embeddings_and_output_weights=true"},
    Stock{"Qwen3Config4B", "Qwen3Config",
          "num_layers=36 hidden_size=2560 num_attention_heads=32 ffn_hidden_size=9728 "
          "share_embeddings_and_output_weights=true"},
    Stock{"Qwen3Config8B", "Qwen3Config",
          "num_layers=36 hidden_size=4096 num_attention_heads=32 ffn_hidden_size=12288"},
    Stock{"Qwen3Config14B", "Qwen3Config",
          "num_layers=40 hidden_size=5120 num_attention_heads=40 ffn_hidden_size=17408"},
    Stock{"Qwen3Config32B", "Qwen3Config",
          "num_layers=64 hidden_size=5120 num_attention_heads=64 ffn_hidden_size=25600"},
    Stock{"Qwen3Config30B_A3B", "Qwen3MoEConfig",
          "num_layers=48 hidden_size=2048 num_attention_heads=32 num_query_groups=4 ffn_hidden_size=6144 "
          "moe_ffn_hidden_size=768"},
    Stock{"Qwen3Config235B_A22B", "Qwen3MoEConfig",
          "num_layers=94 hidden_size=4096 num_attention_heads=64 num_query_groups=4 ffn_hidden_size=12288 "
          "moe_ffn_hidden_size=1536"},
    Stock{"StarcoderConfig", "GPTConfig",
          "normalization=LayerNorm add_bias_linear=true seq_length=8192 hidden_dropout=0.2 attention_dropout=0.2 "
          "share_embeddings_and_output_weights=false num_query_groups=1 attention_softmax_in_fp32=true "
          "bias_activation_fusion=true bias_dropout_fusion=true"},
    Stock{"StarcoderConfig15B", "StarcoderConfig",
          "num_layers=40 hidden_size=6144 ffn_hidden_size=24576 num_attention_heads=48"},
    Stock{"Starcoder2Config", "GPTConfig",
          "normalization=LayerNorm add_bias_linear=true seq_length=16384 position_embedding_type=rope hidden_dropout=0 "
          "attention_dropout=0 share_embeddings_and_output_weights=false attention_softmax_in_fp32=true "
          "bias_activation_fusion=true bias_dropout_fusion=true"},
    Stock{"Starcoder2Config3B", "Starcoder2Config",
          "num_layers=30 hidden_size=3072 ffn_hidden_size=12288 num_query_groups=2 num_attention_heads=24"},
    Stock{"Starcoder2Config7B", "Starcoder2Config",
          "num_layers=32 hidden_size=4608 ffn_hidden_size=18432 num_query_groups=4 num_attention_heads=36"},
    Stock{"Starcoder2Config15B", "Starcoder2Config",
          "num_layers=40 hidden_size=6144 ffn_hidden_size=24576 num_query_groups=4 num_attention_heads=48"},
};

}  // namespace

std::optional<std::string> nemo_config(std::string_view name) {
  const auto* config = std::ranges::find(configs, name, &Stock::name);
  if (config == configs.end()) return std::nullopt;
  return text("{} {}", config->fields, nemo_config(config->parent).value_or(""));
}

std::vector<std::string> nemo_config_names() {
  std::vector<std::string> names;
  names.reserve(configs.size());
  for (const Stock& config : configs) names.emplace_back(config.name);
  return names;
}

}  // namespace willfit

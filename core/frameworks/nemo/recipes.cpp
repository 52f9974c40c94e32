#include <algorithm>
#include <array>

#include "base/text.h"
#include "frameworks/nemo/stock.h"

namespace willfit {
namespace {

struct Recipe {
  std::string_view name;
  std::string_view config;
  std::array<int, 5> degrees;  // tensor, pipeline, virtual, context, expert
  bool splits_sequence;
  int nodes;
  int tokens;
  int micro_batch;
  int global_batch;
  std::string_view others = {};
};

constexpr std::string_view in_all =
    "data._target_=MockDataModule trainer.devices=8 trainer.max_steps=1168251 trainer.val_check_interval=2000 "
    "trainer.limit_val_batches=32 trainer.limit_test_batches=50 trainer.plugins._target_=bf16_mixed "
    "trainer.strategy._target_=MegatronStrategy trainer.strategy.ddp.overlap_grad_reduce=true "
    "optim._target_=distributed_fused_adam_with_cosine_annealing";

// What `pretrain_recipe()` gives, in nemo/collections/llm/recipes.
constexpr std::array recipes{
    Recipe{"baichuan2_7b", "Baichuan2Config7B", {1, 1, 1, 2, 1}, false, 1, 8192, 1, 512},
    Recipe{"chatglm3_6b", "ChatGLM3Config6B", {1, 1, 1, 2, 1}, false, 1, 8192, 1, 512},
    Recipe{"deepseek_v2",
           "DeepSeekV2Config",
           {1, 4, 1, 1, 32},
           true,
           16,
           4096,
           1,
           512,
           "model.config.recompute_granularity=full model.config.recompute_method=uniform "
           "model.config.recompute_num_layers=1"},
    Recipe{"deepseek_v2_lite", "DeepSeekV2LiteConfig", {1, 1, 1, 1, 8}, true, 1, 4096, 1, 512},
    Recipe{
        "deepseek_v3",
        "DeepSeekV3Config",
        {2, 16, 1, 1, 64},
        true,
        128,
        4096,
        1,
        4096,
        "model.config.mtp_num_layers=1 model.config.recompute_granularity=selective "
        "model.config.recompute_modules=[mla_up_proj,layernorm] trainer.strategy.num_layers_in_first_pipeline_stage=3 "
        "trainer.strategy.num_layers_in_last_pipeline_stage=2 trainer.strategy.expert_tensor_parallel_size=1 "
        "optim.config.use_precision_aware_optimizer=true optim.config.main_grads_dtype=bfloat16 "
        "optim.config.exp_avg_dtype=bfloat16 optim.config.exp_avg_sq_dtype=bfloat16"},
    Recipe{"gemma_2b", "GemmaConfig2B", {1, 1, 1, 2, 1}, false, 1, 8192, 1, 512},
    Recipe{"gemma_7b", "GemmaConfig7B", {2, 1, 1, 2, 1}, false, 1, 8192, 1, 512},
    Recipe{"gpt3_175b", "GPTConfig175B", {4, 8, 6, 1, 1}, true, 1, 2048, 2, 2048},
    Recipe{"llama2_7b", "Llama2Config7B", {2, 1, 1, 1, 1}, false, 1, 4096, 1, 512},
    Recipe{"llama31_405b",
           "Llama31Config405B",
           {8, 8, 2, 4, 1},
           true,
           1,
           8192,
           1,
           512,
           "trainer.strategy.account_for_embedding_in_pipeline_split=true "
           "trainer.strategy.account_for_loss_in_pipeline_split=true"},
    Recipe{"llama31_70b", "Llama31Config70B", {4, 4, 5, 2, 1}, true, 1, 8192, 1, 512},
    Recipe{"llama31_8b", "Llama31Config8B", {1, 1, 1, 2, 1}, false, 1, 8192, 1, 512},
    Recipe{"llama32_1b", "Llama32Config1B", {1, 1, 1, 1, 1}, false, 1, 8192, 1, 512},
    Recipe{"llama32_3b", "Llama32Config3B", {1, 1, 1, 1, 1}, false, 1, 8192, 1, 512},
    Recipe{"llama3_70b", "Llama3Config70B", {4, 4, 5, 2, 1}, true, 1, 8192, 1, 512},
    Recipe{"llama3_70b_16k", "Llama3Config70B", {8, 2, 1, 2, 1}, true, 4, 16384, 1, 512},
    Recipe{"llama3_70b_64k", "Llama3Config70B", {8, 4, 1, 8, 1}, true, 32, 65536, 1, 512},
    Recipe{"llama3_8b", "Llama3Config8B", {1, 1, 1, 2, 1}, false, 1, 8192, 1, 512},
    Recipe{"llama3_8b_128k", "Llama3Config8B", {4, 2, 1, 8, 1}, true, 8, 131072, 1, 512},
    Recipe{"llama3_8b_16k", "Llama3Config8B", {4, 2, 1, 2, 1}, true, 2, 16384, 1, 512},
    Recipe{"llama3_8b_64k", "Llama3Config8B", {4, 2, 1, 4, 1}, true, 4, 65536, 1, 512},
    Recipe{"mistral_7b", "MistralConfig7B", {1, 1, 1, 2, 1}, false, 1, 4096, 1, 512},
    Recipe{"mistral_nemo_12b", "MistralNeMoConfig12B", {2, 1, 1, 2, 1}, true, 1, 8192, 1, 512},
    Recipe{"mistral_small3_24b", "MistralSmall3Config24B", {4, 2, 1, 1, 1}, true, 1, 8192, 1, 512},
    Recipe{"mixtral_8x22b", "MixtralConfig8x22B", {2, 4, 14, 2, 8}, true, 16, 4096, 1, 512},
    Recipe{"mixtral_8x22b_64k", "MixtralConfig8x22B", {2, 4, 14, 2, 8}, true, 16, 65536, 1, 512},
    Recipe{"mixtral_8x7b", "MixtralConfig8x7B", {1, 4, 8, 1, 8}, false, 8, 4096, 1, 512},
    Recipe{"mixtral_8x7b_16k", "MixtralConfig8x7B", {4, 2, 1, 4, 1}, true, 4, 16384, 1, 512},
    Recipe{"mixtral_8x7b_64k", "MixtralConfig8x7B", {8, 4, 1, 4, 1}, true, 16, 65536, 1, 512},
    Recipe{"nemotron3_22b", "Nemotron3Config22B", {2, 4, 10, 1, 1}, false, 1, 4096, 1, 32},
    Recipe{"nemotron3_22b_16k", "Nemotron3Config22B", {4, 1, 1, 2, 1}, true, 1, 16384, 1, 32},
    Recipe{"nemotron3_22b_64k", "Nemotron3Config22B", {4, 2, 1, 4, 1}, true, 4, 65536, 1, 32},
    Recipe{"nemotron3_4b", "Nemotron3Config4B", {2, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{"nemotron3_8b", "Nemotron3Config8B", {2, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{"nemotron4_15b", "Nemotron4Config15B", {4, 1, 1, 1, 1}, true, 1, 4096, 2, 32},
    Recipe{"nemotron4_15b_16k", "Nemotron4Config15B", {2, 2, 1, 2, 1}, true, 1, 16384, 2, 32},
    Recipe{"nemotron4_15b_64k", "Nemotron4Config15B", {4, 2, 1, 4, 1}, true, 4, 65536, 2, 32},
    Recipe{"nemotron4_340b", "Nemotron4Config340B", {8, 12, 8, 2, 1}, true, 768, 4096, 1, 2304},
    Recipe{"phi3_mini_4k_instruct", "Phi3ConfigMini", {1, 1, 1, 1, 1}, false, 1, 4096, 1, 512, "trainer.devices=1"},
    Recipe{"qwen25_14b",
           "Qwen25Config14B",
           {4, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen25_1p5b",
           "Qwen25Config1P5B",
           {1, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen25_32b",
           "Qwen25Config32B",
           {8, 2, 1, 1, 1},
           false,
           2,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen25_500m",
           "Qwen25Config500M",
           {1, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen25_72b",
           "Qwen25Config72B",
           {8, 4, 1, 1, 1},
           false,
           4,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen25_7b",
           "Qwen25Config7B",
           {2, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen2_1p5b",
           "Qwen2Config1P5B",
           {1, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen2_500m",
           "Qwen2Config500M",
           {1, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen2_72b",
           "Qwen2Config72B",
           {8, 4, 1, 1, 1},
           false,
           4,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen2_7b",
           "Qwen2Config7B",
           {2, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"qwen3_14b", "Qwen3Config14B", {8, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{"qwen3_1p7b", "Qwen3Config1P7B", {1, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{
        "qwen3_235b_a22b",
        "Qwen3Config235B_A22B",
        {4, 16, 1, 2, 8},
        true,
        16,
        4096,
        1,
        32,
        "trainer.strategy.expert_tensor_parallel_size=1 trainer.strategy.account_for_embedding_in_pipeline_split=true "
        "trainer.strategy.account_for_loss_in_pipeline_split=true"},
    Recipe{"qwen3_30b_a3b",
           "Qwen3Config30B_A3B",
           {4, 2, 1, 1, 4},
           true,
           1,
           4096,
           2,
           32,
           "model.config.recompute_granularity=full model.config.recompute_method=uniform "
           "model.config.recompute_num_layers=1 trainer.strategy.expert_tensor_parallel_size=1"},
    Recipe{"qwen3_32b",
           "Qwen3Config32B",
           {8, 2, 1, 1, 1},
           false,
           2,
           4096,
           2,
           32,
           "model.config.recompute_granularity=full model.config.recompute_method=uniform "
           "model.config.recompute_num_layers=1"},
    Recipe{"qwen3_4b", "Qwen3Config4B", {2, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{"qwen3_600m", "Qwen3Config600M", {1, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{"qwen3_8b", "Qwen3Config8B", {4, 1, 1, 1, 1}, false, 1, 4096, 2, 32},
    Recipe{"starcoder2_15b",
           "Starcoder2Config15B",
           {4, 2, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"starcoder2_3b",
           "Starcoder2Config3B",
           {2, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"starcoder2_7b",
           "Starcoder2Config7B",
           {2, 1, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
    Recipe{"starcoder_15b",
           "StarcoderConfig15B",
           {1, 8, 1, 1, 1},
           false,
           1,
           4096,
           2,
           32,
           "trainer.strategy.ddp.overlap_grad_reduce=false"},
};

}  // namespace

std::optional<std::string> nemo_recipe(std::string_view name) {
  const auto* recipe = std::ranges::find(recipes, name, &Recipe::name);
  if (recipe == recipes.end()) return std::nullopt;
  std::string fields = text(
      "{0} {1} model.config._target_={2} model.config.seq_length={3} data.seq_length={3} data.micro_batch_size={4} "
      "data.global_batch_size={5} trainer.num_nodes={6} trainer.strategy.sequence_parallel={7}",
      recipe->others, in_all, recipe->config, recipe->tokens, recipe->micro_batch, recipe->global_batch, recipe->nodes,
      recipe->splits_sequence);
  constexpr std::array kinds{"tensor_model", "pipeline_model", "virtual_pipeline_model", "context", "expert_model"};
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (recipe->degrees[i] > 1) fields += text(" trainer.strategy.{}_parallel_size={}", kinds[i], recipe->degrees[i]);
  }
  return fields;
}

std::vector<std::string> nemo_recipe_names() {
  std::vector<std::string> names;
  names.reserve(recipes.size());
  for (const Recipe& recipe : recipes) names.emplace_back(recipe.name);
  return names;
}

}  // namespace willfit

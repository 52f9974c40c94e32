// What bears on memory in the configs that `tune run --config NAME` finds in the package.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/torchtune/torchtune.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

struct StockConfig {
  std::string_view name;
  std::string_view builder;
  int64_t batch_size;
  int64_t accumulation;
  int64_t rank;
  std::string_view traits;  // those below, or overrides as they are
};

constexpr auto stock_configs = std::to_array<StockConfig>({
#include "frameworks/torchtune/stock.def"
});

constexpr std::string_view usual_stock =
    "dtype=bf16 enable_activation_checkpointing=true optimizer._component_=torch.optim.AdamW "
    "loss._component_=torchtune.modules.loss.CEWithChunkedOutputLoss";

struct Trait {
  std::string_view name;
  std::string_view setting;
};

constexpr auto stock_traits = std::to_array<Trait>({
    {"qvo", "model.lora_attn_modules=[q_proj,v_proj,output_proj]"},
    {"mlp", "model.apply_lora_to_mlp=true"},
    {"head", "model.apply_lora_to_output=true"},
    {"dora", "model.use_dora=true"},
    {"nf4", "model.quantize_base=true"},
    {"paged", "optimizer._component_=bitsandbytes.optim.PagedAdamW"},
    {"paged8", "optimizer._component_=bitsandbytes.optim.PagedAdamW8bit"},
    {"fused", "optimizer.fused=true"},
    {"unfused", "optimizer.fused=false"},
    {"early", "optimizer_in_bwd=true"},
    {"keep", "enable_activation_checkpointing=false"},
    {"offload", "enable_activation_offloading=true"},
    {"compile", "compile=true"},
    {"host", "fsdp_cpu_offload=true"},
    {"ends", "custom_sharded_layers=[tok_embeddings,output]"},
    {"plan", "tensor_parallel_plan._component_=torchtune.models.llama3.base_llama_tp_plan"},
    {"packed", "dataset.packed=true"},
    {"dpo", "loss._component_=torchtune.rlhf.loss.DPOLoss"},
    {"qat", "quantizer._component_=torchtune.training.quantization.Int8DynActInt4WeightQATQuantizer"},
});

}  // namespace

bool add_stock_tune_config(Reader& reader, const std::string& name, const std::string& where) {
  const auto* config = std::ranges::find(stock_configs, name, &StockConfig::name);
  if (config == stock_configs.end()) return false;
  const std::string words =
      text("{} model._component_=torchtune.models.{} batch_size={} gradient_accumulation_steps={} {} {}", usual_stock,
           config->builder, config->batch_size, config->accumulation,
           config->rank > 0 ? text("model.lora_rank={}", config->rank) : "", config->traits);
  Value::Map content;
  for (const std::string& word : split(words, " ")) {
    const auto* trait = std::ranges::find(stock_traits, word, &Trait::name);
    const std::string_view pair = trait == stock_traits.end() ? std::string_view(word) : trait->setting;
    const size_t equals = pair.find('=');
    content.push_back({std::string(pair.substr(0, equals)), parse_override(pair.substr(equals + 1))});
  }
  add_beneath_all(reader, {where, content});
  std::erase_if(reader.out.assumptions,
                [&](const std::string& said) { return said.starts_with(name + " is not here"); });
  reader.assume(text("{} was taken to be the config that torchtune 0.6.1 ships. For another, give the file.", name));
  return true;
}

}  // namespace willfit

// What bears on memory in 0.3's models/*/config_registry.py, and in 0.4's torchtitan_recipes.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "frameworks/torchtitan/torchtitan.h"

namespace willfit {
namespace {

struct StockFunction {
  enum class Home : uint8_t { registry, recipes, test_recipes };

  Home home;
  std::string_view model;
  std::string_view names;
  std::string_view flavor;
  int64_t rows;
  int64_t length;  // 0: the flavour's longest
  std::string_view traits = {};
};

using enum StockFunction::Home;

constexpr auto stock_functions = std::to_array<StockFunction>({
    {registry, "llama3", "llama3_debugmodel sft_debugmodel", "debugmodel", 8, 2048},
    {registry, "llama3", "llama3_debugmodel_varlen_attn", "debugmodel", 8, 2048, "eager"},
    {registry, "llama3", "llama3_debugmodel_float8", "debugmodel", 8, 2048, "float8"},
    {registry, "llama3", "llama3_debugmodel_ce_loss", "debugmodel", 8, 2048, "whole"},
    {registry, "llama3", "llama3_8b", "8B", 1, 8192},
    {registry, "llama3", "llama3_8b_mxfp8", "8B", 1, 8192, "compile layers mxfp8"},
    {registry, "llama3", "llama3_70b", "70B", 8, 8192, "tp8 full"},
    {registry, "llama3", "llama3_405b", "405B", 2, 8192, "tp8 full compile float8"},
    {registry, "qwen3", "qwen3_debugmodel qwen3_debugmodel_flex_flash", "debugmodel", 8, 2048},
    {registry, "qwen3", "qwen3_moe_debug", "debugmodel_moe", 4, 4096},
    {registry, "qwen3", "qwen3_0_6b", "0.6B", 4, 4096},
    {registry, "qwen3", "qwen3_1_7b", "1.7B", 4, 4096},
    {registry, "qwen3", "sft_qwen3_8b_math", "8B", 1, 2048, "saves"},
    {registry, "qwen3", "qwen3_14b", "14B", 4, 4096, "full"},
    {registry, "qwen3", "qwen3_30b_a3b", "30B-A3B", 2, 4096, "full"},
    {registry, "qwen3", "qwen3_32b", "32B", 2, 4096, "full"},
    {registry, "deepseek_v3", "deepseek_v3_debugmodel", "debugmodel", 8, 2048},
    {registry, "deepseek_v3", "deepseek_v3_16b", "16B", 4, 4096, "eager ep8 compile loss"},
    {registry, "deepseek_v3", "deepseek_v3_671b", "671B", 4, 4096, "eager ep2 compile loss"},
    {recipes, "llama3", "llama3_8b", "8B", 1, 0},
    {recipes, "llama3", "llama3_70b", "70B", 8, 0, "tp8 remat"},
    {recipes, "qwen3", "qwen3_14b", "14B", 4, 0, "remat"},
    {recipes, "deepseek_v3", "deepseek_v3_671b", "671B", 4, 0, "eager ep2"},
    {test_recipes, "llama3", "llama3_debugmodel", "debugmodel", 8, 2048},
    {test_recipes, "qwen3", "qwen3_debugmodel", "debugmodel", 8, 2048},
    {test_recipes, "qwen3", "qwen3_moe_debug", "debugmodel_moe", 4, 2048},
    {test_recipes, "qwen3", "qwen3_0_6b", "0.6B", 4, 0},
    {test_recipes, "qwen3", "qwen3_1_7b", "1.7B", 4, 0},
    {test_recipes, "qwen3", "qwen3_30b_a3b", "30B-A3B", 2, 0, "remat"},
    {test_recipes, "qwen3", "qwen3_32b", "32B", 2, 0, "remat"},
    {test_recipes, "deepseek_v3", "deepseek_v3_debugmodel", "debugmodel", 8, 2048},
    {test_recipes, "deepseek_v3", "deepseek_v3_16b", "16B", 4, 0, "eager ep8"},
});

Value::Map settings_of_traits(std::string_view traits) {
  const std::vector<std::pair<std::string_view, Value::Entry>> known{
      {"compile", {"compile.enable", true}},
      {"eager", {"training.disable_cuda_graphs", true}},
      {"ep2", {"parallelism.expert_parallel_degree", 2}},
      {"ep8", {"parallelism.expert_parallel_degree", 8}},
      {"float8", {"model.converters", "Float8LinearConverter"}},
      {"full", {"activation_checkpoint", "FullAC"}},
      {"layers", {"compile.components", "model"}},
      {"loss", {"compile.components", "loss"}},
      {"mxfp8", {"model.converters", "MXFP8LinearConverter"}},
      {"remat", {"activation_remat", "FullActivationRematConfig"}},
      {"saves", {"checkpoint.enable", true}},
      {"tp8", {"parallelism.tensor_parallel_degree", 8}},
      {"whole", {"loss", "CrossEntropyLoss"}}};
  Value::Map settings;
  for (const auto& [trait, setting] : known) {
    if (has_word(traits, trait)) settings.push_back(setting);
  }
  return settings;
}

bool lies_in(const StockFunction& function, const std::string& module) {
  if (function.home == registry) {
    return module == function.model || module == text("torchtitan.models.{}", function.model) ||
           module == text("torchtitan.models.{}.config_registry", function.model);
  }
  return module == text("torchtitan_recipes.{}models.{}", function.home == recipes ? "" : "tests.", function.model);
}

}  // namespace

std::optional<Value::Map> stock_titan_config(const std::string& function, std::optional<int64_t> length) {
  const size_t dot = function.rfind('.');
  const auto* found = std::ranges::find_if(stock_functions, [&](const StockFunction& each) {
    return lies_in(each, function.substr(0, dot)) && has_word(each.names, function.substr(dot + 1));
  });
  if (found == stock_functions.end()) return std::nullopt;
  Value::Map settings = settings_of_traits(found->traits);
  settings.insert(settings.end(), {{"model.name", found->model}, {"model.flavor", found->flavor}});
  if (found->home == registry) {
    settings.insert(settings.end(), {{"training.local_batch_size", found->rows}, {"training.seq_len", found->length}});
    return settings;
  }
  const int64_t context =
      length.value_or(found->length > 0 ? found->length : longest_context(found->model, found->flavor));
  settings.insert(settings.end(), {{"model.max_context_length", context},
                                   {"training.max_context_length", context},
                                   {"training.num_tokens_per_microbatch_per_dp_rank", found->rows * context}});
  return settings;
}

std::vector<std::string> stock_titan_names(const std::string& module) {
  std::vector<std::string> names;
  for (const StockFunction& function : stock_functions) {
    if (lies_in(function, module)) std::ranges::copy(split(function.names, " "), std::back_inserter(names));
  }
  return names;
}

}  // namespace willfit

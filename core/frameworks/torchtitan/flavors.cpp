// torchtitan's models/*/__init__.py and models/*/model/args.py.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/own_models.h"
#include "frameworks/torchtitan/torchtitan.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

struct FlavorRow {
  struct Experts {
    int64_t count = 0;
    int64_t chosen = 0;
    int64_t intermediate = 0;
    int64_t shared = 0;
    int64_t dense_layers = 0;  // at the start
    int64_t step = 1;          // 2: in every other layer
  };

  std::string_view model;
  std::string_view flavors;
  OwnShapes shapes;
  Experts experts = {};
  int64_t query_rank = 0;
};

// Type, vocabulary, layers, heads, key heads, hidden, intermediate, positions, tied head, head width.
// Positions follow from the job's length.
constexpr auto flavor_rows = std::to_array<FlavorRow>({
    {"llama3", "debugmodel debugmodel_flex_attn debugmodel_varlen_attn", {"llama", 2048, 6, 16, 16, 256, 768}},
    {"llama3", "1B", {"llama", 128256, 16, 32, 8, 2048, 8192, 0, true}},
    {"llama3", "3B", {"llama", 128256, 28, 24, 8, 3072, 8192, 0, true}},
    {"llama3", "8B 8B_flex 8B_varlen", {"llama", 128256, 32, 32, 8, 4096, 14336}},
    {"llama3", "70B", {"llama", 128256, 80, 64, 8, 8192, 28672}},
    {"llama3", "405B", {"llama", 128256, 126, 128, 8, 16384, 53248}},
    {"llama4", "debugmodel debugmodel_irope", {"llama", 2048, 6, 16, 16, 256, 768}, {8, 1, 512, 1, 0, 2}},
    {"llama4", "17bx16e 17bx16e_irope", {"llama", 202048, 48, 40, 8, 5120, 16384}, {16, 1, 8192, 1}},
    {"llama4", "17bx128e 17bx128e_irope", {"llama", 202048, 48, 40, 8, 5120, 16384}, {128, 1, 8192, 1, 0, 2}},
    {"qwen3", "debugmodel debugmodel_non_fused_qkv", {"qwen3", 2048, 8, 16, 8, 256, 3072, 0, true, 128}},
    {"qwen3", "0.6B", {"qwen3", 151936, 28, 16, 8, 1024, 3072, 0, true, 128}},
    {"qwen3", "1.7B", {"qwen3", 151936, 28, 16, 8, 2048, 6144, 0, true, 128}},
    {"qwen3", "4B", {"qwen3", 151936, 36, 32, 8, 2560, 9728, 0, true, 128}},
    {"qwen3", "8B", {"qwen3", 151936, 36, 32, 8, 4096, 12288, 0, false, 128}},
    {"qwen3", "14B", {"qwen3", 151936, 40, 40, 8, 5120, 17408, 0, false, 128}},
    {"qwen3", "32B", {"qwen3", 151936, 64, 64, 8, 5120, 25600, 0, false, 128}},
    {"qwen3", "debugmodel_moe", {"qwen3", 2048, 8, 16, 8, 256, 3072, 0, false, 128}, {64, 8, 768}},
    {"qwen3", "30B-A3B", {"qwen3", 151936, 48, 32, 4, 2048, 6144, 0, false, 128}, {128, 8, 768}},
    {"qwen3", "235B-A22B", {"qwen3", 151936, 94, 64, 4, 4096, 12288, 0, false, 128}, {128, 8, 1536}},
    {"deepseek_v3", "debugmodel debugmodel_flex_attn", {"deepseek_v3", 2048, 6, 16, 16, 256, 1024}, {8, 3, 256, 2, 1}},
    {"deepseek_v3", "16B", {"deepseek_v3", 102400, 27, 16, 16, 2048, 10944}, {64, 6, 1408, 2, 1}},
    {"deepseek_v3", "236B", {"deepseek_v3", 102400, 60, 128, 128, 5120, 12288}, {160, 6, 1536, 2, 1}, 1536},
    {"deepseek_v3", "671B", {"deepseek_v3", 129280, 61, 128, 128, 7168, 18432}, {256, 8, 2048, 1, 3}, 1536},
});

FlavorRow find_flavor(const Reader& reader, const TitanHabits& habits, const std::string& model,
                      const std::string& flavor) {
  std::vector<std::string> known;
  for (FlavorRow row : flavor_rows) {
    if (row.model != model) continue;
    std::ranges::copy(split(row.flavors, " "), std::back_inserter(known));
    if (!has_word(row.flavors, flavor)) continue;
    if (flavor.starts_with("debugmodel") && !habits.has_small_debug_vocabulary) {
      row.shapes.vocabulary = 2256;  // of the tokenizer for tests
      if (!habits.has_builtin_norm) row.shapes.layers = 8;
    }
    return row;
  }
  if (known.empty()) {
    throw NotModelled(
        text("torchtitan's model {} is not modelled yet. llama3, llama4, qwen3 and deepseek_v3 are", model),
        reader.settings.named("model.name").where);
  }
  throw NotModelled(
      text("{} has no flavor {} that is known here. Choose {}, or name a model of its shapes with --model", model,
           flavor, join(known, ", ")),
      reader.settings.named("model.flavor").where);
}

Architecture::Experts experts_of(const FlavorRow& row) {
  const FlavorRow::Experts& given = row.experts;
  Architecture::Experts experts{.count = given.count,
                                .chosen = given.chosen,
                                .intermediate = given.intermediate,
                                .shared = given.shared * given.intermediate};
  for (int64_t i = 0; i < row.shapes.layers; ++i) {
    experts.in_layer.push_back(given.count > 0 && i >= given.dense_layers && (i + 1) % given.step == 0);
  }
  return experts;
}

}  // namespace

int64_t longest_context(std::string_view model, std::string_view flavor) {
  if (model == "qwen3") return flavor.starts_with("debugmodel") ? 4096 : 40960;
  return model == "deepseek_v3" ? 16384 : 131072;
}

Flavor read_flavor(Reader& reader, const TitanHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string model = settings.word("model.name").value_or("llama3");
  const std::string flavor = settings.has("model.flavor") ? settings.spelling("model.flavor") : "debugmodel";
  const bool is_given = !reader.request.model.empty();
  FlavorRow row =
      is_given ? FlavorRow{.shapes = shapes_of_given_model(reader)} : find_flavor(reader, habits, model, flavor);
  if (!is_given) reader.out.model = text("{} {}", model, flavor);
  row.shapes.positions = habits.counts_tokens
                             ? settings.count("training.max_context_length", 1, most_tokens).value_or(2048)
                             : job.rows.tokens;
  const Value::Map latent{{"first_k_dense_replace", row.shapes.layers},
                          {"q_lora_rank", row.query_rank > 0 ? Value(row.query_rank) : Value()},
                          {"rope_interleave", false}};
  job.architecture = own_architecture(row.shapes, settings.named("model.flavor").where,
                                      row.model == "deepseek_v3" ? latent : Value::Map{});
  job.architecture.experts = experts_of(row);

  const bool rotates_halves = row.shapes.type == "qwen3";
  job.code = own_model_code(rotates_halves ? ModelCode::Rotation::halves : ModelCode::Rotation::complex_pairs);
  job.code.rope_tables = (rotates_halves ? 2 : 1) * (habits.has_rope_in_each_layer ? row.shapes.layers : 1);
  job.selection.joins_qkv = habits.joins_qkv && !flavor.ends_with("non_fused_qkv");
  job.code.sdpa_takes_grouped_heads = habits.passes_grouped_heads;
  job.code.repeats_heads_first = !habits.passes_grouped_heads;
  job.code.weighs_norms_in_float = habits.has_builtin_norm;
  job.code.fuses_norm = habits.has_builtin_norm && habits.fuses_builtin_norm;
  return {.weighs_inputs = row.model == "llama4"};
}

}  // namespace willfit

#include "models/packing.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "models/config.h"

namespace willfit {
namespace {

using Keys = Value::Map;
using Names = Value::List;

std::shared_ptr<const Packing> packing_of(const Keys& keys, const char* under = "quantization_config") {
  const Value config = Keys{{under, keys}};
  return read_packing(ModelConfig(config, "config.json"));
}

int64_t bytes_at(const Packing& packing, const char* path, const Shape& weight = {1024, 4096}) {
  const WeightFormat* format = packing.format_of(path);
  return format ? stored_bytes(*format, weight) : 0;
}

constexpr const char* some_linear = "model.layers.3.self_attn.k_proj";
constexpr int64_t its_weights = int64_t{1024} * 4096;

TEST(Packing, SizesEachFormat) {
  const auto bytes = [](const Keys& keys) { return bytes_at(*packing_of(keys), some_linear); };
  constexpr int64_t groups = its_weights / 128;
  EXPECT_EQ(bytes({{"quant_method", "awq"}}), its_weights / 2 + groups * 2 + groups / 2);
  EXPECT_EQ(bytes({{"quant_method", "gptq"}, {"bits", 8}, {"group_size", -1}}), its_weights + 3072 + 16384);
  EXPECT_EQ(bytes({{"quant_method", "fp8"}, {"weight_block_size", Names{128, 128}}}), its_weights + groups / 128 * 4);
  EXPECT_EQ(bytes({{"quant_method", "modelopt"}, {"quant_algo", "NVFP4"}}), its_weights / 2 + its_weights / 16 + 8);
  EXPECT_EQ(bytes({{"load_in_4bit", true}}), its_weights / 2 + its_weights / 64 * 4 + 64);
}

TEST(Packing, LeavesHeadsRoutersAndTowersAlone) {
  const auto packing = packing_of({{"quant_method", "gptq"}});
  for (const char* path : {"lm_head", "model.layers.0.mlp.gate", "model.visual.blocks.0.attn.qkv"}) {
    EXPECT_EQ(packing->format_of(path), nullptr) << path;
  }
  EXPECT_NE(packing->format_of("model.layers.0.mlp.gate_proj"), nullptr);
}

TEST(Packing, Mxfp4TakesOnlyExperts) {
  const auto packing =
      packing_of({{"quant_method", "mxfp4"}, {"modules_to_not_convert", Names{"model.layers.1*.mlp"}}});
  EXPECT_EQ(bytes_at(*packing, some_linear), 0);
  EXPECT_EQ(bytes_at(*packing, "model.layers.12.mlp.experts.down_proj"), 0);
  EXPECT_EQ(bytes_at(*packing, "model.layers.2.mlp.experts.down_proj", {32, 64, 64}), 32 * 64 * (32 + 2));
}

TEST(Packing, FollowsNamesOfOlderReleasesByWholePieces) {
  const auto packing =
      packing_of({{"load_in_4bit", true}, {"llm_int8_skip_modules", Names{"language_model.model.layers.1"}}});
  EXPECT_EQ(packing->format_of("model.language_model.layers.1.mlp.up_proj"), nullptr);
  EXPECT_NE(packing->format_of("model.language_model.layers.10.mlp.up_proj"), nullptr);
}

TEST(Packing, ReadsCompressedTensorsGroups) {
  const Keys eight{{"targets", Names{"Linear"}}, {"weights", Keys{{"type", "float"}, {"strategy", "channel"}}}};
  const Keys four{{"targets", Names{R"(re:.*experts\.\d+\.gate_proj$)"}},
                  {"weights", Keys{{"num_bits", 4}, {"group_size", 32}}}};
  const auto packing = packing_of({{"quant_method", "compressed-tensors"},
                                   {"ignore", Names{"lm_head"}},
                                   {"config_groups", Keys{{"group_0", eight}, {"group_1", four}}}});
  EXPECT_EQ(bytes_at(*packing, some_linear), its_weights + 2048);
  EXPECT_EQ(bytes_at(*packing, "lm_head"), 0);
  for (const char* path : {"model.layers.1.mlp.experts.gate_up_proj", "model.layers.1.mlp.experts.7.gate_proj"}) {
    EXPECT_EQ(bytes_at(*packing, path), its_weights / 2 + its_weights / 16) << path;
  }
}

TEST(Packing, ReadsModelOptsOwnFile) {
  const Keys layers{{some_linear, Keys{{"quant_algo", "FP8"}}}, {"lm_head", Keys{{"quant_algo", "W4A16_NVFP4"}}}};
  const Keys mixed{{"quant_algo", "MIXED_PRECISION"}, {"kv_cache_quant_algo", "FP8"}, {"quantized_layers", layers}};
  const auto packing = packing_of({{"quantization", mixed}}, "hf_quant_config");
  EXPECT_TRUE(packing->has_float8_cache);
  EXPECT_EQ(bytes_at(*packing, some_linear), its_weights + 8);
  EXPECT_EQ(packing->format_of("lm_head")->kind, WeightFormat::Kind::nvfp4);
  EXPECT_EQ(bytes_at(*packing, "model.layers.4.self_attn.k_proj"), 0);
}

TEST(Packing, RefusesBadKeys) {
  EXPECT_THROW(packing_of({{"bits", 4}}), BadInput);
  EXPECT_THROW(packing_of({{"quant_method", "gptq"}, {"bits", 0}}), BadInput);
  EXPECT_THROW(packing_of({{"quant_method", "fp8"}, {"weight_block_size", Names{128}}}), BadInput);
  EXPECT_THROW(packing_of({{"quant_method", "awq"}, {"modules_to_not_convert", Names{3}}}), BadInput);
  EXPECT_THROW(packing_of({{"quant_method", "awq"}, {"modules_to_not_convert", Names{"re:("}}}), BadInput);
}

}  // namespace
}  // namespace willfit

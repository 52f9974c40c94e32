#include "engines/gguf.h"

#include <gmock/gmock.h>

#include "engines/ggml_run.h"
#include "engines/quant_mix.h"
#include "models/causal_lm.h"
#include "models/families.h"
#include "testing/fake_sources.h"
#include "testing/gguf_bytes.h"

namespace willfit::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

GgufHeader header_of(const Value& config, std::string_view mix = "q4_k_m") {
  return quantized_header(read_architecture(ModelConfig(config, "")), mix);
}

GgufHeader read_back(const FilePart& file) {
  FakeSources sources;
  sources.large_files[":a.gguf"] = file;
  return read_gguf(sources, {"", "a.gguf"}).value_or(GgufHeader{});
}

TEST(Gguf, AMixByNameHasTheSizesOfThePublishedFiles) {
  // As llama.cpp's logs of Llama-3-8B in Q4_K_M print them.
  const GgmlModel model = describe_model(header_of(llama_8b()));
  EXPECT_NEAR(gib(model.input.bytes()) * 1024, 281.81, 0.01);
  EXPECT_NEAR(gib(model.file_bytes - model.input.bytes()) * 1024, 4403.49, 0.01);
  EXPECT_EQ(model.parameters, 8'030'261'248);
}

TEST(Gguf, AConversionKeepsEveryParameter) {
  for (const char* type : {"gemma2", "mixtral", "olmo2", "phi3", "qwen2", "qwen3_moe"}) {
    const Architecture model = read_architecture(ModelConfig(small_model(type), ""));
    EXPECT_EQ(describe_model(quantized_header(model, "q8_0")).parameters, count_parameters(model)) << type;
  }
}

TEST(Gguf, RowsThatAreNoWholeBlocksFallBackToAnotherType) {
  const GgmlModel model = describe_model(header_of(small_model("llama")));
  EXPECT_EQ(model.layers[0].find("ffn_up.weight")->type->name, "q4_k");
  EXPECT_EQ(model.layers[0].find("ffn_down.weight")->type->name, "q5_0");  // its rows are 704 long
}

TEST(Gguf, AHeaderLongerThanOneReadComesBackWithoutItsTokenizer) {
  GgufHeader header = header_of(small_model("qwen3"));
  const int64_t bytes = describe_model(header).file_bytes;
  header.metadata.push_back({"tokenizer.ggml.tokens", Value::List(3000, std::string(1000, 'x'))});
  const GgufHeader read = read_back(gguf_file(header));
  EXPECT_EQ(read.metadata.size(), header.metadata.size() - 1);
  EXPECT_EQ(describe_model(read).file_bytes, bytes);
  EXPECT_EQ(read.missing_bytes, 0);
}

TEST(Gguf, AHeaderCutAnywhereIsRefused) {
  const std::string whole = gguf_file(header_of(small_model("llama"))).bytes;
  for (int64_t size = 4; size < std::ssize(whole); size += 7) {
    EXPECT_THAT(([&] { read_back({whole.substr(0, size), size}); }),
                ThrowsMessage<BadInput>(HasSubstr("inside its GGUF header")));
  }
  EXPECT_GT(read_back({whole, std::ssize(whole)}).missing_bytes, MiB);
}

TEST(Gguf, AnyDamagedByteGivesAnAnswerOrAnError) {
  const FilePart whole = gguf_file(header_of(small_model("mixtral")));
  int refused = 0;
  for (size_t at = 0; at < 1100; ++at) {
    FilePart file = whole;
    file.bytes[at] = at % 2 == 0 ? '\xff' : '\0';
    try {
      const GgmlModel model = describe_model(read_back(file));
      const Placement placement{.cards = 1, .layers = std::vector<Backend>(model.layers.size() + 1, 0)};
      EXPECT_GT(load_model(model, {.context = 512}, placement).cards[0].total(), 0);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Gguf, ThePartsOfASplitFileAreJoined) {
  GgufHeader first = header_of(small_model("llama"));
  const size_t count = first.tensors.size();
  const GgufHeader second{.tensors = {first.tensors.begin() + 10, first.tensors.end()}};
  first.tensors.resize(10);
  first.metadata.push_back({"split.count", 2});
  FakeSources sources;
  sources.large_files["o/r:a-00001-of-00002.gguf"] = gguf_file(first);
  const auto read = [&] { return read_gguf(sources, {"o/r", "a-00001-of-00002.gguf"}).value_or(GgufHeader{}); };
  EXPECT_THAT(read, ThrowsMessage<BadInput>(HasSubstr("part 2 of 2 is missing")));
  sources.large_files["o/r:a-00002-of-00002.gguf"] = gguf_file(second);
  EXPECT_EQ(read().tensors.size(), count);
}

TEST(Gguf, OnlyAttendingLayersOfAHybridHaveACache) {
  const GgmlType* type = &ggml_type("f16");
  const GgmlModel model = describe_model({.metadata = {{"general.architecture", "mixed"},
                                                       {"mixed.block_count", 2},
                                                       {"mixed.ssm.conv_kernel", 4},
                                                       {"mixed.ssm.inner_size", 128},
                                                       {"mixed.ssm.state_size", 16},
                                                       {"mixed.ssm.group_count", 2}},
                                          .tensors = {{"token_embd.weight", type, {64, 100}},
                                                      {"blk.0.attn_qkv.weight", type, {64, 192}},
                                                      {"blk.0.ssm_out.weight", type, {128, 64}},
                                                      {"blk.1.attn_k.weight", type, {64, 32}},
                                                      {"blk.1.attn_v.weight", type, {64, 16}}}});
  const GgmlLoad load = load_model(model, {.context = 1024}, {.cards = 1, .layers = {on_host, 0, 0}});
  EXPECT_EQ(load.host.cache, 4 * (3 * (128 + 2 * 2 * 16) + 16 * 128));
  EXPECT_EQ(load.cards[0].cache, 1024 * 2 * (32 + 16));
  EXPECT_FALSE(model.has_known_graph());
}

}  // namespace
}  // namespace willfit::testing

#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::ElementsAre;

Request request_for(std::string_view type, std::string_view size, std::string_view flags = "",
                    std::string_view versions = "trl==0.23.1") {
  Request request = testing::request_for(
      text("trl sft --model_name_or_path small/{} --max_length 20000 --per_device_train_batch_size 2 {}", type, flags),
      versions);
  request.image_size = size;
  return request;
}

Reading reading(const Request& request) {
  testing::FakeSources sources;
  return read_job(request, sources);
}

int64_t image_tokens(std::string_view type, std::string_view size, std::string_view flags = "") {
  return reading(request_for(type, size, flags)).job.rows.image_tokens;
}

TEST(Images, TokensFollowQwensResizing) {
  EXPECT_EQ(image_tokens("qwen2_5_vl", "1920x1080"), 69 * 39);
  EXPECT_EQ(image_tokens("qwen2_5_vl", "1920 × 1080", "--max_pixels 401408"), 30 * 16);
  EXPECT_EQ(image_tokens("qwen2_vl", "20X20"), 4);
  EXPECT_EQ(image_tokens("qwen2_vl", "448"), 256);
  EXPECT_EQ(image_tokens("qwen2_vl", ""), 16384);
  EXPECT_EQ(image_tokens("qwen2_vl", "none"), 0);
}

TEST(Images, GemmaGetsThemOnlyOnRequestAndAtOneSize) {
  EXPECT_EQ(image_tokens("gemma3", ""), 0);
  EXPECT_EQ(image_tokens("gemma3", "4000x3000"), 256);
}

// With the default shapes of each tower.
TEST(Images, EachProcessorHasItsOwnRule) {
  const auto tokens = [](const char* type, std::string_view size, const Value& tower = {}) {
    testing::FakeSources sources;
    sources.models["tower"] = Value::Map{{"model_type", type}, {"vision_config", tower}};
    return read_job(request_for("", size, "--model_name_or_path tower", "trl==1.20.0"), sources).job.rows.image_tokens;
  };
  EXPECT_EQ(tokens("qwen3_vl", "1920x1080"), 60 * 34);
  EXPECT_EQ(tokens("qwen3_5", ""), 0);
  EXPECT_EQ(tokens("gemma4", "1920x1080", Value::Map{{"patch_size", 16}}), 22 * 12);
  EXPECT_EQ(tokens("llava", ""), 576);
  EXPECT_EQ(tokens("mllama", "1920x1080"), 1);
  EXPECT_EQ(tokens("mistral3", "3080x1540", Value::Map{{"image_size", 1540}, {"patch_size", 14}}), 55 * 28);
}

TEST(Images, GemmasAudioTowerRefusesSdpaOnlyByName) {
  const auto refusals = [](std::string_view flags) {
    testing::FakeSources sources;
    sources.models["hears"] = Value::Map{{"model_type", "gemma4"},
                                         {"vision_config", Value::Map{{"patch_size", 16}}},
                                         {"audio_config", Value::Map{{"hidden_size", 128}}}};
    return read_job(request_for("", "", text("--model_name_or_path hears {}", flags), "trl==1.20.0"), sources)
        .refused.size();
  };
  EXPECT_EQ(refusals("--attn_implementation sdpa"), 1);
  EXPECT_EQ(refusals("--dtype bfloat16"), 0);
}

TEST(Images, ABadSizeOrAModelWithoutATowerIsRefused) {
  for (const char* size : {"large", "0x10", "1x2x3", "-5x5", "x", "1e9x1e9"}) {
    EXPECT_THROW(image_tokens("qwen2_vl", size), BadInput) << size;
  }
  EXPECT_THROW(image_tokens("llama", "448x448"), BadInput);
}

TEST(Images, OneThatIsLongerThanItsRowIsAFinding) {
  const Reading cut = reading(request_for("qwen2_vl", "1920x1080", "--max_length 1024"));
  EXPECT_EQ(cut.job.rows.image_tokens, 1024);
  EXPECT_THAT(testing::conflicts(cut), ElementsAre("image-cut-off:warning"));
}

TEST(Images, OldReleasesScoreEveryPatchOfTheBatchAgainstEveryOther) {
  const auto scores = [](std::string_view versions) {
    testing::FakeSources sources;
    return check(request_for("qwen2_5_vl", "896x896", "--max_length 1100", versions), sources).peak[Part::attention];
  };
  constexpr int64_t patches = int64_t{2} * 64 * 64;
  EXPECT_GT(scores("trl==0.16.1 transformers==4.49.0"), 4 * patches * patches * 4);
  EXPECT_LT(scores("trl==0.23.1"), patches * patches);
}

TEST(Images, AFrozenTowerIsNotTrained) {
  const auto trained = [](std::string_view flags) {
    return summarize_model(
               testing::read(text("python grpo_jsonl.py --model_name_or_path small/qwen2_vl {}", flags)).job)
        .trained_parameters;
  };
  EXPECT_LT(trained("--freeze_vision_modules"), trained(""));
  EXPECT_EQ(trained("--freeze_vision_modules"),
            summarize_model(testing::read("trl sft --model_name_or_path small/qwen2").job).parameters);
}

}  // namespace
}  // namespace willfit

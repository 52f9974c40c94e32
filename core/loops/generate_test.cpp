#include <gmock/gmock.h>

#include "models/families.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::gib;

// Keys and values of one token in Llama-3.1-8B.
constexpr int64_t token_bytes = int64_t{2} * 32 * 8 * 128 * 2;

Request request_for(std::string_view model, Value::Map changes, std::string_view versions = "transformers==4.57.6") {
  return {.with = split(versions, " "), .set = std::move(changes), .model = std::string(model), .gpus = "H200"};
}

Estimate generating(const Request& request) {
  testing::FakeSources sources;
  return check(request, sources);
}

TEST(Generate, AModelAloneIsOneRowOf2048TokensInItsOwnDtype) {
  const Estimate estimate = generating(request_for("8b", {}));
  EXPECT_NEAR(gib(estimate.peak[Part::weights]), 14.96, 0.01);
  EXPECT_EQ(estimate.peak[Part::kv_cache], 2048 * token_bytes);
  EXPECT_EQ(estimate.outcome.model.trained_parameters, 0);
}

TEST(Generate, AModelAloneUsesAllCardsAndStaysWithinItsPositions) {
  Request request = request_for("8b", {});
  request.gpus = "2xRTX3060";
  EXPECT_EQ(generating(request).verdict(), Verdict::fits);
  EXPECT_THAT(generating(request_for("gpt2", {})).findings, ::testing::IsEmpty());
}

TEST(Generate, AnImageComesOnTopOfThePrompt) {
  Request request = request_for("small/qwen2_vl", {});
  request.image_size = "1920x1080";
  EXPECT_EQ(generating(request).reading.job.rows.tokens, 2048 + (69 * 39));
}

TEST(Generate, TheCacheGrowsToTheLastToken) {
  const Estimate estimate = generating(request_for("8b", {{"max_new_tokens", 7681}, {"batch_size", 4}}));
  EXPECT_EQ(estimate.outcome.peaks.phase, Phase::decode);
  EXPECT_NEAR(gib(estimate.peak[Part::kv_cache]), gib(token_bytes * 4 * 8192), 0.07);
}

TEST(Generate, AStaticCacheIsWholeFromThePrompt) {
  const auto in_prefill = [](const char* kind) {
    const Request request = request_for("8b", {{"max_new_tokens", 7681}, {"cache_implementation", kind}});
    return allocated_in(generating(request).outcome, Phase::prefill);
  };
  EXPECT_GT(in_prefill("static") - in_prefill("dynamic"), 7680 * token_bytes);
}

TEST(Generate, AWindowBoundsTheCacheOnceTransformersTrimsIt) {
  const auto cache = [](std::string_view versions) {
    return generating(request_for("small/mistral", {{"max_new_tokens", 16000}}, versions)).peak[Part::kv_cache];
  };
  EXPECT_GT(cache("transformers==4.51.3"), 3 * cache("transformers==4.57.6"));
}

TEST(Generate, OldReleasesMakeLogitsForTheWholePrompt) {
  EXPECT_GE(generating(request_for("8b", {}, "transformers==4.44.2")).peak[Part::logits], int64_t{2048} * 128256 * 6);
  EXPECT_LT(generating(request_for("8b", {})).peak[Part::logits], MiB);
}

TEST(Generate, FoldedDecodingHasThePeakOfEveryStep) {
  for (const Family& family : families()) {
    for (const char* kind : {"dynamic", "static"}) {
      testing::FakeSources sources;
      Request request = request_for(text("small/{}", family.type),
                                    {{"max_new_tokens", 40}, {"batch_size", 8}, {"cache_implementation", kind}});
      request.longest_row = 4;
      const Job job = read_job(request, sources).job;
      const auto peak = [&](bool folds) {
        Device device(80 * GiB);
        return train(job, device, {.folds = folds}).peaks.requested;
      };
      EXPECT_EQ(peak(true), peak(false)) << family.type << " " << kind;
    }
  }
}

TEST(Generate, WeightsThatDoNotFitGetTheFigureOfFourBits) {
  Request request = request_for("8b", {});
  request.gpus = "RTX3060";
  const Finding finding = generating(request).findings.at(0);
  EXPECT_EQ(finding.code, "unquantized-weights");
  request.set = {{"load_in_4bit", true}, {"bnb_4bit_compute_dtype", "bfloat16"}};
  EXPECT_THAT(finding.fix, ::testing::HasSubstr(format_bytes(generating(request).need.best) + ", and fits"));
}

TEST(Generate, CachesThatAreNotModelledAreRefused) {
  EXPECT_THROW(generating(request_for("8b", {{"cache_implementation", "offloaded"}})), NotModelled);
  EXPECT_THROW(generating(request_for("8b", {{"cache_implementation", "statik"}})), BadInput);
}

}  // namespace
}  // namespace willfit

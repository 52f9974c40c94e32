#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.h"
#include "engines/vllm_graphs.h"
#include "frameworks/vllm/habits.h"
#include "testing/fake_sources.h"

namespace willfit::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

FakeSources with_long_context() {
  FakeSources sources;
  Value::Map config = llama_8b();
  config.push_back({"max_position_embeddings", 131072});
  sources.models["8b"] = config;
  return sources;
}

Estimate serve(const std::string& flags, std::string_view version = "0.19.0", std::string_view gpus = "H100") {
  FakeSources sources = with_long_context();
  return willfit::check(request_for("vllm serve 8b " + flags, text("vllm=={}", version), gpus), sources);
}

int64_t kv_tokens(const Estimate& estimate) { return estimate.outcome.engine.value_or(EngineFigures{}).kv_tokens; }

std::vector<std::string_view> codes(const Estimate& estimate) {
  std::vector<std::string_view> found(estimate.findings.size());
  std::ranges::transform(estimate.findings, found.begin(), &Finding::code);
  return found;
}

std::vector<std::string> conflicts_of(const std::string& command, std::string_view version = "vllm==0.19.0",
                                      std::string_view gpus = "H100") {
  FakeSources sources = with_long_context();
  return conflicts(read_job(request_for(command, version, gpus), sources));
}

TEST(VllmServer, PartsAddUpToThePeakAndItsTableToTheNeed) {
  for (const char* version : {"0.5.4", "0.6.4", "0.8.5", "0.19.0", "0.32.0", "0.35.0"}) {
    for (const char* flags :
         {"--max-model-len 4096", "--gpu-memory-utilization 0.99", "--gpu-memory-utilization 0.1"}) {
      const Estimate estimate = serve(flags, version);
      const auto& parts = estimate.peak.parts;
      EXPECT_EQ(std::accumulate(parts.begin(), parts.end(), int64_t{0}), estimate.outcome.peaks.allocated);
      int64_t sum = 0;
      for (const NeedPart& part : estimate.need_parts) {
        EXPECT_GE(part.bytes, 0) << version << flags << part.name;
        sum += part.bytes;
      }
      EXPECT_EQ(sum, estimate.need.best);
      EXPECT_EQ(estimate.need.best > estimate.reading.gpu.capacity, estimate.outcome.failure.has_value())
          << version << flags;
    }
  }
}

TEST(VllmServer, NeedsTheCardOnWhichItJustStarts) {
  const std::string flags = "--max-model-len 32768 --enforce-eager";
  for (const char* version : {"0.6.4", "0.19.0", "0.35.0"}) {
    const double need = gib(serve(flags, version, "1x40GiB").need.best);
    EXPECT_FALSE(serve(flags, version, text("1x{:.2f}GiB", need + 0.02)).outcome.failure) << version;
    EXPECT_TRUE(serve(flags, version, text("1x{:.2f}GiB", need - 0.02)).outcome.failure) << version;
  }
}

TEST(VllmServer, SaysHowManyCardsAModelTakesThatIsTooLargeForOne) {
  const Estimate estimate = serve("--max-model-len 4096", "0.19.0", "RTX3060");
  ASSERT_THAT(codes(estimate), ElementsAre("vllm-pool-too-small"));
  EXPECT_THAT(estimate.findings[0].message, HasSubstr("weights alone"));
  EXPECT_THAT(estimate.findings[0].fix, HasSubstr("2 such cards"));
  EXPECT_FALSE(serve("--max-model-len 4096 -tp 2", "0.19.0", "2xRTX3060").outcome.failure);
}

TEST(VllmServer, AnFp8CacheHoldsTwiceTheTokens) {
  EXPECT_NEAR(kv_tokens(serve("--kv-cache-dtype fp8")), 2 * kv_tokens(serve("")), 16);
}

TEST(VllmServer, StopsSplittingTheCacheAtOneHeadForEachCard) {
  const auto bytes_for_token = [](int cards) {
    const Estimate estimate = serve(text("-tp {}", cards), "0.19.0", "16xH100");
    return estimate.peak[Part::kv_cache] / kv_tokens(estimate) / KiB;
  };
  EXPECT_EQ(bytes_for_token(2), 64);
  EXPECT_EQ(bytes_for_token(8), 16);
  EXPECT_EQ(bytes_for_token(16), 16);
}

TEST(VllmServer, TakesGraphsOutOfThePoolOnlyWhereTheReleaseCountsThem) {
  const auto lost_to_graphs = [](std::string_view version) {
    const Estimate estimate = serve("", version);
    return static_cast<double>(kv_tokens(serve("--enforce-eager", version)) - kv_tokens(estimate)) * 128 * KiB /
           static_cast<double>(estimate.peak[Part::graphs]);
  };
  EXPECT_LT(lost_to_graphs("0.16.0"), 0.1);
  EXPECT_GT(lost_to_graphs("0.21.0"), 0.9);
  EXPECT_LT(lost_to_graphs("0.26.0"), 0.1);  // the V2 runner's estimate is 0
  EXPECT_GT(lost_to_graphs("0.29.0"), 0.9);
}

TEST(VllmServer, FallsBackToV0AsTheReleaseDoes) {
  EXPECT_THAT(serve("", "0.8.5").summary, HasSubstr("V1"));
  EXPECT_THAT(serve("--dtype half", "0.8.5", "V100-32GB").summary, HasSubstr("V0"));
  EXPECT_THAT(serve("--kv-cache-dtype fp8", "0.8.5", "A100-80GB").summary, HasSubstr("V0"));
  EXPECT_THAT(check("VLLM_USE_V1=0 vllm serve 8b", "vllm==0.8.5").summary, HasSubstr("V0"));
}

TEST(VllmServer, NamesALengthThatFits) {
  const Estimate estimate = serve("--max-model-len 100000", "0.19.0", "RTX4090");
  EXPECT_EQ(estimate.verdict(), Verdict::oom);
  ASSERT_THAT(codes(estimate), ElementsAre("vllm-pool-too-small"));
  const int64_t tokens = estimate.fits_up_to_tokens.value_or(0);
  EXPECT_THAT(estimate.findings[0].fix, HasSubstr(text("--max-model-len {}", tokens)));
  EXPECT_EQ(serve(text("--max-model-len {}", tokens), "0.19.0", "RTX4090").verdict(), Verdict::fits);
  EXPECT_NE(serve(text("--max-model-len {}", tokens + 128), "0.19.0", "RTX4090").verdict(), Verdict::fits);
  EXPECT_EQ(serve("--max-model-len auto", "0.19.0", "RTX4090").verdict(), Verdict::fits);
}

TEST(VllmServer, FailsWhereGraphsDoNotFitBesideTheShare) {
  const Estimate estimate = serve("--gpu-memory-utilization 0.99");
  EXPECT_EQ(estimate.verdict(), Verdict::oom);
  EXPECT_THAT(codes(estimate), ElementsAre("vllm-no-room-beside-pool"));
  EXPECT_EQ(serve("--gpu-memory-utilization 0.99", "0.35.0").verdict(), Verdict::fits);
}

TEST(VllmServer, OtherProgramsShrinkAnOldPoolAndStopANewEngine) {
  const auto beside_others = [](std::string_view version) {
    FakeSources sources = with_long_context();
    Request request = request_for("vllm serve 8b", version, "H100");
    request.in_use = "10GiB";
    return willfit::check(request, sources);
  };
  EXPECT_NEAR(kv_tokens(serve("", "0.8.5")) - kv_tokens(beside_others("vllm==0.8.5")), 10 * 8192, 16);
  EXPECT_THAT(codes(beside_others("vllm==0.9.1")), ElementsAre("vllm-share-not-free"));
}

TEST(VllmServer, PromptLogprobsAreAWarningUntilTheJobAsksForThem) {
  const Estimate plain = serve("");
  EXPECT_EQ(plain.verdict(), Verdict::fits);
  EXPECT_THAT(codes(plain), ElementsAre("vllm-heavy-request"));
  const Estimate asking = serve("--sampling_params.prompt_logprobs 1");
  EXPECT_EQ(asking.verdict(), Verdict::oom);
  EXPECT_EQ(asking.outcome.failure.value_or(Failure{}).phase, Phase::serve);
  EXPECT_EQ(serve("--sampling_params.prompt_logprobs 1", "0.32.0").verdict(), Verdict::fits);  // in chunks
}

TEST(VllmServer, RunsUnderExpandableSegments) {
  const Estimate expanding = check("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True vllm serve 8b", "vllm==0.19.0");
  EXPECT_EQ(expanding.verdict(), Verdict::fits);
  EXPECT_EQ(kv_tokens(expanding), kv_tokens(check("vllm serve 8b", "vllm==0.19.0")));
}

TEST(VllmServer, AGivenPoolReplacesTheShare) {
  const Estimate estimate = serve("--kv-cache-memory-bytes 2G --max-model-len 8k");
  EXPECT_EQ(kv_tokens(estimate), 2 * GiB / (128 * KiB));
  EXPECT_LT(estimate.outcome.device_peak, 22 * GiB);
}

TEST(VllmServer, LoadsFourBitWeightsAndLoraSlots) {
  // An Unsloth log of this model on 0.7.2 has 5.35 GiB.
  EXPECT_NEAR(gib(serve("--quantization bitsandbytes", "0.7.2").need_parts[0].bytes), 5.35, 0.01);
  const int64_t slots =
      serve("--enable-lora --max-lora-rank 64 --max-loras 2").need_parts[0].bytes - serve("").need_parts[0].bytes;
  const int64_t widths = (32 * 81920) + (2 * (128256 + 4096));
  EXPECT_EQ(slots, widths * 64 * 2 * 2);
}

// The single logs that docs/vllm.md lists.
TEST(VllmGraphs, RangeHoldsTheLogs) {
  struct Log {
    const char* version;
    const char* gpu;
    int64_t layers;
    int64_t sequences;
    double gib;
    bool adapters = false;
    int64_t experts = 0;
  };
  constexpr std::array logs{Log{"0.6.5", "H100", 16, 256, 0.21},
                            Log{"0.7.2", "T4", 32, 160, 0.58, true},
                            Log{"0.8.5", "L4", 12, 256, 0.20},
                            Log{"0.9.2", "A100-80GB", 28, 256, 1.56},
                            Log{"0.9.2", "A100-40GB", 36, 256, 2.24},
                            Log{"0.10.0", "H20", 64, 1024, 1.30},
                            Log{"0.11.0", "L4", 12, 256, 0.21},
                            Log{"0.11.0", "L4", 48, 256, 1.88, false, 128},
                            Log{"0.11.0", "RTX4090", 36, 288, 2.28, true},
                            Log{"0.32.0", "RTX4090", 36, 256, 0.43}};
  for (const Log& log : logs) {
    const Reading reading = read("vllm serve 8b", text("vllm=={}", log.version), log.gpu);
    Architecture model = reading.job.architecture;
    model.layers = log.layers;
    model.experts.count = log.experts;
    Vllm options = vllm_defaults(reading.stack, reading.gpu, model,
                                 {.lora_rank = log.adapters ? 32 : 0, .bitsandbytes_4bit = log.adapters});
    options.max_sequences = log.sequences;
    EXPECT_LE(gib(graph_bytes(options, model, Luck::low)), log.gib) << log.version;
    EXPECT_GE(gib(graph_bytes(options, model, Luck::high)), log.gib) << log.version;
  }
}

TEST(VllmReader, FindsWhatVllmRefuses) {
  for (const char* flags : {"-tp 3", "--max-model-len 200000", "--enable-lora --max-lora-rank 48",
                            "--no-enable-chunked-prefill --max-num-batched-tokens 512 --max-model-len 4096",
                            "--max-num-batched-tokens 64 --max-num-seqs 128", "--kv-cache-memory-bytes 1M"}) {
    EXPECT_THAT(conflicts_of(text("vllm serve 8b {}", flags), "vllm==0.19.0", "4xH100"),
                ElementsAre("refused-setting:error"))
        << flags;
  }
  EXPECT_THAT(conflicts_of("vllm serve 8b --dtype bfloat16", "vllm==0.19.0", "T4"),
              ElementsAre("refused-setting:error"));
  EXPECT_THAT(conflicts_of("vllm serve 8b -tp 2"), ElementsAre("too-many-ranks:error"));
  EXPECT_THAT(conflicts_of("VLLM_USE_V1=0 vllm serve 8b"), ElementsAre("ignored-setting:warning"));
  const std::string sleeping = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True vllm serve 8b --enable-sleep-mode";
  EXPECT_THAT(conflicts_of(sleeping), ElementsAre("refused-setting:error"));
  EXPECT_THAT(conflicts_of(sleeping, "vllm==0.21.0"), IsEmpty());
}

TEST(VllmReader, RefusesWhatItCannotReadOrModel) {
  for (const char* flags :
       {"--gpu-memory-utilization 90", "--max-model-len long", "--dtype int8", "-tp 0", "--cpu-offload-gb -1"}) {
    EXPECT_THROW(serve(flags), BadInput) << flags;
  }
  for (const char* flags : {"--quantization torchao", "--kv-cache-dtype nvfp4", "--speculative-config.method medusa"}) {
    EXPECT_THROW(serve(flags), NotModelled) << flags;
  }
  EXPECT_THROW(read("vllm serve"), BadInput);
}

TEST(VllmReader, ListsOnlyTheSettingsThatMayMatter) {
  EXPECT_THAT(read("vllm serve 8b --port 8000 --served-model-name x --enable-prefix-caching --enable-dbo").unmodelled,
              ElementsAre(HasSubstr("enable_dbo")));
  EXPECT_THAT(read("vllm serve 8b --max-model-length 64").unmodelled, ElementsAre(HasSubstr("mean max_model_len?")));
}

TEST(VllmReader, IsNotAmongTheVersionsOfATrainingJob) {
  const auto has_vllm = [](const Reading& reading) {
    return std::ranges::count(reading.stack.packages, "vllm", &Stack::Package::name) > 0;
  };
  EXPECT_FALSE(has_vllm(read("trl sft --model_name_or_path 8b")));
  EXPECT_TRUE(has_vllm(read("trl vllm-serve --model 8b")));
}

}  // namespace
}  // namespace willfit::testing

#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

constexpr std::string_view delta_kernels = "trl==1.20.0 flash-linear-attention causal_conv1d==1.5.0";
constexpr std::string_view mamba_kernels = "trl==1.20.0 mamba-ssm causal-conv1d";

std::string hybrid_job(std::string_view type, std::string_view flags = "") {
  return text("trl sft --model_name_or_path small/{} --dtype bfloat16 --max_length 2048 {}", type, flags);
}

ModelCode::Recurrence recurrence_of(std::string_view type, std::string_view versions) {
  return testing::read(hybrid_job(type), versions).job.code.recurrence;
}

int64_t peak_of(const Job& job) {
  Device device(largest_size);
  return train(job, device).peaks.requested;
}

TEST(Recurrence, RunsInPyTorchUnlessTheKernelsAreNamed) {
  const Reading plain = testing::read(hybrid_job("qwen3_next"), "trl==1.20.0 mamba-ssm");
  EXPECT_FALSE(plain.job.code.recurrence.fuses_scan);
  EXPECT_THAT(plain.assumptions, Contains(HasSubstr("--with flash-linear-attention --with causal-conv1d")));
  const Reading fused = testing::read(hybrid_job("qwen3_next"), delta_kernels);
  EXPECT_THAT(fused.assumptions, Contains(HasSubstr("the kernels of flash-linear-attention and causal-conv1d")));
  EXPECT_TRUE(recurrence_of("qwen3_next", "trl==1.20.0 fla-core>=0.4").fuses_scan);
  EXPECT_THAT(testing::read(hybrid_job("llama")).assumptions, Not(Contains(HasSubstr("recurrent"))));
}

TEST(Recurrence, InstalledKernelsCountUnlessTheEnvironmentIsIgnored) {
  testing::FakeSources sources;
  sources.installed = {{"mamba-ssm", "2.3.2"}};
  Request request = testing::request_for(hybrid_job("nemotron_h"), "trl==1.20.0");
  for (const bool uses : {true, false}) {
    request.use_environment = uses;
    EXPECT_EQ(read_job(request, sources).job.code.recurrence.fuses_scan, uses);
  }
}

TEST(Recurrence, OlderMambaTakesBothPackagesOrNeither) {
  EXPECT_FALSE(recurrence_of("granitemoehybrid", "trl==0.23.1 mamba-ssm").fuses_scan);
  EXPECT_TRUE(recurrence_of("granitemoehybrid", "trl==0.23.1 mamba-ssm causal-conv1d").fuses_scan);
  EXPECT_TRUE(recurrence_of("granitemoehybrid", "trl==1.20.0 mamba-ssm").fuses_scan);
}

TEST(Recurrence, KernelsSaveMemoryAndAreKnownOnlyFromSource) {
  for (const auto& [type, kernels] : {std::pair{"qwen3_5_text", delta_kernels}, {"granitemoehybrid", mamba_kernels}}) {
    const Estimate plain = testing::check(hybrid_job(type), "trl==1.20.0");
    const Estimate fused = testing::check(hybrid_job(type), kernels);
    EXPECT_LT(2 * fused.outcome.peaks.allocated, plain.outcome.peaks.allocated) << type;
    EXPECT_EQ(plain.basis, Basis::traced) << type;
    EXPECT_EQ(fused.basis, Basis::source) << type;
  }
}

TEST(Recurrence, AJobThatFitsOnlyWithKernelsIsToldSo) {
  const Estimate estimate = testing::check(hybrid_job("qwen3_5_text"), "trl==1.20.0", "5GiB");
  const auto finding = std::ranges::find(estimate.findings, "scan-without-kernels", &Finding::code);
  ASSERT_NE(finding, estimate.findings.end());
  EXPECT_THAT(finding->fix, HasSubstr("and fits"));
}

TEST(Recurrence, PackedRowsNeedTheKernelsInNewReleases) {
  const std::string packed = hybrid_job("qwen3_next", "--packing");
  EXPECT_THAT(testing::read(packed, "trl==1.20.0").refused, SizeIs(1));
  EXPECT_THAT(testing::read(packed, delta_kernels).refused, IsEmpty());
  EXPECT_THAT(testing::read(packed, "trl==1.14.1").refused, IsEmpty());
}

TEST(Recurrence, PeftRefusesNemotronsOutputProjection) {
  const auto refused = [](std::string_view type, std::string_view targets) {
    return testing::read(hybrid_job(type, text("--use_peft --lora_target_modules {}", targets)), "trl==1.20.0").refused;
  };
  EXPECT_THAT(refused("nemotron_h", "all-linear"), SizeIs(1));
  EXPECT_THAT(refused("nemotron_h", "in_proj out_proj"), SizeIs(1));
  EXPECT_THAT(refused("nemotron_h", "in_proj"), IsEmpty());
  EXPECT_THAT(refused("granitemoehybrid", "all-linear"), IsEmpty());
}

TEST(Recurrence, FoldedChunksHaveThePeakOfTheWholeLoop) {
  for (const char* versions : {"trl==0.23.1", "trl==1.20.0"}) {
    for (const char* flags : {"--gradient_checkpointing true", "--gradient_checkpointing false"}) {
      Job job = testing::read(hybrid_job("qwen3_next", flags), versions).job;
      const int64_t folded = peak_of(job);
      job.code.recurrence.folds = false;
      EXPECT_EQ(folded, peak_of(job)) << versions << flags;
    }
  }
}

}  // namespace
}  // namespace willfit

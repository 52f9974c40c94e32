#include "estimate/estimate.h"

#include <gmock/gmock.h>

#include "testing/fake_sources.h"
#include "testing/property.h"

namespace willfit {
namespace {

std::string codes(const Estimate& estimate) {
  std::vector<std::string> found;
  found.reserve(estimate.findings.size());
  for (const Finding& finding : estimate.findings) found.emplace_back(finding.code);
  return join(found, " ");
}

TEST(Parts, WeightsUnderDeepSpeedAreNamedByTheDtypeThatItCastsThemTo) {
  const Estimate estimate = testing::check(
      "torchrun --nproc_per_node 2 run_clm.py --model_name_or_path small/llama --block_size 8 --fp16 "
      "--deepspeed.zero_optimization.stage 2",
      "transformers==4.57.6", "2xH200");
  EXPECT_THAT(estimate.part_notes[static_cast<size_t>(Part::weights)], ::testing::EndsWith(", float16"));
}

TEST(Findings, EachComesWithItsCauseAndGoesWithItsFix) {
  struct Case {
    const char* code;
    std::string job;
    const char* fix;
    const char* gpu = "RTX4090";
    const char* versions = "trl==0.23.1";
  };
  const std::string sft = "trl sft --per_device_train_batch_size 1 --model_name_or_path ";
  const std::string lora = sft + "8b --dtype bfloat16 --use_peft ";
  const std::string script =
      "python train.py --model_name_or_path 8b --dtype bfloat16 --use_peft --max_length 256 "
      "--per_device_train_batch_size 1 ";
  const std::string experts = sft + "small/mixtral --dtype bfloat16 --use_peft ";
  for (const Case& given : {
           Case{"checkpointing-off", lora + "--max_length 2048 --gradient_checkpointing false",
                "--gradient_checkpointing true"},
           Case{"kbit-upcast", script + "--load_in_4bit", "--prepare_model_for_kbit_training false"},
           Case{"float32-weights", sft + "8b --use_peft", "--dtype bfloat16"},
           Case{"quadratic-attention", lora + "--max_length 8192 --attn_implementation eager",
                "--attn_implementation sdpa"},
           Case{"evaluation-peak", lora + "--eval_strategy steps", "--per_device_eval_batch_size 1"},
           Case{"evaluation-peak", script + "--do_eval --compute_metrics --max_eval_samples 500",
                "--preprocess_logits_for_metrics"},
           Case{"paged-optimizer", lora + "--optim paged_adamw_8bit --lora_r 64", "--optim adamw_8bit"},
           Case{"ignored-setting", sft + "small/llama --dtype bfloat16 --lora_r 8", "--use_peft"},
           Case{"ignored-setting", sft + "small/gpt_bigcode --dtype bfloat16", "--gradient_checkpointing false"},
           Case{"refused-setting", lora + "--lora_target_modules q_proj", "--lora_target_modules q_proj q_proj"},
           Case{"float16-gradients", sft + "small/llama --dtype float16 --fp16", "--dtype float32"},
           Case{"frozen-quantized-model", sft + "small/llama --dtype bfloat16 --load_in_4bit", "--use_peft"},
           Case{"flash-attention-unusable", sft + "small/llama --attn_implementation flash_attention_2",
                "--attn_implementation sdpa", "T4"},
           Case{"rows-past-positions", sft + "small/gpt2 --max_length 2048", "--max_length 1024"},
           Case{"unquantized-experts", experts + "--load_in_4bit", "--load_in_4bit false", "T4", "trl==1.9.0"},
           Case{"fused-expert-dropout", experts + "--lora_target_modules all-linear", "--lora_dropout 0", "T4",
                "trl==1.20.0"},
           Case{"refused-setting", sft + "small/gemma2 --attn_implementation sdpa", "--attn_implementation eager", "T4",
                "trl==1.20.0"},
       }) {
    EXPECT_TRUE(has_word(codes(testing::check(given.job, given.versions, given.gpu)), given.code)) << given.code;
    EXPECT_FALSE(has_word(codes(testing::check(given.job + " " + given.fix, given.versions, given.gpu)), given.code))
        << given.code;
  }
}

TEST(Findings, ExpandableSegmentsAreAdvisedWhereOnlyFragmentsAreInTheWay) {
  const std::string job =
      "trl sft --model_name_or_path 8b --dtype bfloat16 --use_peft --packing --packing_strategy wrapped";
  const Estimate roomy = testing::check(job);
  const std::string card = text("{}MiB", (roomy.outcome.peaks.allocated + GiB) / MiB);
  EXPECT_EQ(codes(testing::check(job, "trl==0.23.1", card)), "fragmentation");
  EXPECT_EQ(codes(testing::check("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True " + job, "trl==0.23.1", card)), "");
}

TEST(Need, AJobCanFitBelowWhatItReservesOnALargerCard) {
  const std::string job =
      "trl sft --model_name_or_path 8b --dtype bfloat16 --use_peft --load_in_4bit --packing --packing_strategy wrapped";
  const Estimate roomy = testing::check(job);
  EXPECT_LT(roomy.need.high, roomy.outcome.device_peak);
  EXPECT_FALSE(testing::check(job, "trl==0.23.1", text("{}MiB", roomy.need.high / MiB)).outcome.failure);
}

TEST(Need, TheVerdictAgreesWithTheRunAndTheLongestRowFits) {
  testing::for_all(150, [] {
    testing::FakeSources sources;
    Request request =
        testing::request_for(text("trl sft --model_name_or_path small/llama --max_length {} --attn_implementation {}",
                                  testing::any_from(64, 4096), *rc::gen::element("sdpa", "eager")),
                             "trl==0.23.1", "T4");
    request.in_use = text("{}MiB", testing::any_from(9000, 15000));
    const Estimate estimate = check(request, sources);
    const Need& need = estimate.need;
    RC_ASSERT(need.low <= need.best && need.best <= need.high);
    RC_ASSERT(estimate.outcome.failure.has_value() == (need.best > estimate.reading.gpu.capacity));
    RC_ASSERT(estimate.fits_up_to_tokens.has_value() == (estimate.verdict() != Verdict::fits));
    if (estimate.fits_up_to_tokens > 0) {
      request.longest_row = estimate.fits_up_to_tokens;
      RC_ASSERT(check(request, sources).verdict() == Verdict::fits);
    }
  });
}

TEST(Need, AMemoryFractionRaisesIt) {
  const std::string job = "trl sft --model_name_or_path 8b --dtype bfloat16 --use_peft";
  const Estimate halved = testing::check("PYTORCH_CUDA_ALLOC_CONF=per_process_memory_fraction:0.25 " + job);
  EXPECT_EQ(halved.verdict(), Verdict::oom);
  EXPECT_GT(halved.need.low, 3 * testing::check(job).need.low);
}

}  // namespace
}  // namespace willfit

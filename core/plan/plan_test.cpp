#include "plan/plan.h"

#include <gmock/gmock.h>

#include "plan/answer.h"
#include "plan/space.h"
#include "plan/step_time.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

// A small model with large batches, so that each simulation is short.
Request small_job(std::string_view flags = "", std::string_view gpus = "1x4GiB") {
  return testing::request_for(text("trl sft --model_name_or_path small/llama --dtype bfloat16 --max_length 2048 "
                                   "--per_device_train_batch_size 32 --gradient_checkpointing false {}",
                                   flags),
                              "trl==0.23.1", gpus);
}

Request megatron_job(std::string_view flags, std::string_view gpus) {
  return testing::request_for(text("torchrun --nproc_per_node 4 pretrain_gpt.py --num-layers 4 --hidden-size 8192 "
                                   "--num-attention-heads 64 --vocab-size 32000 --seq-length 2048 --bf16 "
                                   "--max-position-embeddings 2048 --micro-batch-size 2 {}",
                                   flags),
                              "", gpus);
}

Advice advise(const Request& request, const PlanOptions& options = {}) {
  testing::FakeSources sources;
  return plan(request, sources, options);
}

Estimate check_with(const Request& request, const Value::Map& changes) {
  testing::FakeSources sources;
  return check(with_changes(request, changes), sources);
}

int64_t changed(const Plan& plan, std::string_view key) {
  const Value changes(plan.changes);
  const Value* value = changes.find(key);
  return value && value->get<int64_t>() ? *value->get<int64_t>() : -1;
}

TEST(Plan, EachPlanIsWhatCheckSaysOfItsChanges) {
  for (const Request& request : {small_job(), megatron_job("", "4x40GiB")}) {
    const Advice advice = advise(request);
    ASSERT_THAT(advice.plans, Not(IsEmpty()));
    EXPECT_TRUE(advice.plans.front().keeps_math);
    for (const Plan& each : advice.plans) {
      const Estimate again = check_with(request, each.changes);
      EXPECT_EQ(again.verdict(), Verdict::fits) << each.title;
      EXPECT_EQ(again.need.high, each.check.need.high);
      EXPECT_EQ(has_same_math(again.reading.job, advice.given.reading.job), each.keeps_math) << each.title;
      EXPECT_EQ(each.gives_up.empty(), each.keeps_math);
    }
  }
}

TEST(Plan, TheFirstPlanOfARealJobIsAsFastAsAnyThatFits) {
  testing::FakeSources sources;
  const Request request = small_job();
  const Estimate given = check(request, sources);
  Crew crew(1);
  Workshop workshop{sources, crew};
  Space space(workshop, request, given);
  std::vector<Dial> dials = space.moves().savings;
  std::erase_if(dials, [](const Dial& dial) {
    return dial.name != "a smaller micro batch" && dial.name != "checkpointing" && !dial.name.starts_with("use_liger");
  });
  ASSERT_EQ(dials.size(), 3);
  space.narrow(dials);
  std::vector<Rank> ranks;
  for (size_t code = 0; code < 512; ++code) {
    const Point point{code % 8, code / 8 % 8, code / 64};
    const bool exists =
        std::ranges::equal(point, dials, [](size_t move, const Dial& dial) { return move <= dial.moves.size(); });
    if (exists && space.admits(point) && space.confirm(point).fits()) ranks.push_back(rank_of(dials, space, point));
  }
  const Rank found = rank_of(dials, space, find_plans(dials, space, crew).front());
  EXPECT_EQ(std::get<int64_t>(found), std::get<int64_t>(std::ranges::min(ranks)));
}

TEST(Plan, TheAnswerIsTheSameOnAnyNumberOfThreads) {
  EXPECT_EQ(spell(to_answer(advise(small_job(), {.threads = 1}))),
            spell(to_answer(advise(small_job(), {.threads = 7}))));
}

TEST(Plan, AKeptSettingStays) {
  const Advice advice = advise(small_job(), {.keep = {"per-device-train-batch-size", "use_liger_kernel"}});
  ASSERT_THAT(advice.plans, Not(IsEmpty()));
  for (const Plan& each : advice.plans) {
    EXPECT_EQ(each.check.reading.job.batch_size, 32);
    EXPECT_THAT(spell(each.changes), Not(HasSubstr("liger")));
  }
}

TEST(Plan, AnUnknownNameGetsTheNearest) {
  EXPECT_THAT([] { advise(small_job(), {.vary = {"max_lenght"}}); },
              ::testing::ThrowsMessage<BadInput>(HasSubstr("Did you mean max_length?")));
  EXPECT_THAT([] { advise(small_job(), {.keep = {"batch_size"}}); },
              ::testing::ThrowsMessage<BadInput>(HasSubstr("per_device_train_batch_size")));
}

TEST(Plan, VaryGivesTheLargestAndWhatCostsNothing) {
  const Advice advice = advise(small_job(), {.vary = {"per_device_train_batch_size", "gradient_accumulation_steps"}});
  ASSERT_EQ(advice.plans.size(), 1);
  const int64_t rows = changed(advice.plans.front(), "per_device_train_batch_size");
  EXPECT_EQ(advice.plans.front().check.verdict(), Verdict::fits);
  EXPECT_NE(check_with(small_job(), {{"per_device_train_batch_size", rows + 1}}).verdict(), Verdict::fits);
  EXPECT_THAT(advice.costs, Contains(StartsWith("per_device_train_batch_size: each further row costs")));
  EXPECT_THAT(advice.costs, Contains("gradient_accumulation_steps costs next to no memory."));
}

TEST(Plan, AJobThatFitsSpendsItsSpareMemory) {
  const Advice advice = advise(small_job(
      "--per_device_train_batch_size 1 --gradient_accumulation_steps 8 --gradient_checkpointing true", "A100-80GB"));
  EXPECT_EQ(advice.kind, Advice::Kind::spare);
  const Plan& first = advice.plans.front();
  EXPECT_EQ(first.check.reading.job.checkpointing, Checkpointing::off);
  EXPECT_EQ(changed(first, "per_device_train_batch_size"), 8);
  EXPECT_LT(first.relative_step_time, 1.0);
  EXPECT_THAT(advice.plans.back().changes, IsEmpty());
}

TEST(Plan, WhenNothingFitsItGivesTheNearestMissAndOtherHardware) {
  const Advice advice = advise(small_job("", "1x0.5GiB"));
  EXPECT_THAT(advice.plans, IsEmpty());
  ASSERT_TRUE(advice.nearest);
  EXPECT_LT(advice.nearest.value_or(Plan{}).check.need.best, advice.given.need.best / 4);
  EXPECT_THAT(advice.otherwise, Contains(StartsWith("As it is, the job fits on 1xRTX")));
}

TEST(Plan, WhatIsNotEnoughHasTheFigureOfCheck) {
  const std::string figure = format_bytes(check_with(small_job(), {{"gradient_checkpointing", true}}).need.best);
  EXPECT_THAT(advise(small_job(), {.keep = {"activation_offloading"}}).not_enough,
              Contains("gradient_checkpointing: true -> " + figure));
}

TEST(Plan, FewerWorkersAreNeverFree) {
  Request request = small_job("--dataloader_num_workers 16 --per_device_train_batch_size 8", "A100-80GB");
  request.shm = "6MiB";
  const Advice advice = advise(request);
  ASSERT_THAT(advice.plans, Not(IsEmpty()));
  for (const Plan& each : advice.plans) {
    if (changed(each, "dataloader_num_workers") >= 0) {
      EXPECT_THAT(each.notes, Contains(HasSubstr("starve")));
    }
  }
  EXPECT_THAT(advice.otherwise, Contains(StartsWith("Keep every data worker")));
}

TEST(StepTime, CheckpointingAddsAboutAForwardPassAndAPipelineItsBubble) {
  const auto seconds = [](const Request& request, const Value::Map& changes) {
    const Estimate estimate = check_with(request, changes);
    return seconds_for_sample(estimate.reading, estimate.outcome);
  };
  const Request job = megatron_job("--global-batch-size 8", "4xH200");
  const Value::Map recomputed{
      {"recompute_granularity", "full"}, {"recompute_method", "uniform"}, {"recompute_num_layers", 1}};
  EXPECT_NEAR(seconds(job, recomputed) / seconds(job, {}), 1.25, 0.12);
  const Value::Map staged{{"pipeline_model_parallel_size", 4}};
  EXPECT_GT(seconds(job, staged), 1.5 * seconds(job, joined(staged, {{"global_batch_size", 256}})));
}

}  // namespace
}  // namespace willfit

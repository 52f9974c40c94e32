#include "timeline/timeline.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "testing/fake_sources.h"
#include "timeline/torch_snapshot.h"

namespace willfit {
namespace {

constexpr std::string_view small_job = "trl sft --model_name_or_path small/llama --max_length 512";

const Value::List& list_in(const Value& value) { return *value.get<Value::List>(); }
int64_t number_at(const Value& list, size_t index) { return *list_in(list)[index].get<int64_t>(); }

// As the page does it: the allocated bytes at each moment.
std::vector<int64_t> replay_timeline(const Timeline& timeline) {
  const Value::List& blocks = list_in(*timeline.legend.find("blocks"));
  std::vector<int64_t> totals;
  int64_t total = 0;
  for (const int32_t event : timeline.events) {
    total += event < 0 ? -number_at(blocks[~event], 1) : number_at(blocks[event], 1);
    if (event >= 0) totals.push_back(total);
  }
  return totals;
}

TEST(Timeline, ReachesThePeaksOfCheck) {
  const std::vector<std::pair<std::string, std::string>> jobs{
      {std::string(small_job), "trl==0.23.1"},
      {text("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True {} --torch_empty_cache_steps 1", small_job),
       "trl==0.23.1"},
      {"vllm serve small/llama --max-model-len 1024", "vllm==0.10.1"}};
  for (const auto& [command, versions] : jobs) {
    const Estimate estimate = testing::check(command, versions);
    const Timeline timeline = make_timeline(trace_cards(estimate.reading).front());
    const std::vector<int64_t> totals = replay_timeline(timeline);
    EXPECT_EQ(totals.size(), timeline.layers.size());
    EXPECT_EQ(std::ranges::max(totals), estimate.outcome.peaks.allocated) << command;
    int64_t reserved = 0;
    for (const Value& change : list_in(*timeline.legend.find("reserved"))) {
      EXPECT_GE(number_at(change, 1), totals[number_at(change, 0)]);
      reserved = std::max(reserved, number_at(change, 1));
    }
    EXPECT_EQ(reserved, estimate.outcome.peaks.reserved) << command;
  }
}

TEST(Timeline, GroupsLayersAndKeepsTheirNumbers) {
  TracedCard card;
  for (const char* name : {"layers.0.mlp", "layers.11.mlp", "head"}) {
    card.trace.add({.label = {.op = "mul", .owner = card.trace.add_name(name)}, .shape = {2, 3}, .bytes = 512});
    if (card.trace.count() == 2) card.trace.release(0);
  }
  const Timeline timeline = make_timeline(card);
  EXPECT_THAT(timeline.events, ::testing::ElementsAre(0, 0, ~0, 1));
  EXPECT_THAT(timeline.layers, ::testing::ElementsAre(0, 11, -1));
  EXPECT_EQ(*list_in(list_in(*timeline.legend.find("groups"))[0])[0].get<std::string>(), "layers.*.mlp: mul");
  EXPECT_TRUE(timeline.legend.find("first_step")->is_null());
}

TEST(Timeline, TheFirstStepHasNoOptimizerStateBesideItsActivations) {
  const Estimate estimate = testing::check(small_job);
  const Timeline timeline = make_timeline(trace_cards(estimate.reading).front());
  const int64_t first = *timeline.legend.find("first_step")->find("peak_allocated_bytes")->get<int64_t>();
  const double state = testing::gib(8 * estimate.outcome.model.parameters);
  EXPECT_NEAR(testing::gib(estimate.outcome.peaks.allocated - first), state, state / 4);
}

TEST(TracedCards, EachCardOfADeviceMapHasItsOwn) {
  const Estimate estimate =
      testing::check("python train.py --model_name_or_path 8b --max_length 64 --use_peft --device_map auto",
                     "transformers==4.56.2", "2xA100-80GB");
  const std::vector<TracedCard> cards = trace_cards(estimate.reading);
  ASSERT_EQ(cards.size(), 2U);
  const auto peak_of = [&](size_t card) { return std::ranges::max(replay_timeline(make_timeline(cards[card]))); };
  EXPECT_NE(peak_of(0), peak_of(1));
  EXPECT_EQ(peak_of(estimate.card_index.value_or(0)), estimate.outcome.peaks.allocated);
}

// Every block lies in memory that is reserved then, and the final segments are what the history leaves.
TEST(TorchSnapshot, ItsHistoryLeadsToItsSegments) {
  for (const char* options : {"expandable_segments:False", "expandable_segments:True"}) {
    const auto command = text("PYTORCH_CUDA_ALLOC_CONF={} {} --torch_empty_cache_steps 1", options, small_job);
    const TorchSnapshot snapshot = make_torch_snapshot(trace_cards(testing::read(command, "trl==0.23.1", "0.6GiB"))[0]);
    std::map<int64_t, int> pages;
    std::map<std::string, int64_t> bytes;
    for (const TorchSnapshot::Event& event : snapshot.events) {
      const std::string action = event.action;
      bytes[action] += event.size;
      if (action == "oom") continue;
      const int change = has_word("segment_alloc segment_map", action) ? 1 : action.starts_with("segment") ? -1 : 0;
      for (int64_t page = event.address / MiB; page * MiB < event.address + event.size; ++page) {
        ASSERT_EQ(pages[page] += change, change < 0 ? 0 : 1) << action;
      }
    }
    int64_t reserved = 0;
    int64_t requested = 0;
    for (const TorchSnapshot::Segment& segment : snapshot.segments) {
      int64_t at = segment.address;
      for (const TorchSnapshot::Block& block : segment.blocks) {
        EXPECT_EQ(block.address, std::exchange(at, at + block.size));
        requested += block.requested;
      }
      EXPECT_EQ(at, segment.address + segment.size);
      reserved += segment.size;
    }
    EXPECT_GT(bytes["oom"], 0);
    EXPECT_GT(bytes["segment_free"] + bytes["segment_unmap"], 0);
    EXPECT_EQ(reserved, bytes["segment_alloc"] + bytes["segment_map"] - bytes["segment_free"] - bytes["segment_unmap"]);
    EXPECT_EQ(requested, bytes["alloc"] - bytes["free_completed"]);
  }
}

}  // namespace
}  // namespace willfit

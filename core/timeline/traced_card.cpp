#include "timeline/traced_card.h"

#include "base/text.h"
#include "estimate/evidence.h"
#include "estimate/need.h"
#include "frameworks/server.h"
#include "loops/pretrain.h"
#include "megatron/options.h"

namespace willfit {
namespace {

void describe_card(TracedCard& card, const Job& job, const Gpu& gpu) {
  card.capacity = gpu.capacity;
  card.in_use = gpu.in_use;
  card.context_bytes = job.cuda.context_bytes;
  card.expandable_segments = job.cuda.allocator.expandable_segments;
}

TracedCard run_traced(const Job& job, const Gpu& gpu, std::string label, std::optional<int64_t> place = {}) {
  TracedCard card{.label = std::move(label), .place = place};
  describe_card(card, job, gpu);
  run_on(job, gpu, &card.trace);
  return card;
}

std::string label_of_alike(const Reading& reading) {
  const int64_t ranks = reading.job.parallelism.ranks;
  return ranks > 1 ? text("Each of {} ranks", with_commas(ranks)) : reading.gpu.name;
}

TracedCard serve_traced(Reading reading) {
  TracedCard card;
  card.place = reading.server->serve(reading, card.trace, doubt_of(weakest_basis(reading))).card_index;
  card.label = card.place ? text("GPU {}, the fullest", card.place.value_or(0)) : label_of_alike(reading);
  describe_card(card, reading.job, reading.gpu);
  return card;
}

}  // namespace

std::vector<TracedCard> trace_cards(const Reading& reading) {
  std::vector<TracedCard> cards;
  Job job = reading.job;
  if (reading.server) {
    cards.push_back(serve_traced(reading));
  } else if (auto* map = std::get_if<DeviceMap>(&job.parallelism.kind)) {
    for (size_t i = 0; i < map->free_bytes.size(); ++i) {
      map->watched = i;
      job.cuda.context_bytes = from_gib(reading.cards[i].context.usual);
      cards.push_back(run_traced(job, reading.cards[i], text("GPU {}", i), static_cast<int64_t>(i)));
    }
  } else if (job.megatron && job.megatron->degrees.pipeline > 1) {
    for (const megatron::StageRun& run : megatron::distinct_stages(job)) {
      job.stage = run.first;
      const auto label =
          run.last > run.first ? text("Stages {} to {}", run.first, run.last) : text("Stage {}", run.first);
      cards.push_back(run_traced(job, reading.gpu, label, run.first));
    }
  } else {
    cards.push_back(run_traced(job, reading.gpu, label_of_alike(reading)));
  }
  return cards;
}

std::vector<TracedCard> recorded_cards(const std::vector<Snapshot>& snapshots) {
  std::vector<TracedCard> cards;
  for (const Snapshot& snapshot : snapshots) {
    for (size_t i = 0; i < snapshot.gpus.size(); ++i) {
      RecordedTrace recorded = read_history(snapshot, snapshot.gpus[i]);
      if (recorded.trace.count() == 0) continue;
      cards.push_back({.label = text("GPU {} of {}", i, snapshot.name),
                       .place = static_cast<int64_t>(i),
                       .capacity = recorded.failed ? recorded.reserved + recorded.free_bytes : 0,
                       .trace = std::move(recorded.trace)});
    }
  }
  return cards;
}

}  // namespace willfit

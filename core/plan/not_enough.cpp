#include <algorithm>

#include "base/bytes.h"
#include "base/text.h"
#include "plan/parts.h"

namespace willfit {
namespace {

constexpr size_t most_layouts = 4;

// The reader's own ideas, and each move that gives up nothing, as far as it goes.
std::vector<Idea> ideas_of(const Space& space) {
  std::vector<Idea> ideas = space.given().reading.ideas;
  const auto add = [&](const Move& move) {
    const bool is_new = std::ranges::count(ideas, move.label, &Idea::label) == 0;
    const Reading::Names& names = space.given().reading.names;
    const std::string& key = move.changes.front().key;
    if (key == names.workers.name || key == names.prefetch.name) return;  // they take nothing on the card
    if (is_new && move.sacrifice == Sacrifice::nothing) ideas.push_back({move.label, move.changes});
  };
  for (const Dial& dial : space.moves().savings) {
    if (dial.is_ladder) add(dial.moves.back());
    for (size_t i = 0; i < std::min(dial.moves.size(), most_layouts) && !dial.is_ladder; ++i) add(dial.moves[i]);
  }
  return ideas;
}

constexpr std::string_view no_gain = "no gain";

// Of the memory that runs out.
int64_t need_of(const Estimate& estimate, const Estimate& given) {
  if (given.gpu_verdict != Verdict::fits) return estimate.need.best;
  return given.host_verdict != Verdict::fits ? estimate.host_need.best : estimate.shm_need.best;
}

// What a variant comes to, or nothing if it fits.
std::string result_of(Space& space, Trials& trials, const Value::Map& changes) {
  const Trials::Result& hope = trials.probe(changes);
  const std::optional<Estimate>& start = space.trials().probe(space.changes_of({})).estimate;
  if (!hope.estimate || !hope.trial.runs || hope.trial.fits() || !start) return {};
  const int64_t before = need_of(*start, space.given());
  if (std::abs(need_of(*hope.estimate, space.given()) - before) < before / 100) return std::string(no_gain);
  // A probe leaves out some fragmentation, which matters only near the card's capacity.
  if (hope.estimate->need.best > 2 * hope.estimate->reading.gpu.capacity) return describe_need(*hope.estimate);
  const std::optional<Estimate>& then = trials.confirm(changes).estimate;
  if (!then || then->verdict() == Verdict::fits) return {};
  return describe_need(*then) + (then->verdict() == Verdict::tight ? ", tight" : "");
}

std::string try_idea(Space& space, const Idea& idea) {
  const Value::Map changes = space.changes_of({{idea.label, idea.changes}});
  const Trials::Result& read = space.trials().read(changes);
  const bool is_its_own = read.objection != space.trials().read(space.changes_of({})).objection;
  if (read.crashes && is_its_own) return "crashes: " + read.objection;
  return read.trial.runs ? result_of(space, space.trials(), changes) : std::string();
}

std::string try_twice_the_cards(Space& space) {
  const Reading& reading = space.given().reading;
  if (reading.server || reading.job.parallelism.ranks == 1) return {};
  Trials trials(space.workshop(), with_more_cards(space.trials().request(), reading, 2), space.given().findings);
  const std::optional<Estimate>& then = trials.read(space.changes_of({})).estimate;
  const bool uses_them = then && then->reading.job.parallelism.ranks > reading.job.parallelism.ranks;
  return uses_them ? result_of(space, trials, space.changes_of({})) : std::string();
}

// Where only the node is short, the card's savings are beside the point.
std::vector<Idea> fewer_workers(const Reading& reading) {
  std::vector<Idea> ideas;
  for (int64_t workers = reading.job.loaders.workers / 2; workers > 0; workers /= 2) {
    const Move move = move_to(reading.names.workers.name, workers);
    ideas.push_back({move.label, move.changes});
  }
  return ideas;
}

}  // namespace

std::string describe_need(const Estimate& estimate) {
  const Verdict worst = estimate.verdict();
  if (estimate.gpu_verdict == worst) return format_bytes(estimate.need.best);
  if (estimate.host_verdict == worst) return format_bytes(estimate.host_need.best) + " of host RAM";
  return format_bytes(estimate.shm_need.best) + " of /dev/shm";
}

std::vector<std::string> find_not_enough(Space& space, bool is_brief) {
  const Estimate& given = space.given();
  const Reading& reading = given.reading;
  std::vector<Idea> ideas = given.gpu_verdict == Verdict::fits ? fewer_workers(reading) : ideas_of(space);
  std::erase_if(ideas, [&](const Idea& idea) { return space.is_kept(idea.changes); });
  std::vector<std::string> results(ideas.size() + 1);
  space.workshop().crew.run(results.size(), [&](size_t i) {
    results[i] = i < ideas.size() ? try_idea(space, ideas[i]) : try_twice_the_cards(space);
  });
  ideas.push_back({"twice the GPUs"});
  std::vector<std::string> lines;
  for (size_t i = 0; i < ideas.size(); ++i) {
    if (!results[i].empty()) lines.push_back(text("{} -> {}", ideas[i].label, results[i]));
  }

  const int64_t per_row = given.peak[Part::activations] + given.peak[Part::attention] + given.peak[Part::logits];
  if (!reading.server && !reading.job.megatron && reading.job.parallelism.ranks > 1 && per_row > reading.gpu.capacity) {
    lines.insert(lines.begin(),
                 "More GPUs, another ZeRO stage, FSDP, optimizer offload: none of them splits activations.");
  }
  const int64_t context = reading.job.cuda.context_bytes - reading.nccl_bytes;
  if (const int64_t over = given.need.best - reading.gpu.capacity; !is_brief && context > 0 && over > context) {
    lines.push_back(
        text("a newer driver or CUDA -> {} less at most, which is their whole context", format_bytes(context)));
  }
  return lines;
}

}  // namespace willfit

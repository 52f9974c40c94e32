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
    if (is_new && move.sacrifice == Sacrifice::nothing) ideas.push_back({move.label, move.changes});
  };
  for (const Dial& dial : space.moves().savings) {
    if (dial.is_ladder) add(dial.moves.back());
    for (size_t i = 0; i < std::min(dial.moves.size(), most_layouts) && !dial.is_ladder; ++i) add(dial.moves[i]);
  }
  std::erase_if(ideas, [&](const Idea& idea) { return space.is_kept(idea.changes); });
  return ideas;
}

std::string describe(const std::string& label, const Trials::Result& result) {
  if (!result.estimate || !result.trial.runs || result.estimate->verdict() != Verdict::oom) return {};
  return text("{} -> {}", label, describe_need(*result.estimate));
}

std::string try_idea(Space& space, const Idea& idea) {
  const Value::Map changes = space.changes_of({{idea.label, idea.changes}});
  const Trials::Result& read = space.trials().read(changes);
  const bool is_its_own = read.objection != space.trials().read(space.changes_of({})).objection;
  if (read.crashes && is_its_own) return text("{} -> crashes: {}", idea.label, read.objection);
  return read.trial.runs ? describe(idea.label, space.trials().probe(changes)) : std::string();
}

std::string try_more_cards(Space& space) {
  const Reading& reading = space.given().reading;
  if (reading.server || reading.job.parallelism.ranks == 1) return {};
  Trials trials(space.workshop(), with_more_cards(space.trials().request(), reading, 2), space.given().findings);
  const Trials::Result& result = trials.probe(space.changes_of({}));
  const bool uses_them =
      result.estimate && result.estimate->reading.job.parallelism.ranks > reading.job.parallelism.ranks;
  return uses_them ? describe("twice the GPUs", result) : std::string();
}

}  // namespace

std::string describe_need(const Estimate& estimate) {
  const Verdict worst = estimate.verdict();
  if (estimate.gpu_verdict == worst) return format_bytes(estimate.need.best);
  if (estimate.host_verdict == worst) return format_bytes(estimate.host_need.best) + " of host RAM";
  return format_bytes(estimate.shm_need.best) + " of /dev/shm";
}

std::vector<std::string> find_not_enough(Space& space) {
  const Estimate& given = space.given();
  const Reading& reading = given.reading;
  std::vector<Idea> ideas = ideas_of(space);
  // Where only the host is short, the card's savings are beside the point.
  if (given.gpu_verdict == Verdict::fits) ideas.clear();
  std::vector<std::string> lines(ideas.size() + 1);
  space.workshop().crew.run(
      lines.size(), [&](size_t i) { lines[i] = i < ideas.size() ? try_idea(space, ideas[i]) : try_more_cards(space); });
  std::erase(lines, "");

  const int64_t per_row = given.peak[Part::activations] + given.peak[Part::attention] + given.peak[Part::logits];
  if (!reading.server && !reading.job.megatron && reading.job.parallelism.ranks > 1 && per_row > reading.gpu.capacity) {
    lines.insert(lines.begin(),
                 "More GPUs, another ZeRO stage, FSDP, optimizer offload: none of them splits activations.");
  }
  const int64_t context = reading.job.cuda.context_bytes - reading.nccl_bytes;
  if (const int64_t over = given.need.best - reading.gpu.capacity; context > 0 && over > context) {
    lines.push_back(text("A newer driver or CUDA: all of their context is {}, and the job is {} over.",
                         format_bytes(context), format_bytes(over)));
  }
  return lines;
}

}  // namespace willfit

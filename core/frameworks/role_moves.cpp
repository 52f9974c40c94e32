#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "frameworks/roles.h"
#include "loops/turn_engine.h"
#include "loops/worker.h"

namespace willfit {
namespace {

void add_change(Move& move, const std::string& name, const Value& value) {
  if (name.empty() || std::ranges::count(move.changes, name, &Value::Entry::key) > 0) return;
  move.changes.push_back({name, value});
  move.label += (move.label.empty() ? "" : ", ") + move_to(name, value).label;
}

int64_t written_size(const MicroBatch& size) { return size.token_budget > 0 ? size.token_budget : size.rows; }

// Each rung halves every role's, since one that is left as it is would soon set the peak.
void offer_halving(Offer& offer, std::vector<Role> roles, std::optional<MicroBatch> Role::* size,
                   Named Reading::RoleNames::* setting, std::string_view what) {
  std::vector<Move> ladder;
  const std::vector<Role> given = roles;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    Move move;
    for (size_t i = 0; i < roles.size(); ++i) {
      std::optional<MicroBatch>& now = roles[i].*size;
      const std::string& name = (names_of(offer.reader, roles[i].kind).*setting).name;
      if (!now || name.empty()) continue;
      const MicroBatch half = halved(offer.job, roles[i], *now);
      has_changed = has_changed || written_size(half) < written_size(*now);
      now = half;
      if (written_size(half) < written_size((given[i].*size).value_or(half)))
        add_change(move, name, written_size(half));
    }
    if (has_changed) ladder.push_back(move);
  }
  offer.save(text("smaller micro batches for {}", what), ladder);
}

void offer_parking(Offer& offer, const Turns& turns) {
  Move move{.note = "It waits in host RAM between turns."};
  std::vector<Move> ladder;
  for (const Role& role : turns.roles) {
    if (!role.parks_optimizer) add_change(move, names_of(offer.reader, role.kind).parks_optimizer.name, true);
  }
  const size_t optimizers = move.changes.size();
  if (optimizers > 0) ladder.push_back(move);
  for (const Role& role : turns.roles) {
    if (!role.parks_weights) add_change(move, names_of(offer.reader, role.kind).parks_weights.name, true);
  }
  if (move.changes.size() > optimizers) ladder.push_back(move);
  offer.save("offload between turns", ladder);
}

}  // namespace

void offer_turns(Offer& offer) {
  if (!offer.job.turns) return;
  const Turns& turns = *offer.job.turns;
  offer_halving(offer, turns.roles, &Role::scoring, &Reading::RoleNames::scoring, "scoring");
  offer_halving(offer, turns.roles, &Role::training, &Reading::RoleNames::training, "training");
  if (turns.new_tokens > 0) offer_parking(offer, turns);
  const MicroBatch size = turns.actor().training.value_or(MicroBatch{});
  const std::string& name = names_of(offer.reader, Role::Kind::actor).training.name;
  offer.vary(size.token_budget > 0 ? length_of(name, size.token_budget, 131072)
                                   : count_of(name, size.rows, "row", 256));
}

// In twentieths of the card. The engine's start is not certain just above the least that it takes.
void offer_engine_share(Offer& offer, const Value::Map& beside) {
  const auto engine = engine_share_of(offer.job);
  if (!engine || !offer.outcome.engine) return;
  const auto needed =
      static_cast<double>(offer.outcome.engine->least_share) / static_cast<double>(engine->card_capacity);
  const int least = static_cast<int>(std::ceil(20 * std::min(needed, 1.0))) + 1;
  const double now = 20 * engine->share;
  std::vector<Move> ladder;
  const auto add = [&](int twentieths) {
    ladder.push_back(move_to(offer.names.utilization.name, twentieths / 20.0));
    std::ranges::copy(beside, std::back_inserter(ladder.back().changes));
  };
  for (auto share = static_cast<int>(std::ceil(now - 0.5)) - 1; share >= least; --share) add(share);
  if (now < least && least < 20) add(least);
  offer.save("another share for the engine", ladder);
}

}  // namespace willfit

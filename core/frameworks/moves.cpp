#include "frameworks/moves.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "frameworks/frameworks.h"

namespace willfit {
namespace {

constexpr std::array offers{
#define WILLFIT_FRAMEWORK(framework, offer) std::pair{&(framework), &(offer)},
#include "frameworks/frameworks.def"
#undef WILLFIT_FRAMEWORK
};

Quantity with_given(Quantity quantity, std::vector<int64_t> values, int64_t given) {
  values.push_back(given);
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
  quantity.given = given;
  quantity.values.assign(values.begin(), values.end());
  return quantity;
}

void offer_workers(Offer& offer) {
  const Loaders& loaders = offer.job.loaders;
  const Reading::Names& names = offer.names;
  if (loaders.workers == 0 || names.workers.name.empty()) return;
  const std::string starving = "Fewer batches are then ready, so the cards may wait for data.";
  if (loaders.prefetch > 1 && !names.prefetch.name.empty())
    offer.save(slowing(move_to(names.prefetch.name, 1), starving));
  std::vector<Move> ladder;
  for (int64_t workers = loaders.workers - 1; workers > 0; workers -= std::max<int64_t>(workers / 8, 1)) {
    ladder.push_back(slowing(move_to(names.workers.name, workers),
                             "Fewer data workers may starve the cards, above all where storage is slow."));
  }
  Move none = slowing(move_to(names.workers.name, 0),
                      "With no data workers, each step waits while its batch is read, which may starve the cards.");
  // PyTorch refuses these without workers.
  if (!names.prefetch.name.empty()) none.changes.push_back({names.prefetch.name, {}});
  for (const Settings::Setting& setting : offer.settings.all()) {
    if (setting.name.ends_with("persistent_workers") && loaders.persistent)
      none.changes.push_back({setting.name, false});
  }
  ladder.push_back(none);
  offer.save("fewer data workers", ladder);
  offer.vary(count_of(names.workers.name, loaders.workers, "worker", 64));
}

}  // namespace

void Offer::save(std::string name, std::vector<Move> ladder) {
  if (!ladder.empty()) moves.savings.push_back({std::move(name), std::move(ladder)});
}

void Offer::choose(std::string name, std::vector<Move> choices) {
  if (!choices.empty()) moves.savings.push_back({std::move(name), std::move(choices), false});
}

void Offer::vary(Quantity quantity) {
  if (!quantity.name.empty() && !quantity.name.starts_with('-')) moves.quantities.push_back(std::move(quantity));
}

Moves offer_moves(const Request& request, Sources& sources, const Outcome& outcome) {
  Moves moves;
  read_job(request, sources, [&](Reader& reader, const Command& command) {
    Offer offer(reader, command, outcome, moves);
    for (const auto& [framework, make] : offers) {
      if (framework->name == reader.out.framework) make(offer);
    }
    offer_workers(offer);
    moves.settings = reader.settings;
  });
  return moves;
}

Move move_to(const std::string& name, const Value& value) {
  const auto* word = value.get<std::string>();
  return {.label = text("{}: {}", name, word ? *word : value.quoted()), .changes = {{name, value}}};
}

Move giving_up(Move move, Sacrifice sacrifice, std::string what) {
  move.sacrifice = sacrifice;
  move.gives_up = std::move(what);
  return move;
}

Move noting(Move move, std::string note) {
  move.note = std::move(note);
  return move;
}

Move slowing(Move move, std::string note) {
  move.slows = true;
  return noting(std::move(move), std::move(note));
}

std::vector<int64_t> divisors_below(int64_t whole, int64_t limit) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = std::min(limit - 1, whole); divisor > 0; --divisor) {
    if (whole % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

std::vector<int64_t> lengths_below(int64_t tokens, int64_t shortest) {
  std::vector<int64_t> lengths;
  for (int64_t length = 128, step = 64; length < tokens; length += step) {
    if (length >= shortest) lengths.insert(lengths.begin(), length);
    if (length == 8 * step) step *= 2;
  }
  return lengths;
}

Quantity count_of(const std::string& name, int64_t given, std::string_view step, int64_t most) {
  std::vector<int64_t> values;
  for (int64_t value = 1; value <= most; value += value < 64 ? 1 : 8) values.push_back(value);
  return with_given({.name = name, .step = step}, std::move(values), given);
}

Quantity length_of(const std::string& name, int64_t given, int64_t most) {
  std::vector<int64_t> values;
  for (int64_t length = 64, step = 64; length <= most; length += step) {
    values.push_back(length);
    if (length == 64 * step) step *= 2;
  }
  return with_given({.name = name, .step = "1,000 tokens", .per = 1000}, std::move(values), given);
}

}  // namespace willfit

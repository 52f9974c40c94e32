#include "diagnose/given_job.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

constexpr int64_t usual_cards = 8;

// The listed card of that capacity, or else the capacity itself.
std::string card_with(int64_t capacity) {
  const auto distance = [&](const Card& card) { return std::abs(from_gib(card.capacity_gib) - capacity); };
  const Card& nearest = *std::ranges::min_element(cards(), {}, distance);
  return distance(nearest) < capacity / 200 ? std::string(nearest.name) : text("{}MiB", capacity / MiB);
}

std::string placed(const Error& error) {
  return error.where().empty() ? error.what() : text("{}: {}", error.where(), error.what());
}

}  // namespace

GivenJob::GivenJob(Request asked, const Clues* clues, Sources& sources) : request(std::move(asked)) {
  const bool names_cards = !request.gpus.empty() || !request.machine.empty();
  if (names_cards) resolve_hardware(request, sources);  // a mistyped option is an error, whatever the job
  if (!is_given()) return;
  const int64_t capacity = clues ? clues->card.capacity.value_or(0) : 0;
  if (names_cards || capacity < GiB) {
    check(sources);
    return;
  }
  const std::string card = card_with(capacity);
  request.gpus = text("{}x{}", std::min(std::max(clues->ranks, clues->card.index.value_or(0) + 1), usual_cards), card);
  check(sources);
  if (estimate && std::ranges::count(estimate->findings, "too-many-ranks", &Finding::code) > 0) {
    request.gpus = text("{}x{}", usual_cards, card);
    check(sources);
  }
  if (estimate)
    notes_.push_back(text("The cards are {}, by the log's capacity and ranks. Name yours with --gpus.", request.gpus));
}

bool GivenJob::is_given() const {
  return !request.files.empty() || !request.command.empty() || !request.framework.empty() || !request.set.empty();
}

void GivenJob::check(Sources& sources) {
  try {
    estimate = willfit::check(request, sources);
  } catch (const Error& error) {
    notes_.push_back(text("The job was left out, since it could not be read: {}", placed(error)));
  }
}

std::vector<std::string> GivenJob::model_names(const Log& log, Sources& sources) const {
  std::vector<std::string> names;
  if (estimate) names.push_back(estimate->reading.model);
  // A model's name is long and odd enough to be looked for anywhere. The longest is the most particular.
  std::string words = join(request.command, " ");
  for (const std::string& file : request.files) {
    const auto part = file == "-" ? std::nullopt : sources.file_part({.path = file}, 0, MiB);
    if (part) words += part->bytes;
  }
  for (const std::string& written : {lower(words), std::string(log.whole().text().substr(0, MiB))}) {
    std::string longest;
    for (const std::string& id : sources.known_models()) {
      const std::string name = lower(id.substr(id.find('/') + 1));
      if (name.size() > 7 && id.size() > longest.size() && written.find(name) != std::string::npos) longest = id;
    }
    if (!longest.empty()) names.push_back(longest);
  }
  for (const std::string& word : split(words.substr(0, 64 * KiB), " =:\"'\r\n,()")) {
    if (names.empty() && std::ranges::count(word, '/') == 1 && is_letter(word.front()) && !word.ends_with(".json") &&
        sources.local_model(word)) {
      names.push_back(word);
    }
  }
  return names;
}

Dimensions GivenJob::dimensions(const Log& log, Sources& sources) {
  try {
    if (!request.model.empty()) return dimensions_in(find_model(request.model, "--model", sources).config.content);
    if (const Dimensions printed = dimensions_in(log); !printed.empty()) return printed;
    const std::vector<std::string> names = model_names(log, sources);
    if (names.empty()) return {};
    if (!estimate)
      notes_.push_back(text("The model is {}, which the input names. If not, give --model.", names.front()));
    return dimensions_in(find_model(names.front(), "", sources).config.content);
  } catch (const Error& error) {
    notes_.push_back(text("The model was left out: {}", placed(error)));
    return {};
  }
}

Value GivenJob::to_plan() const {
  if (!estimate) return {};
  const bool has_error = std::ranges::count(estimate->findings, Severity::error, &Finding::severity) > 0;
  if (estimate->verdict() == Verdict::fits && !has_error) return {};
  return Value::Map{{"gpus", request.gpus},
                    {"longest_row", request.longest_row ? Value(*request.longest_row) : Value()},
                    {"image_size", request.image_size}};
}

std::vector<std::string> GivenJob::assumptions() const {
  std::vector<std::string> all = notes_;
  if (estimate) all.insert(all.end(), estimate->reading.assumptions.begin(), estimate->reading.assumptions.end());
  return all;
}

}  // namespace willfit

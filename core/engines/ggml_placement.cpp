#include "engines/ggml_placement.h"

#include <algorithm>
#include <numeric>

namespace willfit {
namespace {

int64_t sum_of(const GgmlLoad& load, int64_t (*part)(const GgmlBuffers&)) {
  int64_t sum = 0;
  for (const GgmlBuffers& card : load.cards) sum += part(card);
  return sum;
}

int64_t total_of(const GgmlBuffers& card) { return card.total(); }

// The last card takes the last layers, and so on. `end` is one past the last layer that may be offloaded.
Placement fill_backwards(const GgmlModel& model, const GgmlRun& run, const std::vector<int64_t>& budgets,
                         Placement placement, int64_t end) {
  for (Backend card = placement.cards - 1; card >= 0; --card) {
    const auto with = [&](int64_t count) {
      Placement tried = placement;
      std::fill_n(tried.layers.begin() + (end - count), count, card);
      return tried;
    };
    const int64_t count = largest_that_fits(0, end, [&](int64_t tried) {
      return load_model(model, run, with(tried)).cards[card].total() <= budgets[card];
    });
    placement = with(count);
    end -= count;
  }
  return placement;
}

// With all else on cards, layers get their experts back from the first on, and move to the earliest card with room.
Placement return_experts(const GgmlModel& model, const GgmlRun& run, const std::vector<int64_t>& budgets,
                         Placement placement) {
  const auto layers = std::ssize(model.layers);
  const Backend first_in_use = placement.layers.front();
  int64_t next = 0;
  for (Backend card = 0; card <= first_in_use; ++card) {
    const auto with = [&](int64_t count) {
      Placement tried{.cards = placement.cards, .layers = placement.layers};
      std::fill_n(tried.layers.begin() + next, count, card);
      keep_experts_on_host(model, next + count, layers, tried);
      return tried;
    };
    const int64_t count = largest_that_fits(0, layers - next, [&](int64_t tried) {
      return load_model(model, run, with(tried)).cards[card].total() <= budgets[card];
    });
    placement = with(count);
    next += count;
  }
  return placement;
}

}  // namespace

int64_t largest_that_fits(int64_t least, int64_t most, const std::function<bool(int64_t)>& fits) {
  if (most <= least || fits(most)) return std::max(least, most);
  while (most - least > 1) {
    const int64_t middle = least + (most - least) / 2;
    (fits(middle) ? least : most) = middle;
  }
  return least;
}

Placement place_layers(const GgmlModel& model, const GgmlCode& code, int64_t offloaded,
                       const std::vector<double>& shares) {
  const auto layers = std::ssize(model.layers);
  Placement placement{.cards = static_cast<int>(shares.size()), .layers = std::vector<Backend>(layers + 1, on_host)};
  if (shares.empty()) return placement;
  // In floats, as there: a layer on a boundary goes by their rounding.
  std::vector<float> bounds(shares.begin(), shares.end());
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  const float whole = bounds.back();
  for (float& bound : bounds) bound /= whole;
  offloaded = std::min(offloaded, layers + 1);
  const int64_t first = std::max<int64_t>(layers + (code.head_goes_first ? 1 : 0) - offloaded, 0);
  for (int64_t i = 0; i < offloaded; ++i) {
    const auto card = std::ranges::upper_bound(bounds, static_cast<float>(i) / static_cast<float>(offloaded));
    placement.layers[first + i] = std::min(static_cast<Backend>(card - bounds.begin()), placement.cards - 1);
  }
  return placement;
}

void keep_experts_on_host(const GgmlModel& model, int64_t first, int64_t end, Placement& placement) {
  for (int64_t i = first; i < std::min(end, std::ssize(model.layers)); ++i) {
    for (const GgufTensor& tensor : model.layers[i].tensors) {
      if (tensor.name.find("_exps.") != std::string::npos) placement.moved.emplace(tensor.name, on_host);
    }
  }
}

bool is_within(const GgmlLoad& load, const std::vector<int64_t>& budgets) {
  return std::ranges::equal(load.cards, budgets,
                            [](const GgmlBuffers& card, int64_t budget) { return card.total() <= budget; });
}

int64_t fit_context(const GgmlModel& model, GgmlRun run, const Placement& placement,
                    const std::vector<int64_t>& budgets, int64_t least) {
  const int64_t most = run.context;
  const GgmlLoad full = load_model(model, run, placement);
  int64_t budget = std::accumulate(budgets.begin(), budgets.end(), int64_t{0});
  if (budgets.empty() || most <= least || sum_of(full, total_of) <= budget) return most;
  if (budgets.size() > 1) {  // whole layers never fill a card
    const int64_t layer = sum_of(full, [](const GgmlBuffers& card) { return card.weights; }) / std::ssize(model.layers);
    budget -= (std::ssize(budgets) + 1) * layer / (model.experts_chosen > 0 ? 6 : 2);
  }
  run.context = least;
  const int64_t at_least = sum_of(load_model(model, run, placement), total_of);
  if (budget <= at_least) return least;
  const double share = static_cast<double>(budget - at_least) / static_cast<double>(sum_of(full, total_of) - at_least);
  const int64_t context = least + static_cast<int64_t>(share * static_cast<double>(most - least));
  return std::max(context - context % (256 * run.streams()), least);
}

Placement fit_layers(const GgmlModel& model, const GgmlRun& run, const std::vector<int64_t>& budgets,
                     bool parts_experts) {
  const auto layers = std::ssize(model.layers);
  Placement empty{.cards = static_cast<int>(budgets.size()), .layers = std::vector<Backend>(layers + 1, on_host)};
  parts_experts = parts_experts && model.experts_chosen > 0;
  if (parts_experts) keep_experts_on_host(model, 0, layers, empty);
  const Placement placement = fill_backwards(model, run, budgets, empty, layers + 1);
  if (placement.offloaded() > layers) return parts_experts ? return_experts(model, run, budgets, placement) : placement;
  return run.code.head_goes_first ? placement : fill_backwards(model, run, budgets, empty, layers);
}

}  // namespace willfit

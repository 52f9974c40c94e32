#include "engines/exllama.h"

#include <algorithm>

#include "base/bytes.h"

namespace willfit {
namespace {

constexpr int64_t half = 2;
constexpr int64_t most_unpacked = 512 * MiB;  // elements, max_dq_size

struct Piece {
  int64_t parameters = 0;
  int64_t scratch = 0;
  int64_t temporary = 0;
  bool attends = false;
};

int64_t unpacked(int64_t inputs, int64_t outputs) { return half * std::min(inputs * outputs, most_unpacked); }

Piece attention(const Architecture& model, int64_t rows) {
  const int64_t queries = model.heads * model.head_width;
  const int64_t keys = model.key_heads * model.head_width;
  return {.parameters = checked_product(2 * model.hidden, queries + keys),
          .scratch = checked_product(half * rows, std::max(queries, model.hidden)) + unpacked(model.hidden, queries),
          .temporary = checked_product(half * rows, model.hidden + 2 * queries + 2 * keys),
          .attends = true};
}

Piece feed_forward(const Architecture& model, int64_t rows) {
  const bool has_experts = model.experts.count > 0;
  const int64_t width = has_experts ? model.experts.intermediate : model.intermediate;
  const int64_t states = (has_experts ? 2 : 1) * model.hidden + 2 * std::max(width, has_experts ? 0 : model.hidden);
  return {.parameters = checked_product(3 * model.hidden * width, std::max<int64_t>(model.experts.count, 1)),
          .scratch = checked_product(half * rows, states + model.experts.count) + unpacked(model.hidden, width)};
}

int64_t packed(int64_t parameters, double bits) {
  return static_cast<int64_t>(static_cast<double>(parameters) * bits / 8);
}

class Loader {
 public:
  Loader(const Architecture& model, const ExllamaRun& run, const std::vector<int64_t>& budgets)
      : model_(model), run_(run), budgets_(budgets), rows_(run.batch * std::min(run.chunk, run.length)) {}

  std::vector<ExllamaCard> load() {
    const Piece head{.parameters = model_.hidden * model_.vocabulary,
                     .scratch = unpacked(model_.hidden, model_.vocabulary)};
    const Piece first = attention(model_, rows_);
    const Piece second = feed_forward(model_, rows_);
    if (run_.splits_itself) least_scratch_ = std::max({head.scratch, first.scratch, second.scratch});
    cards_.emplace_back();
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      place(first, run_.bits, 0);
      place(second, run_.bits, 0);
    }
    const int64_t logit_rows = run_.splits_itself ? std::min({run_.logit_rows, run_.chunk, run_.length}) : run_.batch;
    place(head, run_.head_bits, checked_product(half * logit_rows, model_.vocabulary));
    return cards_;
  }

 private:
  ExllamaCard with(ExllamaCard card, const Piece& piece, double bits, int64_t logits) const {
    const int64_t tables = 2 * half * run_.length * model_.head_width;
    const int64_t held_back = run_.splits_itself ? (cards_.size() == 1 ? 192 + 256 : 64 + 256) * MiB : 0;
    card.weights = checked_sum(card.weights, packed(piece.parameters, bits));
    card.scratch = std::max(card.scratch, std::max(piece.scratch, least_scratch_) + tables);
    card.temporary = std::max(card.temporary, piece.temporary + held_back);
    card.logits = logits;
    if (!piece.attends) return card;
    const int64_t elements = checked_product(run_.cache_tokens, model_.key_heads * model_.head_width);
    const int64_t scales = run_.cache_has_scales ? 2 * half * elements / 32 : 0;
    // A packed cache is unpacked one layer at a time, into room that stays.
    if (card.layers++ == 0 && run_.key_bits < 16) card.cache = 2 * half * elements;
    card.cache = checked_sum(card.cache, elements / 8 * (run_.key_bits + run_.value_bits) + scales);
    return card;
  }

  void place(const Piece& piece, double bits, int64_t logits) {
    ExllamaCard next = with(cards_.back(), piece, bits, logits);
    const auto counted = [&] { return run_.splits_itself ? next.total() : next.total() - next.cache; };
    while (cards_.size() < budgets_.size() && counted() > budgets_[cards_.size() - 1]) {
      cards_.emplace_back();
      next = with({}, piece, bits, logits);
    }
    cards_.back() = next;
  }

  const Architecture& model_;
  const ExllamaRun& run_;
  const std::vector<int64_t>& budgets_;
  int64_t rows_;
  int64_t least_scratch_ = 0;
  std::vector<ExllamaCard> cards_;
};

}  // namespace

std::vector<ExllamaCard> load_exllama(const Architecture& model, const ExllamaRun& run,
                                      const std::vector<int64_t>& budgets) {
  return Loader(model, run, budgets).load();
}

int64_t exllama_parameters(const Architecture& model) {
  return checked_product(model.layers, attention(model, 0).parameters + feed_forward(model, 0).parameters) +
         (model.tied_head ? 1 : 2) * model.hidden * model.vocabulary;
}

}  // namespace willfit

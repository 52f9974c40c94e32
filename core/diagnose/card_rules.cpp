// What the figures of an out-of-memory message say by themselves. The shares of the card below are judgements of
// what is worth blaming, and docs/why.md lists them.
#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "diagnose/rules.h"

namespace willfit {
namespace {

using enum Cause;

constexpr double others_decide = 0.3;
constexpr double others_matter = 0.1;
constexpr double reserve_decides_alone = 0.12;  // where no stack says what else was going on
constexpr double reserve_decides = 0.08;
constexpr double reserve_matters = 0.03;

double share(int64_t bytes, int64_t capacity) { return static_cast<double>(bytes) / static_cast<double>(capacity); }

// A launcher starts its ranks one after the other, and they do the same work.
bool are_siblings(const std::vector<CardState::Process>& processes) {
  constexpr int64_t near_ids = 2000;
  if (processes.size() < 2) return false;
  const auto [low, high] = std::ranges::minmax(processes, {}, &CardState::Process::id);
  const auto [least, most] = std::ranges::minmax(processes, {}, &CardState::Process::bytes);
  const int64_t spread = high.id - low.id;
  return spread <= 2 * std::ssize(processes) + 8 || (spread < near_ids && least.bytes >= most.bytes - most.bytes / 4);
}

bool is_on_anothers_card(const Clues& clues) {
  constexpr int64_t usual_cards = 8;
  return clues.card.index == 0 && clues.line().rank > 0 && clues.line().rank % usual_cards != 0;
}

void weigh_others(const Clues& clues, int64_t capacity, Diagnosis& diagnosis) {
  const CardState& card = clues.card;
  const int64_t held = card.held_by_others();
  const bool siblings = are_siblings(card.others);
  const bool would_have_fitted = held + card.free.value_or(0) >= diagnosis.failed_bytes.value_or(0);
  if (share(held, capacity) < others_matter && !(siblings && would_have_fitted)) return;

  const bool has_twin = card.own && std::ranges::any_of(card.others, [&](const CardState::Process& process) {
                          return std::abs(process.bytes - card.own.value_or(0)) <= process.bytes / 50;
                        });
  const Cause whose = siblings || has_twin || is_on_anothers_card(clues) ? placement : other_process;
  if (siblings) {
    diagnosis.evidence.push_back(
        text("{} more processes with neighbouring ids hold {} on this card: the job's own ranks.", card.others.size(),
             format_bytes(held)));
  } else {
    const std::string id = card.others.size() == 1 ? text(" (process {})", card.others.front().id) : "";
    diagnosis.evidence.push_back(
        text("{} of the card's {} is held outside this process{}.", format_bytes(held), format_bytes(capacity), id));
  }
  if (is_on_anothers_card(clues)) diagnosis.evidence.push_back(text("Rank {} failed on GPU 0.", clues.line().rank));

  const bool decides = would_have_fitted && share(held, capacity) >= others_decide;
  if (decides || (would_have_fitted && diagnosis.cause == unknown)) {
    diagnosis.suspect(whose);
    diagnosis.settled = decides && (whose == other_process || siblings);
    if (diagnosis.settled) std::erase_if(diagnosis.alternatives, is_tensors);
    diagnosis.allow({other_process});
  } else {
    diagnosis.allow({whose});
  }
}

void weigh_own_libraries(const CardState& card, int64_t capacity, Diagnosis& diagnosis) {
  if (!card.own || !card.allocated) return;
  const int64_t outside = *card.own - card.reserved();
  if (share(outside, capacity) < 2 * others_matter || outside < 4 * GiB) return;
  diagnosis.evidence.push_back(
      text("This process holds {} outside PyTorch: NCCL's buffers, or TensorFlow or JAX, which take most of a card.",
           format_bytes(outside)));
  if (share(outside, capacity) > 2 * others_decide) diagnosis.suspect(other_process);
  diagnosis.allow({other_process, gather});
}

void weigh_reserve(const Clues& clues, int64_t capacity, Diagnosis& diagnosis) {
  if (!clues.card.unused || !diagnosis.failed_bytes) return;
  const int64_t unused = *clues.card.unused;
  const int64_t request = *diagnosis.failed_bytes;
  if (unused < request) {
    const bool is_close = unused + clues.card.free.value_or(0) >= request;
    if (is_close && share(unused, capacity) >= reserve_decides) diagnosis.allow({fragmentation});
    diagnosis.evidence.push_back(text("The unused reserve of {} is less than the request{}.", format_like_torch(unused),
                                      is_close ? ", and would cover it only together with what was free"
                                               : ", so expandable_segments would not have helped"));
    return;
  }
  const double part = share(unused, capacity);
  const bool is_blamed_elsewhere =
      clues.stack.by_task || diagnosis.cause == other_process || diagnosis.cause == placement;
  diagnosis.evidence.push_back(
      text("{} is reserved and unused, {:.1f}% of the card, in pieces smaller than the request{}.",
           format_like_torch(unused), 100 * part, part < reserve_matters ? ". That much is usual on a full card" : ""));
  if (part < reserve_matters) return;
  const double enough = diagnosis.cause == unknown ? reserve_decides_alone : reserve_decides;
  if (part >= (is_blamed_elsewhere ? others_decide : enough)) {
    diagnosis.suspect(fragmentation);
    diagnosis.settled = unused >= 4 * request && part >= reserve_decides_alone;
  }
  diagnosis.allow({fragmentation});
  if (clues.log.whole().has("expandable_segments not supported")) {
    diagnosis.advice.emplace_back(
        "This platform has no expandable_segments. Try PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128.");
    return;
  }
  diagnosis.advice.emplace_back(
      diagnosis.cause == fragmentation
          ? "Run with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (not on Windows, nor with vLLM's sleep mode)."
          : "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True would have covered this request, though perhaps not the "
            "next.");
}

std::string describe_card(const CardState& card, int64_t capacity, std::optional<int64_t> request) {
  std::string words =
      text("{} has {}", card.index ? text("GPU {}", *card.index) : "The card", format_like_torch(capacity));
  if (card.allocated) words += text(", of which tensors held {}", format_like_torch(*card.allocated));
  if (card.free) words += text(" and {} was free", format_like_torch(*card.free));
  if (request > capacity) words += ". The request alone is larger than the card";
  return words + ".";
}

}  // namespace

void weigh_card(const Clues& clues, Diagnosis& diagnosis) {
  const CardState& card = clues.card;
  if (!card.capacity) return;
  const int64_t capacity = *card.capacity;
  diagnosis.evidence.push_back(describe_card(card, capacity, diagnosis.failed_bytes));
  const int64_t request = diagnosis.failed_bytes.value_or(0);
  if (card.allowed && card.reserved() + request > *card.allowed && card.free >= request) {
    diagnosis.evidence.push_back(text("The process may use only {}.", format_like_torch(*card.allowed)));
    diagnosis.advice.emplace_back("Raise or remove torch.cuda.set_per_process_memory_fraction: the card had room.");
  } else if (request > 0 && card.free > request + 64 * MiB) {
    diagnosis.evidence.emplace_back(
        "More was free than was asked for. Another process freed memory meanwhile, or the host's RAM or page file is "
        "full, as happens under Windows and WSL.");
    diagnosis.allow({host, other_process});
  }
  weigh_others(clues, capacity, diagnosis);
  weigh_own_libraries(card, capacity, diagnosis);
  weigh_reserve(clues, capacity, diagnosis);
}

bool find_piled_ranks(const SmiTable& smi, Diagnosis& diagnosis) {
  for (size_t i = 0; i < smi.cards.size(); ++i) {
    const SmiTable::Card& card = smi.cards[i];
    const bool has_emptier = std::ranges::any_of(
        smi.cards, [&](const SmiTable::Card& other) { return other.processes.size() < 2 && other.used < card.used; });
    if (!has_emptier || !are_siblings(card.processes)) continue;
    diagnosis.evidence.push_back(text("nvidia-smi shows {} processes with neighbouring ids on GPU {}, which holds {}.",
                                      card.processes.size(), i, format_bytes(card.used)));
    diagnosis.suspect(placement);
    return true;
  }
  return false;
}

}  // namespace willfit

#pragma once

#include <vector>

#include "diagnose/card_state.h"
#include "diagnose/diagnosis.h"
#include "diagnose/growth.h"
#include "diagnose/signs.h"
#include "diagnose/stack_rules.h"

namespace willfit {

// All that was read from a log about its first failure.
struct Clues {
  const Log& log;
  LoggedFailure failure;
  StackReading stack;
  CardState card;
  SmiTable smi;
  std::vector<Growth> growth;
  int64_t ranks = 1;  // at least

  Symptom symptom() const { return failure.sign.symptom; }
  const Log::Line& line() const { return log.lines()[failure.sign.line]; }
  // The squeezed text from a little before the failure's sign to some way after it.
  Passage around(size_t before = 300, size_t after = 900) const;
  Passage earlier() const { return log.before(failure.sign.offset); }
  bool stack_has(std::string_view words, size_t innermost = SIZE_MAX) const {
    return mentions(failure.traceback, words, innermost);
  }
};

// Each gives the cause and its evidence for some symptoms.
void explain_allocator(const Clues& clues, Diagnosis& diagnosis);
void explain_driver(const Clues& clues, Diagnosis& diagnosis);
void explain_engine(const Clues& clues, Diagnosis& diagnosis);
void explain_host(const Clues& clues, Diagnosis& diagnosis);
void explain_crash(const Clues& clues, Diagnosis& diagnosis);

// What the message's own figures show: other processes, and the unused reserve.
void weigh_card(const Clues& clues, Diagnosis& diagnosis);

// The last that DeepSpeed printed of the memory that ran out.
void read_deepspeed_prints(const Clues& clues, Diagnosis& diagnosis);

// Ranks that `nvidia-smi` shows on one card. False if it shows none.
bool find_piled_ranks(const SmiTable& smi, Diagnosis& diagnosis);

// The finding that this crash is known by. `of_job` are the job's own, which know the user's settings.
void tie_crash_to_setting(const Clues& clues, const std::vector<Finding>& of_job, Diagnosis& diagnosis);

// What to change for the cause, and what to collect where it is in doubt.
void advise(const Log& log, bool has_job, Diagnosis& diagnosis);

}  // namespace willfit

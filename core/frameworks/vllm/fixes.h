#pragma once

#include <string>
#include <vector>

#include "frameworks/vllm/trial.h"

namespace willfit {

// Tries one change to a job at a time, and keeps the mildest of each kind that is enough.
class VllmFixes {
 public:
  enum class Aim : uint8_t {
    fits,
    likely,  // it runs with the usual sizes
  };

  VllmFixes(const VllmTrial& trial, const VllmJob& job, Aim aim)
      : trial_(trial), job_(job), options_(job.engine(trial.reading())), aim_(aim) {}

  // `longest_that_fits` has been searched for already.
  void try_shorter_context(int64_t longest_that_fits);
  // Upwards or downwards, in hundredths.
  void try_shares(int direction);
  void try_fewer_tokens();
  void try_fewer_sequences();
  void try_chunks();
  bool try_without_videos();
  void try_without_images();
  void try_eager();
  void try_fp8_cache();
  // Returns how many of them that takes, or 0.
  int64_t try_more_cards(int64_t cards_in_all);

  bool empty() const { return found_.empty(); }
  // "a", or "any one of a, b or c".
  std::string list() const;

 private:
  bool is_enough(const VllmJob& changed) const;
  bool keep(const VllmJob& changed, const Named& setting, const std::string& value);

  const VllmTrial& trial_;
  const VllmJob& job_;
  Vllm options_;
  Aim aim_;
  std::vector<std::string> found_;
};

}  // namespace willfit

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "diagnose/card_state.h"
#include "diagnose/diagnosis.h"
#include "diagnose/log.h"

namespace willfit {

// The widths of a model of any family. 0 for one that is not known.
struct Dimensions {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  int64_t vision_heads = 0;
  int64_t patches_in_token = 1;

  bool empty() const { return vocabulary == 0 && hidden == 0; }
};

Dimensions dimensions_in(const Value& config);
// From a config that transformers printed.
Dimensions dimensions_in(const Log& log);

// The requests for which PyTorch would print this size. It prints the segment, which is rounded up.
struct RequestRange {
  int64_t least = 0;
  int64_t most = 0;

  bool holds(int64_t bytes) const { return bytes >= least && bytes <= most; }
};

RequestRange requests_behind(PrintedSize printed);

// A tensor of the model that has the size.
struct Factoring {
  NamedTensor tensor;
  Cause cause{};
  int64_t rows = 1;
  int64_t length = 0;  // in tokens, of a row or an image. 0 for a weight
  bool of_image = false;
  double chance = 1;  // that a size at random has a reading as round as this
};

// The least likely to be chance first. `rows` is 0 where the batch is not known.
std::vector<Factoring> factor(RequestRange request, const Dimensions& model, int64_t rows);

// Names the tensor where its size, or that and the stack, leave one reading.
void name_by_dimensions(const Dimensions& model, const CardState& card, Diagnosis& diagnosis);

}  // namespace willfit

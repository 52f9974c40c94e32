#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace willfit {

// A micro batch on the card, and what about its data bears on memory.
struct Batch {
  Tensor ids;  // [rows, tokens]
  Tensor labels;
  Tensor mask_or_positions;
  int64_t predicted = 0;  // tokens that have a label: neither padding nor the first of a row
  bool packed = false;    // positions mark where each document starts, and there is no attention mask
  bool padded = false;    // some row is shorter than the others
};

// What a model hands down to its layers in one forward pass, and what they hand back besides their result.
struct Pass {
  struct Positions {
    Tensor mask;
    Tensor cos;
    Tensor sin;
  };

  Batch batch;
  bool training = true;
  bool adapters_on = true;
  Positions full;
  Positions windowed;
  std::vector<Tensor>* cache = nullptr;          // keys and values, if they are kept
  std::vector<Tensor>* router_logits = nullptr;  // if a loss asks for them
  std::vector<Tensor>* hidden_states = nullptr;  // each layer's input and the last output, if asked for
  Tensor scores;                                 // eager attention returns them to its decoder layer
  Tensor logits;

  void hand_back(const Tensor& hidden) const {
    if (hidden_states) hidden_states->push_back(hidden);
  }
};

}  // namespace willfit

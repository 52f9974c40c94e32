#pragma once

#include <array>
#include <memory>
#include <vector>

#include "models/kept_results.h"
#include "models/sequence_split.h"
#include "tensor/runtime.h"

namespace willfit {

class CausalLm;

// A micro batch on the card, and what about its data bears on memory.
struct Batch {
  Tensor ids;  // [rows, tokens]
  Tensor labels;
  Tensor mask_or_positions;
  Tensor pixels;                   // [rows, patches, width] where each row has an image
  int64_t image_tokens = 0;        // in each row
  int64_t predicted = 0;           // tokens that have a label: neither padding nor the first of a row
  bool packed = false;             // positions mark where each document starts, and there is no attention mask
  bool has_own_positions = false;  // each row, as `generate` makes them from the mask
  bool padded = false;             // some row is shorter than the others
  SequenceSplit split;             // `ids` is then this rank's piece
};

// Gemma 4's keys and values for later layers: those of full attention, then the windowed ones.
struct SharedHeads {
  std::array<Tensor, 4> heads;
  // After a reentrant checkpoint has run a storing layer again, their graph holds its input, and so its gradient.
  std::vector<Tensor> inputs;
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
  bool bypasses_wrapper = false;  // Accelerate's, with its autocast
  bool skips_loss = false;        // the model then gives logits
  int64_t logits_to_keep = 0;     // of the last tokens; 0 for all
  int64_t past = 0;               // tokens that earlier passes put in the cache
  int64_t cache_length = 0;       // of a cache that is made whole at the start
  int64_t reference_scores = 0;   // passes whose hidden states a policy loss turns into logits too
  const CausalLm* sees_images = nullptr;
  Positions full;
  Positions windowed;
  std::vector<Tensor>* cache = nullptr;           // keys and values, if they are kept
  std::vector<Tensor>* router_logits = nullptr;   // if a loss asks for them
  std::vector<Tensor>* hidden_states = nullptr;   // each layer's input and the last output, if asked for
  std::vector<Tensor>* tower_outputs = nullptr;   // its last hidden states and the features, where they are returned
  std::vector<Tensor>* image_features = nullptr;  // as they enter the language model, where they are returned
  std::vector<Tensor>* deep_features = nullptr;   // a tower's, which are added to the results of the first layers
  std::shared_ptr<SharedHeads> shared_heads;
  std::vector<Tensor>* logit_chunks = nullptr;  // for a loss outside the model
  std::shared_ptr<KeptResults> kept;            // inside a selective checkpoint
  Tensor side_input;                            // for the next layer: its own embeddings, or the image it attends to
  Tensor scores;                                // eager attention returns them to its decoder layer
  Tensor routing_weights;                       // while a mixture calls its experts
  Tensor picked_tokens;                         // by the last layer's indexer, for sparse attention
  Tensor logits;

  void hand_back(const Tensor& hidden) const {
    if (hidden_states) hidden_states->push_back(hidden);
  }
};

// Runs a costly op. In a selective checkpoint's second run its result takes the place of the kept one, at no cost.
template <typename Function>
Tensor unless_kept(const Pass& pass, Function run) {
  if (!pass.kept) return run();
  std::deque<Tensor>& results = pass.kept->results;
  if (!pass.kept->is_second_run) {
    Tensor result = run();
    results.push_back(result.runtime().view(result, result.layout()));
    return result;
  }
  Runtime& runtime = results.front().runtime();
  if (runtime.stopped) return run();
  const Scoped free_of_cost(runtime.work, runtime.work);
  results.pop_front();
  return run();
}

}  // namespace willfit

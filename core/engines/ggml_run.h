#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engines/ggml_graph.h"
#include "engines/ggml_model.h"

namespace willfit {

// How a build of llama.cpp runs a model. The defaults are those of spring 2024.
struct GgmlCode {
  bool unpacks_weights = true;  // to 16 bits, for a batch's matmul
  bool has_window_cache = false;
  bool fuses_gate = false;
  bool stores_by_rows = false;  // the cache's cells are an input
  int64_t cell_padding = 32;    // without flash attention. With it, 256
  bool values_before_keys = false;
  bool head_goes_first = false;   // when only some layers are offloaded
  bool takes_embeddings = false;  // as a second input, beside tokens
  bool rotates_quantized_cache = false;
  bool casts_mask = true;
  bool reserves_unpacked_cache = false;  // flash attention's 16-bit copy lies in the compute buffer
};

struct GgmlDraft;

struct GgmlRun {
  GgmlCode code;
  int64_t context = 0;  // of all sequences together
  int64_t sequences = 1;
  bool shares_cache = true;  // between the sequences
  int64_t micro_batch = 512;
  bool limits_outputs = false;  // logits for one token of each sequence, not for the whole micro batch
  bool flash_attention = false;
  const GgmlType* key_type = &ggml_type("f16");
  const GgmlType* value_type = &ggml_type("f16");
  bool keeps_whole_window_cache = false;
  bool offloads_cache = true;
  bool offloads_ops = true;
  bool may_pipeline = true;
  int64_t states_of_sequence = 1;  // a recurrent layer keeps one more for each guess that it may take back
  std::shared_ptr<const GgmlDraft> draft;

  int64_t streams() const { return shares_cache ? 1 : sequences; }
  // Of one stream.
  int64_t cells() const;
  int64_t cells(const GgmlModel& model, const GgmlLayer& layer) const;
  // What a token's values take in the cache, in elements.
  int64_t value_width(const GgmlModel& model, const GgmlLayer& layer) const;
  int64_t tokens() const;
};

struct Placement {
  int cards = 0;
  std::vector<Backend> layers;           // and then the head
  std::map<std::string, Backend> moved;  // tensors that lie apart from their layer

  Backend of(const GgufTensor& tensor, Backend layer) const {
    const auto found = moved.find(tensor.name);
    return found == moved.end() ? layer : found->second;
  }
  int64_t offloaded() const;
  // All of the model but its embedding is on cards.
  bool is_whole() const;
};

// A model that guesses tokens ahead. Its context follows the run's.
struct GgmlDraft {
  GgmlModel model;
  Placement placement;
  const GgmlType* key_type = &ggml_type("f16");
  const GgmlType* value_type = &ggml_type("f16");
  int64_t context = 0;          // for one sequence, where the user sets it apart
  bool has_one_context = true;  // otherwise each sequence has its own, with its own compute buffer
  bool borrows_ends = false;    // the embedding and the head are the main model's
};

// The buffers that llama.cpp prints for one backend.
struct GgmlBuffers {
  int64_t weights = 0;
  int64_t cache = 0;
  int64_t compute = 0;
  int64_t scratch = 0;        // not among them: CUDA's pool, once the context is full
  int64_t draft_weights = 0;  // part of `weights`

  int64_t total() const { return weights + cache + compute; }
};

struct GgmlLoad {
  std::vector<GgmlBuffers> cards;
  GgmlBuffers host;

  GgmlBuffers& on(Backend backend) { return backend < 0 ? host : cards[backend]; }
};

// With the alignment and the padding of CUDA's buffers.
int64_t bytes_on(Backend backend, const GgufTensor& tensor);

// With the run's draft.
GgmlLoad load_model(const GgmlModel& model, const GgmlRun& run, const Placement& placement);

}  // namespace willfit

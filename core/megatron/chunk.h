#pragma once

#include <vector>

#include "megatron/rank.h"
#include "models/module.h"

namespace willfit::megatron {

// One GPTModel: some layers in a row, with the embedding if they are the first and the loss if they are the last.
class Chunk final : public Module {
 public:
  struct Span {
    int64_t first_layer = 0;
    int64_t layers = 0;
    bool is_first = false;
    bool is_last = false;
  };

  Chunk(Rank& rank, const Span& layers);

  const Span span;

 protected:
  // From token ids or the last stage's hidden states, to hidden states or the loss.
  Tensor forward(const Tensor& input, Pass& pass) override;

 private:
  void add_tower(const Architecture::Vision& vision);
  void add_head(int64_t vocabulary);
  Tensor score(const Tensor& hidden, Pass& pass) const;
  void look_at_images(Pass pass) const;
  Tensor embed(const Tensor& ids, const Pass& pass) const;
  Tensor run_layers(const Tensor& input, Pass& pass);

  Rank& rank_;
  Tensor words_;
  Tensor positions_;
  Tensor angles_;
  std::vector<Module*> tower_;
  std::vector<Module*> layers_;
  std::vector<Module*> drafts_;
  Module* final_norm_ = nullptr;
  Module* head_ = nullptr;
};

struct LayerKind {
  bool is_sparse = false;
  bool recurs = false;

  auto operator<=>(const LayerKind&) const = default;
};
LayerKind kind_of(const Architecture& model, int64_t layer);

// The chunks of one pipeline stage.
std::vector<Chunk::Span> spans_of(const Options& options, int64_t stage);

enum class Among : uint8_t { all, trained };

// Of the whole model, with its padded vocabulary.
int64_t count_parameters(Runtime& runtime, const Architecture& model, Options options, Among among = Among::all);

}  // namespace willfit::megatron

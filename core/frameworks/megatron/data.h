// Megatron-Core's GPTDataset and its loaders, as Megatron-LM and NeMo set them up.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "frameworks/reader.h"

namespace willfit {

// Pairs of .bin and .idx files, and how they are mixed.
struct MegatronBlend {
  std::vector<std::string> prefixes;
  std::vector<double> weights;  // empty where none are given
  Named setting;
};

// From words as Megatron takes them: "a b", or "0.7 a 0.3 b".
MegatronBlend parse_blend(const std::vector<std::string>& words, const Named& setting);

struct MegatronData {
  Version core;  // of megatron-core

  // One blend that `split` divides, or else one each for training, validation and testing. All may be empty.
  MegatronBlend blend;
  std::string split;  // as written: "969,30,1"
  Named split_setting;
  std::array<MegatronBlend, 3> blend_per_split;
  bool mock = false;

  // For training, validation and testing, over the whole run. Nothing means one epoch.
  std::array<std::optional<int64_t>, 3> samples;
  int64_t sequence_length = 0;
  int64_t micro_batch_size = 1;
  int64_t vocabulary = 0;
  std::string cache_folder;
  bool creates_attention_mask = false;
  bool resets_masks = false;  // any of reset_position_ids, reset_attention_mask and eod_mask_loss
  bool defers_mapping = false;

  int64_t ranks_with_loader = 1;  // on the fullest node
  int64_t workers = 0;
  Named workers_setting;
  StartMethod start = StartMethod::fork;
  // Where `start` is not fork: a sentence or two on what to change so that it is, since no setting does it.
  std::string way_to_fork;
  bool persistent = false;
  bool pins = true;
  bool starts_test_loader = false;  // before training, with the other two
};

// Fills the job's loaders. The counts come from the .idx files where they are there, else from the request.
void read_megatron_data(Reader& reader, const MegatronData& data);

}  // namespace willfit

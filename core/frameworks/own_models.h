// torchtune and torchtitan write their models themselves, and name them by a function or a flavour.
#pragma once

#include <string>
#include <string_view>

#include "frameworks/reader.h"

namespace willfit {

// A decoder with rotary attention and gated MLPs.
struct OwnShapes {
  std::string_view type;  // transformers' family with the same layers
  int64_t vocabulary = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t positions = 0;
  bool tied_head = false;
  int64_t head_width = 0;  // 0: hidden / heads
};

// `further` has other keys of that family's config.json.
Architecture own_architecture(const OwnShapes& shapes, const std::string& where, const Value::Map& further = {});

// Those of the model that --model names.
OwnShapes shapes_of_given_model(Reader& reader);

// What both have in common: SDPA over repeated heads, and a table of rotations.
ModelCode own_model_code(ModelCode::Rotation rotation);

}  // namespace willfit

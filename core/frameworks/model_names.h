// What a quantised model's name says about it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frameworks/reader.h"
#include "settings/model_lookup.h"

namespace willfit {

std::string capitals(std::string name);

// The known model that a name such as "qwen2.5-14b-instruct-q4_k_m.gguf" is a copy of.
std::optional<FoundModel> model_named_in(const std::string& name, Sources& sources);

// The mix that llama-quantize knows, or nothing. `is_exact` is false for a recipe that builds on it, such as Q4_K_XL.
struct NamedMix {
  std::string name;
  bool is_exact = true;
};
std::optional<NamedMix> mix_named_in(const std::string& name);

// A model of Ollama's library, by "NAME" or "NAME:TAG": a known model's name, and the mix that its tag has.
struct LibraryModel {
  std::string model;
  std::string mix;
};
std::optional<LibraryModel> library_model(const std::string& name);
// The other way: "NAME:TAG", for a model that the library has.
std::optional<std::string> library_name_of(const std::string& model);

// Its shapes, whatever it was quantised by.
Architecture architecture_of(const FoundModel& found);

}  // namespace willfit

#include "models/parameter_names.h"

#include <algorithm>

#include "base/text.h"
#include "models/blocks/vision.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

// Without the modules that only wrap.
std::string_view bare_path(std::string_view path) {
  while (!path.empty()) {
    const size_t end = std::min(path.find('.'), path.size());
    if (!has_word("model base_model language_model transformer", path.substr(0, end))) break;
    path.remove_prefix(std::min(end + 1, path.size()));
  }
  return path;
}

}  // namespace

ParameterNames::ParameterNames(const Architecture& architecture, const ModelCode& code) {
  Device device(largest_size);
  Context context(device, {}, nullptr);
  Runtime runtime(context);
  const Blueprint plan{architecture, code, DType::float32, runtime};
  CausalLm model(plan);
  size_t embedding = 0;
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    if (&slot == &model.input_embedding) {
      input_embedding = path;
      embedding = names_.size();
    }
    for (const Parameter& parameter : slot->parameters) {
      if (parameter.kind == Parameter::Kind::buffer) continue;
      std::string name = parameter.name.empty() ? std::string(path) : text("{}.{}", path, parameter.name);
      const bool is_tied = parameter.kind == Parameter::Kind::tied;
      sorted_.emplace_back(std::string(bare_path(name)) + '.', is_tied ? embedding : names_.size());
      if (!is_tied) names_.push_back(std::move(name));
    }
  });
  std::ranges::sort(sorted_);
}

std::vector<size_t> ParameterNames::below(std::string_view path) const {
  std::string start(bare_path(path));
  std::vector<size_t> found;
  if (start.empty()) {
    const bool is_language = path.find("language_model") != std::string_view::npos;
    for (size_t i = 0; i < names_.size(); ++i) {
      const bool is_head =
          bare_path(names_[i]).size() == names_[i].size() && names_[i].find("layers") == std::string::npos;
      if (path.empty() || (!is_head && !(is_language && is_vision(names_[i])))) found.push_back(i);
    }
    return found;
  }
  start += '.';
  for (auto entry = std::ranges::lower_bound(sorted_, std::pair{start, size_t{0}});
       entry != sorted_.end() && entry->first.starts_with(start); ++entry) {
    found.push_back(entry->second);
  }
  // Fused experts stand for those that an older release keeps in a module each.
  const size_t experts = path.find(".experts.");
  if (found.empty() && experts != std::string_view::npos) return below(path.substr(0, experts + 8));
  std::ranges::sort(found);
  return found;
}

int64_t ParameterNames::length_of(std::string_view path) const {
  if (path.ends_with("experts")) return 0;
  int64_t length = 0;
  while (!below(text("{}.{}", path, length)).empty()) ++length;
  return length;
}

std::string ParameterNames::name_within(size_t index, std::string_view path) const {
  const std::string& name = names_[index];
  const std::string_view start = bare_path(path);
  if (start.empty()) return path.empty() ? name : std::string(bare_path(name));
  const std::string_view bare = bare_path(name);
  return bare.starts_with(start) && bare.size() > start.size() ? std::string(bare.substr(start.size() + 1)) : "weight";
}

}  // namespace willfit

#include "models/packing.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/pattern.h"
#include "base/text.h"
#include "models/blocks/vision.h"

namespace willfit {
namespace {

// Checkpoints name modules as the release that wrote them did. Each row adds a spelling to those made so far.
constexpr auto older_spellings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"experts.gate_up_proj", "experts.0.gate_proj"},
    {"experts.up_proj", "experts.0.up_proj"},
    {"experts.down_proj", "experts.0.down_proj"},
    {"mlp.experts.0.gate_proj", "block_sparse_moe.experts.0.w1"},
    {"mlp.experts.0.down_proj", "block_sparse_moe.experts.0.w2"},
    {"model.layers.", "backbone.layers."},
    {"model.language_model.", "language_model.model."},
    {"model.language_model.", "model."},
    {"model.vis", "vis"},
    {"model.multi_modal_projector", "multi_modal_projector"},
    {"lm_head", "language_model.lm_head"},
});

std::vector<std::string> spellings_of(const std::string& path) {
  std::vector<std::string> spellings{path};
  for (const auto& [today, before] : older_spellings) {
    for (size_t i = 0, count = spellings.size(); i < count; ++i) {
      const size_t at = spellings[i].find(today);
      if (at != std::string::npos) spellings.push_back(std::string(spellings[i]).replace(at, today.size(), before));
    }
  }
  return spellings;
}

// The experts of a layer are stored alike, so the first stands for all.
std::string with_first_expert(std::string_view path) {
  constexpr std::string_view experts = ".experts.";
  std::string result(path);
  const size_t at = path.find(experts);
  if (at == std::string_view::npos) return result;
  const size_t start = at + experts.size();
  const size_t end = std::min(path.find_first_not_of("0123456789", start), path.size());
  return end > start ? result.replace(start, end - start, "0") : result;
}

bool is_layers_linear(std::string_view path) {
  const bool is_router = path.ends_with(".gate") || path.ends_with("router") || path.ends_with("shared_expert_gate") ||
                         path.ends_with("router.layer") || path.ends_with("router.proj");
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  return !is_router && !is_vision(path) && std::ranges::any_of(path, is_digit);
}

// Whether the glob covers the path, or a module above it.
bool glob_covers(std::string_view glob, std::string_view path) {
  size_t star = std::string_view::npos;
  size_t resume = 0;
  for (size_t g = 0, p = 0;;) {
    if (g == glob.size() && (p == path.size() || path[p] == '.')) return true;
    if (g < glob.size() && glob[g] == '*') {
      star = ++g;
      resume = p;
    } else if (g < glob.size() && p < path.size() && glob[g] == path[p]) {
      ++g;
      ++p;
    } else if (star != std::string_view::npos && resume < path.size()) {
      g = star;
      p = ++resume;
    } else {
      return false;
    }
  }
}

class ModuleNames {
 public:
  explicit ModuleNames(const std::vector<std::string>& written) {
    for (const std::string& name : written) {
      if (name.starts_with("re:")) {
        patterns_.emplace_back(name.substr(3));
      } else if (name.find('*') != std::string::npos) {
        globs_.push_back(name);
      } else {
        plain_.insert(name);
      }
    }
  }

  bool include(const std::string& path) const {
    return has_pieces_of(path) ||
           std::ranges::any_of(globs_, [&](const std::string& glob) { return glob_covers(glob, path); }) ||
           std::ranges::any_of(patterns_, [&](const Pattern& pattern) { return pattern.matches_start(path); });
  }

 private:
  bool has_pieces_of(std::string_view path) const {
    for (size_t start = 0; start < path.size(); start = std::min(path.find('.', start), path.size()) + 1) {
      for (size_t end = start; end < path.size();) {
        end = std::min(path.find('.', end + 1), path.size());
        if (plain_.contains(path.substr(start, end - start))) return true;
      }
    }
    return false;
  }

  std::set<std::string, std::less<>> plain_;
  std::vector<std::string> globs_;
  std::vector<Pattern> patterns_;
};

void add_bitsandbytes_scales(const WeightFormat& format, const Shape& weight, std::vector<StoredTensor>& tensors) {
  if (format.bits == 8) {
    tensors.push_back({"SCB", {{weight.elements() / weight[-1]}, DType::float32}});
    return;
  }
  const int64_t scales = ceil_div(weight.elements(), 64);
  tensors.push_back({"absmax", {{scales}, format.double_quantization ? DType::uint8 : DType::float32}});
  tensors.push_back({"code", {{16}, DType::float32}});
  if (!format.double_quantization) return;
  tensors.push_back({"offset", {{1}, DType::float32}});
  tensors.push_back({"state2.absmax", {{ceil_div(scales, 256)}, DType::float32}});
  tensors.push_back({"state2.code", {{256}, DType::float32}});
}

}  // namespace

std::vector<StoredTensor> stored_tensors(const WeightFormat& format, const Shape& weight) {
  const int64_t in = weight[-1];
  std::vector<StoredTensor> tensors{{"weight", {weight.with(-1, ceil_div(in * format.bits, 8)), DType::uint8}}};
  if (format.kind == WeightFormat::Kind::bitsandbytes) {
    add_bitsandbytes_scales(format, weight, tensors);
    return tensors;
  }
  const auto blocks = [](int64_t size, int64_t block) { return block > 0 ? ceil_div(size, block) : 1; };
  const Shape grid = weight.with(-1, blocks(in, format.group)).with(-2, blocks(weight[-2], format.rows));
  const Shape one_each = weight.with(-1, 1).with(-2, 1);
  tensors.push_back({"scales", {grid, format.scales}});
  if (format.zero_points) {
    tensors.push_back({"zero_points", {grid.with(-2, ceil_div(grid[-2] * format.bits, 8)), DType::uint8}});
  }
  if (format.group_indexes) tensors.push_back({"g_idx", {weight.with(-2, 1), DType::int32}});
  if (format.kind == WeightFormat::Kind::nvfp4) tensors.push_back({"global_scale", {one_each, DType::float32}});
  if (format.static_activations) tensors.push_back({"input_scale", {one_each, DType::float32}});
  return tensors;
}

int64_t stored_bytes(const WeightFormat& format, const Shape& weight) {
  int64_t bytes = 0;
  for (const StoredTensor& tensor : stored_tensors(format, weight)) bytes = checked_sum(bytes, tensor.layout.bytes());
  return bytes;
}

// Every simulation asks about the same paths, and a plan runs them side by side.
struct Packing::Matcher {
  std::vector<ModuleNames> names;  // for each rule
  std::mutex mutex;
  std::map<std::string, size_t> rule_of;
};

Packing::Packing(std::string method_name, std::string place, std::vector<Rule> all_rules, bool float8_cache)
    : method(std::move(method_name)),
      where(std::move(place)),
      rules(std::move(all_rules)),
      has_float8_cache(float8_cache),
      matcher_(std::make_shared<Matcher>()) {
  try {
    for (const Rule& rule : rules) matcher_->names.emplace_back(rule.modules);
  } catch (const BadInput& error) {
    throw BadInput(text("quantization_config: {}", error.what()), where);
  }
}

const WeightFormat* Packing::format_of(std::string_view path) const {
  const std::scoped_lock lock(matcher_->mutex);
  const auto [entry, is_new] = matcher_->rule_of.try_emplace(with_first_expert(path), 0);
  size_t& index = entry->second;
  if (is_new) {
    const std::vector<std::string> spellings = spellings_of(entry->first);
    const auto is_named = [&](const std::string& spelling) { return matcher_->names[index].include(spelling); };
    while (index < rules.size() &&
           !(rules[index].modules.empty() ? is_layers_linear(path) : std::ranges::any_of(spellings, is_named))) {
      ++index;
    }
  }
  return index < rules.size() && rules[index].packs ? &rules[index].format : nullptr;
}

const WeightFormat& Packing::usual_format() const {
  const auto usual = std::ranges::find_if(rules, [](const Rule& rule) { return rule.packs && rule.modules.empty(); });
  return (usual != rules.end() ? usual : std::ranges::find_if(rules, &Rule::packs))->format;
}

std::string Packing::description() const {
  const WeightFormat& format = usual_format();
  if (method == "gptq" || method == "awq") return text("{}-bit {}", format.bits, method == "gptq" ? "GPTQ" : "AWQ");
  switch (format.kind) {
    case WeightFormat::Kind::float8: return "FP8";
    case WeightFormat::Kind::mxfp4: return "MXFP4";
    case WeightFormat::Kind::nvfp4: return "NVFP4";
    default: return text("{}-bit {}", format.bits, method);
  }
}

}  // namespace willfit

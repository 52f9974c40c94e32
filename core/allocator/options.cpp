#include "allocator/options.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

struct Option {
  std::string name;
  std::string value;
  std::string where;

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw BadInput(text("the allocator option {} must be {}, not '{}'", name, wanted, value), where);
  }

  int64_t megabytes(int64_t least) const {
    const auto number = parse_number(value);
    if (!number || *number < static_cast<double>(least) || *number > 1e9) refuse(text("{} or more", least));
    return static_cast<int64_t>(*number) * MiB;
  }

  double share() const {
    const auto number = parse_number(value);
    if (!number || *number <= 0 || *number > 1) refuse("between 0 and 1");
    return *number;
  }

  int64_t power_of_two(std::string_view written) const {
    const double number = parse_number(written).value_or(-1);
    if (number < 0 || number > 1e9 || std::popcount(static_cast<uint64_t>(number)) > 1) refuse("made of powers of two");
    return static_cast<int64_t>(number);
  }
};

std::vector<Option> split_options(std::string_view written, const std::string& where) {
  std::vector<Option> options;
  for (const std::string& piece : split(written, ",")) {
    if (!options.empty() && options.back().value.starts_with('[') && !options.back().value.ends_with(']')) {
      options.back().value += "," + piece;
      continue;
    }
    const size_t colon = piece.find(':');
    if (colon == std::string::npos) throw BadInput(text("the allocator option '{}' must be name:value", piece), where);
    options.push_back({std::string(trim(piece.substr(0, colon))), std::string(trim(piece.substr(colon + 1))), where});
  }
  return options;
}

// "4" is for every size. In "[256:1,512:2,>:4]" the first entry also covers the octaves below it.
std::array<int64_t, 16> parse_divisions(const Option& option) {
  std::array<int64_t, 16> divisions{};
  if (!option.value.starts_with('[')) {
    divisions.fill(option.power_of_two(option.value));
    return divisions;
  }
  const auto words = split(option.value, "[]:,");
  if (words.size() % 2 != 0) option.refuse("a list such as [256:1,512:2,>:4]");
  size_t next = 0;
  for (size_t i = 0; i < words.size(); i += 2) {
    const int64_t count = option.power_of_two(words[i + 1]);
    size_t octave = divisions.size() - 1;
    if (words[i] != ">") {
      octave = std::min<size_t>(octave, std::countr_zero(static_cast<uint64_t>(option.power_of_two(words[i]))));
    }
    const size_t first = i == 0 || words[i] == ">" ? next : octave;
    for (size_t j = first; j <= octave; ++j) divisions[j] = count;
    next = octave + 1;
  }
  return divisions;
}

}  // namespace

AllocatorOptions parse_allocator_options(std::string_view written, const std::string& where,
                                         std::vector<std::string>& unmodelled) {
  AllocatorOptions options;
  for (const Option& option : split_options(written, where)) {
    if (option.name == "expandable_segments") {
      if (option.value != "True" && option.value != "False") option.refuse("True or False");
      options.expandable_segments = option.value == "True";
    } else if (option.name == "max_split_size_mb") {
      options.max_split_size = option.megabytes(20);
    } else if (option.name == "max_non_split_rounding_mb") {
      options.max_non_split_rounding = option.megabytes(20);
    } else if (option.name == "large_segment_size_mb") {
      options.large_segment_size = option.megabytes(11);
    } else if (option.name == "garbage_collection_threshold") {
      options.garbage_collection_threshold = option.share();
    } else if (option.name == "per_process_memory_fraction") {
      options.memory_fraction = option.share();
    } else if (option.name == "roundup_power2_divisions") {
      options.power2_divisions = parse_divisions(option);
    } else if (option.name == "backend") {
      if (option.value == "cudaMallocAsync") throw NotModelled("the cudaMallocAsync allocator is not modelled", where);
      if (option.value != "native") option.refuse("native or cudaMallocAsync");
    } else if (!option.name.starts_with("pinned_")) {  // those are about host memory
      unmodelled.push_back(text("the allocator option {}", option.name));
    }
  }
  return options;
}

int64_t parse_blas_workspace(std::string_view written) {
  const auto words = split(written, ":");
  double kib = 0;
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    kib += parse_number(words[i]).value_or(0) * parse_number(words[i + 1]).value_or(0);
  }
  return kib > 0 && kib < 1e12 ? std::llround(kib) * KiB : 0;
}

}  // namespace willfit

#include "diagnose/growth.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"

namespace willfit {
namespace {

constexpr size_t longest_line = 600;
constexpr size_t most_series = 2000;

struct Series {
  std::string name;
  bool on_host = false;
  bool is_peak = false;
  size_t first_line = 0;
  std::vector<double> readings;
};

using AllSeries = std::map<std::string, Series>;

bool ends_with_any(std::string_view written, std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(ends, [&](std::string_view end) { return written.ends_with(end); });
}

// The last few words before a number, as far as they are its own.
std::string_view name_before(std::string_view words) {
  constexpr size_t longest = 40;
  words = words.substr(0, words.find_last_not_of(" :='\"") + 1);
  words.remove_prefix(words.find_last_of(",;|]{") + 1);
  return trim(words.substr(words.size() - std::min(words.size(), longest)));
}

bool names_use(std::string_view name) {
  if (holds_any(name, "free|avail|total|reserved|cache|percent|util|tried|limit|size|remaining|time|retries"))
    return false;
  return name == "ma" || name.ends_with(" ma") || holds_any(name, "alloc|mem|rss|vram|used") || has_word(name, "ram");
}

// A size that the words after it, or a device before it, make one of memory in use. The slash is nvidia-smi's.
bool is_size_in_use(std::string_view name, std::string_view rest) {
  rest = trim(rest);
  const size_t unit = rest.substr(0, 3).find('b');
  if (unit == npos || !has_word("gb gib mb mib", rest.substr(0, unit + 1))) return false;
  rest = trim(rest.substr(unit + 1));
  return rest.starts_with("allocated") || rest.starts_with("used") || rest.starts_with("in use") ||
         rest.starts_with("/ ") || ends_with_any(name, {"gpu", "cuda"});
}

// A series is one place in lines that differ only in their numbers. Those of a card, a rank or a layer count as words.
void add_readings(std::string_view written, std::string key, size_t line, AllSeries& all) {
  struct Reading {
    std::string_view name;
    double value;
    size_t place;
  };
  std::vector<Reading> found;
  for (std::string_view rest = written; !rest.empty();) {
    const std::string_view words = rest.substr(0, std::ranges::find_if(rest, is_digit) - rest.begin());
    rest.remove_prefix(words.size());
    const auto number = take_number(rest);
    if (!number) break;
    std::ranges::copy_if(words, std::back_inserter(key), is_letter);
    const std::string_view name = name_before(words);
    const bool is_use = names_use(name) && !rest.starts_with('%');
    const bool is_size = !holds_any(name, "free|avail|total|reserved") && is_size_in_use(name, rest);
    if (!is_size && ends_with_any(name, {"gpu", "rank", "device", "cuda", "layer", "block", "shard"})) {
      key += text("{}", *number);
    } else if (is_use || is_size) {
      found.push_back({name.empty() ? "used" : name, *number, key.size()});
    }
  }
  for (const auto& [name, value, place] : found) {
    const std::string own = key.substr(0, place);
    if (all.size() >= most_series && !all.contains(own)) continue;
    const bool on_host = holds_any(name, "cpu|rss|host|system|virtual") || has_word(name, "ram");
    const Series fresh{std::string(name), on_host, holds_any(name, "max|peak"), line, {}};
    all.try_emplace(own, fresh).first->second.readings.push_back(value);
  }
}

}  // namespace

bool keeps_rising(const std::vector<double>& readings) {
  constexpr size_t parts = 4;
  if (readings.size() < parts) return false;
  std::array<double, parts> floors{};
  for (size_t i = 0; i < parts; ++i) {
    const auto at = [&](size_t part) {
      return readings.begin() + static_cast<ptrdiff_t>(part * readings.size() / parts);
    };
    floors[i] = *std::min_element(at(i), at(i + 1));
  }
  const double rise = floors.back() - floors.front();
  for (size_t i = 1; i < parts; ++i) {
    if (floors[i] - floors[i - 1] < rise / 10) return false;
  }
  return rise > floors.back() / 20;
}

std::vector<Growth> find_growth(const Log& log, size_t end) {
  AllSeries all;
  std::string title;  // DeepSpeed prints the place in one line and its figures in the next two
  for (size_t i = 0; i < end; ++i) {
    const Log::Line& line = log.lines()[i];
    if (line.text.size() > longest_line) continue;
    // nvidia-smi gives a card's number in the line above its memory.
    const std::string card = i > 0 && line.text.ends_with('|') ? log.lines()[i - 1].text.substr(0, 6) : "";
    const std::string written = lower(line.text);
    const bool by_deepspeed = holds_any(written, "max_ma |cpu virtual memory");
    if (!by_deepspeed) title.assign(line.body());
    if (!holds_any(written, "alloc|mem|max_ma |rss|ram|used|in use|gpu|cuda|mib / ") ||
        holds_any(written, "loading|buffer|load_tensors|download|b/s"))
      continue;
    std::erase_if(title, is_digit);
    add_readings(written, by_deepspeed ? title : card, i, all);
  }

  std::vector<Growth> found;
  for (const bool on_host : {false, true}) {
    const Series* best = nullptr;
    for (const auto& [key, series] : all) {
      // A peak can only rise, so it takes more readings to mean something.
      const bool counts = series.on_host == on_host && (!series.is_peak || series.readings.size() >= 12);
      if (counts && keeps_rising(series.readings) && (!best || series.readings.size() > best->readings.size()))
        best = &series;
    }
    if (!best) continue;
    const std::vector<double>& values = best->readings;
    const size_t last = values.size() - 1;
    found.push_back({on_host, text("From {} on, the figure after `{}` keeps rising: {:.5g}, {:.5g}, {:.5g}, {:.5g}.",
                                   log.where(best->first_line), best->name, values[0], values[last / 3],
                                   values[2 * last / 3], values[last])});
  }
  return found;
}

}  // namespace willfit

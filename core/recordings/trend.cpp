#include "recordings/trend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/bytes.h"
#include "base/text.h"
#include "recordings/fields.h"

namespace willfit::recordings {
namespace {

constexpr size_t most_floors = 1024;
constexpr size_t slices = 5;
constexpr double shortest_window = 2;
constexpr int64_t least_rise = 16 * MiB;
constexpr int most_windows = 6;

}  // namespace

std::optional<double> Rise::seconds_left() const {
  return room ? std::optional(static_cast<double>(*room) / bytes_per_second) : std::nullopt;
}

bool Rise::has_limit_in_sight() const {
  const auto left = seconds_left();
  return left && *left <= seconds * (is_long() ? 100 : 2);
}

std::string Rise::describe(std::string_view what) const {
  const auto [span, unit] = seconds < 60                   ? std::pair(1, "a second")
                            : bytes_per_second * 60 >= MiB ? std::pair(60, "a minute")
                                                           : std::pair(3600, "an hour");
  return text("{} grew by {} {} over {}", what, format_bytes(std::llround(bytes_per_second * span)), unit,
              format_seconds(seconds));
}

// Each fifth of the window must lie above the one before, and the last step must not be fading as a warm-up's does.
std::optional<Rise> Trend::rise_over(double window, double now) const {
  constexpr int64_t unseen = std::numeric_limits<int64_t>::max();
  std::array<Floor, slices> lowest{};
  lowest.fill({.bytes = unseen});
  for (size_t i = floors_.size(); i-- > 0;) {
    if (floors_[i].seconds <= now - window) break;
    const auto age = static_cast<size_t>((now - floors_[i].seconds) / window * slices);
    Floor& low = lowest[slices - 1 - std::min(age, slices - 1)];
    if (floors_[i].bytes <= low.bytes) low = floors_[i];
  }
  const int64_t risen = lowest.back().bytes - lowest.front().bytes;
  if (std::ranges::count(lowest, unseen, &Floor::bytes) > 0 || risen < least_rise) return std::nullopt;
  const int64_t step = risen / static_cast<int64_t>(slices - 1);
  for (size_t i = 1; i < slices; ++i) {
    if (lowest[i].bytes - lowest[i - 1].bytes < step / (i == slices - 1 ? 2 : 4)) return std::nullopt;
  }
  // A cycle, such as an epoch, rises too, but only to where it has been before.
  const auto was_as_high = [&](const Floor& old) {
    return old.seconds > now / 2 && old.seconds <= now - window && old.bytes >= lowest.back().bytes;
  };
  if (std::ranges::any_of(floors_, was_as_high)) return std::nullopt;
  const double rate = static_cast<double>(risen) / (lowest.back().seconds - lowest.front().seconds);
  return Rise{.until = now, .seconds = window, .bytes_per_second = rate};
}

bool Trend::add(double seconds, int64_t bytes, std::optional<int64_t> room) {
  if (!floors_.empty() && seconds < floors_.back().seconds + bucket_seconds_) {
    floors_.back().bytes = std::min(floors_.back().bytes, bytes);
    return false;
  }
  if (floors_.size() == most_floors) {
    for (size_t i = 0; i < most_floors / 2; ++i) {
      floors_[i] = {floors_[2 * i].seconds, std::min(floors_[2 * i].bytes, floors_[2 * i + 1].bytes)};
    }
    floors_.resize(most_floors / 2);
    bucket_seconds_ = (seconds - floors_.front().seconds) / static_cast<double>(floors_.size());
  }
  floors_.push_back({seconds, bytes});

  // The longest window that shows a rise: the last half of the run, its last quarter, and so on.
  std::optional<Rise> rise;
  for (int halvings = 1; !rise && halvings <= most_windows; ++halvings) {
    const double window = std::ldexp(seconds, -halvings);
    if (window >= shortest_window) rise = rise_over(window, seconds);
  }
  if (!rise) return false;
  rise->bytes = bytes;
  rise->room = room;
  rise_ = rise;
  const double left = rise->seconds_left().value_or(0);
  if (!rise->has_limit_in_sight() || (warned_at_ && (left > *warned_at_ / 10 || *warned_at_ < 60))) return false;
  warned_at_ = left;
  return true;
}

std::optional<Rise> Trend::rise_near(double seconds) const {
  if (!rise_ || seconds - rise_->until > std::max(rise_->seconds / 4, 1.5)) return std::nullopt;
  const double share = rise_->bytes_per_second * rise_->seconds / std::max(static_cast<double>(rise_->bytes), 1.0);
  return share >= (rise_->is_long() ? 0.01 : 0.25) || rise_->has_limit_in_sight() ? rise_ : std::nullopt;
}

}  // namespace willfit::recordings

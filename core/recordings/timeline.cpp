#include "recordings/timeline.h"

#include <algorithm>
#include <cmath>

namespace willfit::recordings {
namespace {

constexpr size_t most_moments = 240;

Moment highest_of(Moment first, const Moment& second) {
  if (second.host.total() > first.host.total()) first.host = second.host;
  for (const auto figure : {&Moment::shm, &Moment::gpu_total, &Moment::gpu_reserved, &Moment::gpu_allocated}) {
    first.*figure = std::max(first.*figure, second.*figure);
  }
  return first;
}

}  // namespace

void Timeline::add(const Moment& moment) {
  if (!moments_.empty() && moment.seconds < moments_.back().seconds + step_seconds_) {
    moments_.back() = highest_of(moments_.back(), moment);
    return;
  }
  if (moments_.size() == most_moments) {
    for (size_t i = 0; i < most_moments / 2; ++i) moments_[i] = highest_of(moments_[2 * i], moments_[2 * i + 1]);
    moments_.resize(most_moments / 2);
    step_seconds_ = moment.seconds / static_cast<double>(moments_.size());
  }
  moments_.push_back(moment);
}

Value Timeline::to_value() const {
  Value::List seconds;
  for (const Moment& moment : moments_) seconds.emplace_back(std::round(moment.seconds * 100) / 100);
  const auto of_host = [&](int64_t HostUse::* part) {
    Value::List list;
    for (const Moment& moment : moments_) list.emplace_back(moment.host.*part);
    return list;
  };
  const auto of = [&](int64_t Moment::* figure) {
    Value::List list;
    for (const Moment& moment : moments_) list.emplace_back(moment.*figure);
    return list;
  };
  Value gpu;
  if (std::ranges::any_of(moments_, [](const Moment& moment) { return moment.gpu_total > 0; })) {
    gpu = Value::Map{{"total", of(&Moment::gpu_total)},
                     {"reserved", of(&Moment::gpu_reserved)},
                     {"allocated", of(&Moment::gpu_allocated)}};
  }
  return Value::Map{{"seconds", seconds},
                    {"host", Value::Map{{"ranks", of_host(&HostUse::ranks)},
                                        {"workers", of_host(&HostUse::workers)},
                                        {"others", of_host(&HostUse::others)},
                                        {"shared", of_host(&HostUse::shared)}}},
                    {"shm", of(&Moment::shm)},
                    {"gpu", gpu}};
}

}  // namespace willfit::recordings

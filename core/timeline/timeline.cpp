#include "timeline/timeline.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <tuple>

#include "estimate/breakdown.h"
#include "timeline/history.h"

namespace willfit {
namespace {

// Numbers keys in the order in which they first come.
template <typename Key>
class Numbering {
 public:
  // The number, and whether it is new.
  std::pair<int32_t, bool> of(Key key) {
    const auto [entry, is_new] = numbers_.try_emplace(std::move(key), static_cast<int32_t>(numbers_.size()));
    return {entry->second, is_new};
  }

 private:
  std::map<Key, int32_t> numbers_;
};

// Sorts allocations into groups, and groups into blocks of one size.
class Sorter {
 public:
  struct Sorted {
    int32_t block = 0;
    int32_t layer = -1;
  };

  explicit Sorter(const Trace& trace) : trace_(trace) {}

  Sorted sort(const Trace::Allocation& tensor) {
    const Name& name = name_for(tensor.label);
    GroupKey key{name.number, static_cast<int64_t>(tensor.dtype), static_cast<int64_t>(tensor.label.part)};
    std::ranges::copy(tensor.shape, key.end() - Shape::max_rank);
    const auto [group, is_new_group] = group_numbers_.of(key);
    if (is_new_group) {
      groups.emplace_back(Value::List{name.general, Value::List(tensor.shape.begin(), tensor.shape.end()),
                                      name_of(tensor.dtype), name_of(tensor.label.part)});
    }
    const auto [block, is_new_block] = block_numbers_.of({group, tensor.bytes});
    if (is_new_block) blocks.emplace_back(Value::List{group, tensor.bytes});
    return {block, name.layer};
  }

  Value::List groups;
  Value::List blocks;

 private:
  using GroupKey = std::array<int64_t, 3 + Shape::max_rank>;

  struct Name {
    std::string general;
    int32_t number = 0;
    int32_t layer = -1;
  };

  const Name& name_for(const Label& label) {
    const auto [entry, is_new] = names_.try_emplace({label.owner, label.op, label.gradient});
    Name& name = entry->second;
    if (!is_new) return name;
    const std::string full = trace_.name_of(label);
    name.general = without_numbers(full);
    name.number = name_numbers_.of(name.general).first;
    if (const size_t star = name.general.find('*'); star != std::string::npos) {
      std::from_chars(full.data() + star, full.data() + full.size(), name.layer);
    }
    return name;
  }

  const Trace& trace_;
  std::map<std::tuple<int32_t, const char*, bool>, Name> names_;
  Numbering<std::string> name_numbers_;
  Numbering<GroupKey> group_numbers_;
  Numbering<std::pair<int32_t, int64_t>> block_numbers_;
};

// What the allocator's counters read, moment by moment.
class Counters {
 public:
  explicit Counters(const Trace& trace) : trace_(trace) {
    const auto& marks = trace.marks();
    const auto update = std::ranges::find(marks, std::string_view("after the update"), &Trace::Mark::name);
    if (update != marks.end()) first_step_end_ = update->count;
  }

  void follow(const Happening& happening) {
    if (happening.kind == Happening::Kind::reserve) {
      reserved_ += trace_.reservations()[happening.index].bytes;
      return;
    }
    const Trace::Allocation& tensor = trace_.allocations()[happening.index];
    const int64_t change = happening.kind == Happening::Kind::allocate ? tensor.bytes : -tensor.bytes;
    allocated_ += change;
    if (tensor.address < 0) reserved_ += change;
    if (happening.kind == Happening::Kind::allocate) read(happening.index);
  }

  Value first_step() const {
    if (first_step_end_ == 0) return {};
    return Value::Map{{"peak_allocated_bytes", first_step_allocated_}, {"peak_reserved_bytes", first_step_reserved_}};
  }

  Value::List reserved;
  int64_t peak_allocated = 0;

 private:
  void read(int32_t moment) {
    if (reserved_ != last_read_) reserved.emplace_back(Value::List{moment, reserved_});
    last_read_ = reserved_;
    peak_allocated = std::max(peak_allocated, allocated_);
    if (moment >= first_step_end_) return;
    first_step_allocated_ = peak_allocated;
    first_step_reserved_ = std::max(first_step_reserved_, reserved_);
  }

  const Trace& trace_;
  int32_t first_step_end_ = 0;
  int64_t allocated_ = 0;
  int64_t reserved_ = 0;
  int64_t last_read_ = -1;
  int64_t first_step_allocated_ = 0;
  int64_t first_step_reserved_ = 0;
};

Value::List phase_changes(const Trace& trace) {
  Value::List changes;
  const auto& tensors = trace.allocations();
  for (int32_t i = 0; i < trace.count(); ++i) {
    if (i == 0 || tensors[i].phase != tensors[i - 1].phase)
      changes.emplace_back(Value::List{i, name_of(tensors[i].phase)});
  }
  return changes;
}

}  // namespace

Timeline make_timeline(const TracedCard& card) {
  const Trace& trace = card.trace;
  Timeline timeline;
  Sorter sorter(trace);
  Counters counters(trace);
  std::vector<int32_t> block_of;
  for (const Happening& happening : history_of(trace)) {
    counters.follow(happening);
    if (happening.kind == Happening::Kind::release) timeline.events.push_back(~block_of[happening.index]);
    if (happening.kind != Happening::Kind::allocate) continue;
    const Sorter::Sorted sorted = sorter.sort(trace.allocations()[happening.index]);
    block_of.push_back(sorted.block);
    timeline.events.push_back(sorted.block);
    timeline.layers.push_back(sorted.layer);
  }
  const auto& refusal = trace.refusal();
  timeline.legend = Value::Map{{"label", card.label},
                               {"place", card.place ? Value(*card.place) : Value()},
                               {"capacity_bytes", card.capacity},
                               {"in_use_bytes", card.in_use},
                               {"context_bytes", card.context_bytes},
                               {"peak_allocated_bytes", counters.peak_allocated},
                               {"groups", sorter.groups},
                               {"blocks", sorter.blocks},
                               {"phases", phase_changes(trace)},
                               {"reserved", counters.reserved},
                               {"fails_at", refusal ? Value(std::min(refusal->count, trace.count() - 1)) : Value()},
                               {"first_step", counters.first_step()}};
  return timeline;
}

}  // namespace willfit

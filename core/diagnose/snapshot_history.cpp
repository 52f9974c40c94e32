#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"
#include "diagnose/snapshot.h"
#include "diagnose/stack_rules.h"

namespace willfit {
namespace {

bool is_python(const Frame& frame) { return frame.file.ends_with(".py") || frame.file.starts_with('<'); }

bool is_installed(const Frame& frame) {
  return holds_any(frame.file, "-packages/|/lib/python|/Lib/|<frozen|torchinductor_|/torch/");
}

// "relu" of "at::native::relu(at::Tensor const&)", the outermost op below Python.
std::string op_of(const Traceback& frames) {
  const auto below = std::ranges::find_if(std::views::reverse(frames), is_python).base();
  for (auto frame = below; frame != frames.end(); ++frame) {
    for (const std::string_view start : {"torch::autograd::generated::", "at::_ops::", "at::native::"}) {
      if (!frame->function.starts_with(start)) continue;
      const std::string_view name = std::string_view(frame->function).substr(start.size());
      if (!name.starts_with('(') && !name.starts_with("details"))
        return std::string(name.substr(0, name.find_first_of("(:<")));
    }
  }
  return {};
}

Part part_of(Cause cause) {
  constexpr std::array parts{Part::weights, Part::optimizer, Part::activations,   Part::attention,
                             Part::logits,  Part::kv_cache,  Part::communication, Part::predictions};
  return is_tensors(cause) ? parts[static_cast<size_t>(cause)] : Part::workspace;
}

int sign_of(const std::string& action) {
  return has_word("segment_alloc segment_map", action) ? 1 : (has_word("segment_free segment_unmap", action) ? -1 : 0);
}

class HistoryReader {
 public:
  explicit HistoryReader(const Snapshot& snapshot) : snapshot_(snapshot) {}

  void allocate(int64_t address, int64_t size, int stream, size_t stack) {
    const auto [known, is_new] = kinds_.try_emplace(stack);
    if (is_new) known->second = kind_of(snapshot_.stacks.at(stack));
    Trace::Allocation made = known->second;
    made.requested = made.bytes = round_up(std::max<int64_t>(size, 1), 512);
    if (made.phase != Phase::backward) {
      label_by_size_[made.bytes] = made.label;
    } else if (const auto twin = label_by_size_.find(made.bytes); twin != label_by_size_.end()) {
      made.label = gradient_label(made.label, twin->second);
    }
    made.stream = static_cast<uint8_t>(stream);
    made.address = address;
    release(address);  // a history that was paused may lack the release
    live_[address] = result.trace.add(made);
    allocated_ = checked_sum(allocated_, made.bytes);
    result.allocated.push_back(allocated_);
    result.stacks.push_back(stack);
  }

  void release(int64_t address) {
    if (const auto freed = live_.extract(address)) {
      result.trace.release(freed.mapped());
      allocated_ -= result.trace[freed.mapped()].bytes;
    }
  }

  RecordedTrace result;

 private:
  Trace::Allocation kind_of(const Traceback& frames) {
    Traceback python;
    std::ranges::copy_if(frames, std::back_inserter(python), is_python);
    StackReading reading = read_stack(python);
    // A snapshot has no source lines, so the names of functions and files must do.
    if (!reading.by_task && !reading.by_op) {
      if (mentions(python, "scaled_dot_product_attention>|<eager_attention|<attention>|_attn>", 4) &&
          !mentions(python, "linear.py|flash", 2)) {
        reading.cause = Cause::attention;
      } else if (mentions(python, "adam|optimizer|/optim", 2)) {
        reading = {.phase = Phase::optimizer, .cause = Cause::optimizer};
      }
    }
    // Backward's thread has no Python frames.
    if (python.empty() && mentions(frames, "autograd"))
      reading = {.phase = Phase::backward, .cause = Cause::activations};
    return {.label = {.owner = name_for(site_of(frames)), .part = part_of(reading.cause)},
            .phase = reading.phase.value_or(Phase::forward)};
  }

  int32_t name_for(const std::string& site) {
    const auto [name, is_new] = names_.try_emplace(site);
    if (is_new) name->second = result.trace.add_name(site);
    return name->second;
  }

  // A gradient has the size of the tensor that it is for, and only that tensor has a line of the user's.
  Label gradient_label(Label own, const Label& twin) {
    if (twin.part == Part::weights || twin.part == Part::optimizer)
      return {.owner = own.owner, .part = Part::gradients};
    if (twin.part != Part::workspace) own.part = twin.part;
    const std::string name = result.trace.name_of(own);
    if (!holds_any(name, ".py")) own.owner = name_for(text("{}, the size of {}", name, result.trace.name_of(twin)));
    return own;
  }

  const Snapshot& snapshot_;
  std::unordered_map<size_t, Trace::Allocation> kinds_;
  std::unordered_map<std::string, int32_t> names_;
  std::unordered_map<int64_t, int32_t> live_;
  std::unordered_map<int64_t, Label> label_by_size_;
  int64_t allocated_ = 0;
};

// Most histories begin mid-run. What was there shows as a release without an allocation, or as a block at the dump.
void add_earlier_tensors(const Snapshot::Gpu& gpu, HistoryReader& reader) {
  std::unordered_set<int64_t> seen;
  for (const Snapshot::Event& event : gpu.events) {
    if (event.action == "alloc") seen.insert(event.address);
    if (event.action == "free_completed" && seen.insert(event.address).second) {
      reader.allocate(event.address, event.size, event.stream, event.stack);
    }
  }
  for (const Snapshot::Segment& segment : gpu.segments) {
    for (const Snapshot::Block& block : segment.blocks) {
      if (seen.insert(block.address).second) reader.allocate(block.address, block.size, 0, block.stack);
    }
  }
}

// What was reserved as the history began: the segments at the dump, with every event undone.
void add_earlier_segments(const Snapshot::Gpu& gpu, Trace& trace) {
  std::map<int64_t, int64_t> ends;
  for (const Snapshot::Segment& segment : gpu.segments) ends[segment.address] = segment.address + segment.size;
  for (const Snapshot::Event& event : std::views::reverse(gpu.events)) {
    const int sign = sign_of(event.action);
    const int64_t end = event.address + event.size;
    if (sign < 0) ends[event.address] = end;
    for (auto next = ends.lower_bound(end); sign > 0 && next != ends.begin(); next = ends.lower_bound(end)) {
      const auto [start, stop] = *std::prev(next);
      if (stop <= event.address) break;
      ends.erase(start);
      if (start < event.address) ends[start] = event.address;
      if (stop > end) ends[end] = stop;
    }
  }
  for (const auto& [start, end] : ends) trace.reserve(start, end - start);
}

class LimitedDriver : public Driver {
 public:
  explicit LimitedDriver(int64_t capacity) : device_(capacity) {}
  int64_t capacity() const override { return device_.capacity(); }
  bool take(int64_t bytes) override { return device_.take(bytes); }
  void give_back(int64_t bytes) override { device_.give_back(bytes); }
  int64_t next_address(int64_t bytes) override { return largest_size - (addresses_ = checked_sum(addresses_, bytes)); }

 private:
  Device device_;
  int64_t addresses_ = 0;
};

}  // namespace

std::string site_of(const Traceback& frames) {
  auto frame = std::ranges::find_if(std::views::reverse(frames),
                                    [](const Frame& one) { return is_python(one) && !is_installed(one); });
  const auto innermost = std::ranges::find_if(std::views::reverse(frames), is_python);
  const std::string op = op_of(frames);
  if (innermost == frames.rend()) {
    if (frames.empty()) return "no stack was recorded";
    return op.empty() ? "outside Python" : op;
  }
  if (frame == frames.rend()) frame = innermost;
  // Where the user's line calls a whole model, the library's own line says more.
  const auto library = std::find_if(
      innermost, frame, [](const Frame& one) { return is_python(one) && holds_any(one.file, "/models/|/optim/"); });
  std::string site = frame->place();
  if (library != frame) site += " > " + library->place();
  const std::string called = op.empty() && innermost != frame && innermost != library ? innermost->function : op;
  return called.empty() ? site : text("{} ({})", site, called);
}

RecordedTrace read_history(const Snapshot& snapshot, const Snapshot::Gpu& gpu) {
  HistoryReader reader(snapshot);
  RecordedTrace& result = reader.result;
  add_earlier_segments(gpu, result.trace);
  add_earlier_tensors(gpu, reader);
  result.first_recorded = result.trace.count();
  result.expandable = std::ranges::any_of(gpu.segments, &Snapshot::Segment::expandable);

  int64_t reserved = 0;
  for (const Trace::Reservation& earlier : result.trace.reservations()) reserved = checked_sum(reserved, earlier.bytes);
  result.reserved = reserved;
  for (const Snapshot::Event& event : gpu.events) {
    if (const int sign = sign_of(event.action)) {
      result.trace.reserve(event.address, sign * event.size);
      reserved = std::max<int64_t>(checked_sum(reserved, sign * event.size), 0);
      result.reserved = std::max(result.reserved, reserved);
    }
    if (event.action == "alloc") reader.allocate(event.address, event.size, event.stream, event.stack);
    if (event.action == "free_completed") reader.release(event.address);
    if (event.action == "oom") {
      result.trace.refuse(event.address);
      reader.allocate(-1, event.size, event.stream, event.stack);
      result.failed = true;
      result.reserved = reserved;
      result.free_bytes = event.address;
      break;
    }
  }
  return std::move(result);
}

int64_t least_capacity(const RecordedTrace& recorded, const AllocatorOptions& options) {
  const auto& tensors = recorded.trace.allocations();
  std::vector<int32_t> by_release(tensors.size());
  std::iota(by_release.begin(), by_release.end(), 0);
  std::ranges::stable_sort(by_release, {}, [&](int32_t i) { return tensors[i].freed_before; });
  const auto fits = [&](int64_t capacity) {
    LimitedDriver driver(capacity);
    CachingAllocator allocator(driver, options);
    std::vector<Block*> blocks(tensors.size());
    auto next = by_release.begin();
    for (int32_t i = 0; i < recorded.trace.count(); ++i) {
      for (; next != by_release.end() && tensors[*next].freed_before <= i; ++next) allocator.free(blocks[*next]);
      blocks[i] = allocator.allocate(tensors[i].requested, tensors[i].stream);
      if (!blocks[i]) return false;
    }
    return true;
  };

  constexpr int64_t step = 2 * MiB;
  int64_t bad = std::ranges::max(recorded.allocated) - 1;
  int64_t good = bad + step;
  for (int64_t stride = bad / 64 + step; !fits(good); stride *= 2) {
    bad = good;
    good = checked_sum(good, stride);
  }
  while (good - bad > step) {
    const int64_t middle = bad + (good - bad) / 2;
    (fits(middle) ? good : bad) = middle;
  }
  return good;
}

}  // namespace willfit

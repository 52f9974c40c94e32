#include "remains.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "diagnose/sieve.h"
#include "recordings/recording.h"
#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;

// A pickle shares its objects, so a small one can expand to any size.
class SnapshotReader {
 public:
  explicit SnapshotReader(std::string name) { snapshot_.name = std::move(name); }

  Snapshot read(nb::handle root) {
    snapshot_.stacks.emplace_back();
    // Before PyTorch 2.0 a snapshot was its segments alone.
    const bool is_bare = nb::isinstance<nb::list>(root);
    if (!is_bare && entry(root, "segments").is_none()) refuse("it has no `segments`");
    for (const nb::handle segment : is_bare ? items(root) : items(entry(root, "segments"))) read_segment(segment);
    if (is_bare) return std::move(snapshot_);
    int64_t index = 0;
    for (const nb::handle events : items(entry(root, "device_traces"))) {
      for (const nb::handle event : items(events)) gpu(index).events.push_back(read_event(event));
      ++index;
    }
    if (const nb::handle settings = entry(root, "allocator_settings"); !settings.is_none()) {
      snapshot_.allocator_options = word(settings, "PYTORCH_CUDA_ALLOC_CONF");
    }
    return std::move(snapshot_);
  }

 private:
  static constexpr size_t most_items = 30'000'000;
  static constexpr size_t longest_word = 300;
  static constexpr int64_t most_gpus = 256;
  static constexpr int64_t largest_block = int64_t{1} << 48;

  [[noreturn]] void refuse(const std::string& reason) const {
    throw BadInput(text("this pickle is not a PyTorch memory snapshot: {}", reason), snapshot_.name);
  }

  nb::handle entry(nb::handle record, const char* key) const {
    if (!nb::isinstance<nb::dict>(record)) refuse(text("`{}` is not in a dict", key));
    const nb::handle found = PyDict_GetItemString(record.ptr(), key);
    return found.is_valid() ? found : nb::handle(Py_None);
  }

  nb::list items(nb::handle list) {
    if (list.is_none()) return {};
    if (!nb::isinstance<nb::list>(list)) refuse("it has something else in place of a list");
    count_ += nb::len(list);
    if (count_ > most_items) refuse("it expands to over 30 million records");
    return nb::borrow<nb::list>(list);
  }

  int64_t number(nb::handle record, const char* key, int64_t most = INT64_MAX) const {
    const nb::handle found = entry(record, key);
    int64_t value = 0;
    if (!found.is_none() && (!nb::try_cast(found, value) || value < 0 || value > most)) {
      refuse(text("`{}` is not a possible number", key));
    }
    return value;
  }

  std::string word(nb::handle record, const char* key) const {
    const nb::handle found = entry(record, key);
    if (!nb::isinstance<nb::str>(found)) return {};
    return from_python_string(found[nb::slice(longest_word)]);
  }

  Snapshot::Gpu& gpu(int64_t index) {
    if (index >= most_gpus) refuse("it has over 256 GPUs");
    snapshot_.gpus.resize(std::max(snapshot_.gpus.size(), static_cast<size_t>(index) + 1));
    return snapshot_.gpus[index];
  }

  // Most events have a list of their own, with frames that others have too.
  size_t stack(nb::handle record) {
    const nb::handle list = entry(record, "frames");
    if (const auto known = stack_by_list_.find(list.ptr()); known != stack_by_list_.end()) return known->second;
    std::vector<nb::handle> frames;
    std::string key;
    for (const nb::handle frame : items(list)) {
      frames.push_back(frame);
      key += text("{},", frame_number(frame));
    }
    const auto [known, is_new] = stack_by_frames_.try_emplace(key, snapshot_.stacks.size());
    if (is_new) {
      Traceback& outermost_first = snapshot_.stacks.emplace_back();
      for (size_t i = frames.size(); i-- > 0;) outermost_first.push_back(read_frame(frames[i]));
    }
    return stack_by_list_[list.ptr()] = known->second;
  }

  Frame read_frame(nb::handle frame) const {
    Frame read{.file = word(frame, "filename"), .function = word(frame, "name")};
    nb::try_cast(entry(frame, "line"), read.line);
    std::ranges::replace(read.file, '\\', '/');
    return read;
  }

  size_t frame_number(nb::handle frame) {
    const auto [known, is_new] = frame_by_object_.try_emplace(frame.ptr());
    if (is_new) {
      const Frame read = read_frame(frame);
      const std::string key = text("{}:{}:{}", read.file, read.line, read.function);
      known->second = frame_by_text_.try_emplace(key, frame_by_text_.size()).first->second;
    }
    return known->second;
  }

  Snapshot::Event read_event(nb::handle event) {
    std::string action = word(event, "action");
    const int64_t address =
        action == "oom" ? number(event, "device_free", largest_block) : number(event, "addr", largest_size);
    const auto stream = streams_.try_emplace(number(event, "stream"), static_cast<int>(streams_.size())).first;
    return {std::move(action), address, number(event, "size", largest_block), stream->second, stack(event)};
  }

  void read_segment(nb::handle record) {
    Snapshot::Segment segment{.address = number(record, "address", largest_size),
                              .size = number(record, "total_size", largest_block),
                              .expandable = entry(record, "is_expandable").is(Py_True)};
    int64_t address = segment.address;
    for (const nb::handle block : items(entry(record, "blocks"))) {
      const int64_t size = number(block, "size", largest_block);
      // PyTorch 2.0 keeps the frames in a block's history.
      const nb::list history = items(entry(block, "history"));
      const nb::object origin = history.empty() ? nb::borrow(block) : nb::object(history[0]);
      if (word(block, "state") != "inactive") segment.blocks.push_back({address, size, stack(origin)});
      address = checked_sum(address, size);
    }
    gpu(number(record, "device")).segments.push_back(std::move(segment));
  }

  Snapshot snapshot_;
  size_t count_ = 0;
  std::map<int64_t, int> streams_{{0, 0}};
  std::unordered_map<PyObject*, size_t> frame_by_object_;
  std::unordered_map<std::string, size_t> frame_by_text_;
  std::unordered_map<PyObject*, size_t> stack_by_list_{{Py_None, 0}};
  std::unordered_map<std::string, size_t> stack_by_frames_{{"", 0}};
};

}  // namespace

Remains to_remains(nb::handle given) {
  Remains remains;
  const nb::object logs = given.attr("logs");
  for (const nb::handle log : logs) {
    Sieve sieve;
    const nb::object chunks = log[1];
    for (const nb::handle chunk : chunks) {
      const auto bytes = nb::cast<nb::bytes>(chunk);
      sieve.feed({bytes.c_str(), bytes.size()});
    }
    remains.log.add(from_python_string(log[0]), sieve.finish());
  }
  const nb::object snapshots = given.attr("snapshots");
  for (const nb::handle snapshot : snapshots) {
    const nb::object content = snapshot[1];
    remains.snapshots.push_back(SnapshotReader(from_python_string(snapshot[0])).read(content));
  }
  const nb::object nodes = given.attr("recordings");
  for (const nb::handle node : nodes) remains.recordings.push_back(nb::cast<const recordings::Recording*>(node));
  add_exceptions(remains.recordings, remains.log);
  return remains;
}

}  // namespace willfit

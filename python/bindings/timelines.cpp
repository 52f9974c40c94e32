#include "timelines.h"

#include "timeline/timeline.h"
#include "timeline/torch_snapshot.h"
#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;

nb::bytes packed(const std::vector<int32_t>& numbers) {
  return nb::bytes(numbers.data(), numbers.size() * sizeof(int32_t));
}

// Equal words and stacks are one object each, which a pickle writes once.
class DeviceWriter {
 public:
  DeviceWriter(const TorchSnapshot& snapshot, const std::string& label) {
    for (const std::string& tensor : snapshot.tensors) {
      const Value::Map frame{{"filename", label}, {"line", 0}, {"name", tensor}};
      stacks_.push_back(to_python(Value::List{frame}));
    }
  }

  nb::dict event(const TorchSnapshot::Event& event) const {
    nb::dict entry;
    entry[word("action")] = word(event.action);
    entry[word(std::string_view(event.action) == "oom" ? "device_free" : "addr")] = event.address;
    entry[word("size")] = event.size;
    entry[word("stream")] = event.stream;
    entry[word("frames")] = stack_of(event.tensor);
    return entry;
  }

  nb::object segment(const TorchSnapshot::Segment& segment, int device) const {
    nb::list blocks;
    int64_t allocated = 0;
    int64_t requested = 0;
    for (const TorchSnapshot::Block& block : segment.blocks) {
      const bool is_free = block.tensor == TorchSnapshot::no_tensor;
      const nb::object entry = to_python(Value::Map{{"address", block.address},
                                                    {"size", block.size},
                                                    {"requested_size", block.requested},
                                                    {"state", is_free ? "inactive" : "active_allocated"}});
      entry["frames"] = stack_of(block.tensor);
      blocks.append(entry);
      allocated += is_free ? 0 : block.size;
      requested += block.requested;
    }
    nb::object entry = to_python(Value::Map{{"device", device},
                                            {"address", segment.address},
                                            {"total_size", segment.size},
                                            {"allocated_size", allocated},
                                            {"active_size", allocated},
                                            {"requested_size", requested},
                                            {"stream", segment.stream},
                                            {"segment_type", segment.is_small ? "small" : "large"},
                                            {"is_expandable", segment.is_expandable},
                                            {"frames", Value::List{}}});
    entry["segment_pool_id"] = nb::make_tuple(0, 0);
    entry["blocks"] = blocks;
    return entry;
  }

 private:
  static nb::object word(const char* letters) { return nb::steal(PyUnicode_InternFromString(letters)); }
  nb::object stack_of(int32_t tensor) const {
    return tensor == TorchSnapshot::no_tensor ? nb::list() : stacks_[tensor];
  }

  std::vector<nb::object> stacks_;
};

}  // namespace

nb::object timelines_to_python(const std::vector<TracedCard>& cards) {
  nb::list timelines;
  for (const TracedCard& card : cards) {
    const Timeline timeline = make_timeline(card);
    const nb::object entry = to_python(timeline.legend);
    entry["events"] = packed(timeline.events);
    entry["layers"] = packed(timeline.layers);
    timelines.append(entry);
  }
  return timelines;
}

nb::object snapshot_to_python(const std::vector<TracedCard>& cards) {
  nb::list segments;
  nb::list traces;
  for (const TracedCard& card : cards) {
    const TorchSnapshot snapshot = make_torch_snapshot(card);
    const DeviceWriter writer(snapshot, card.label);
    const auto device = static_cast<int>(traces.size());
    for (const TorchSnapshot::Segment& segment : snapshot.segments) segments.append(writer.segment(segment, device));
    nb::list events;
    for (const TorchSnapshot::Event& event : snapshot.events) events.append(writer.event(event));
    traces.append(events);
  }
  nb::dict whole;
  whole["segments"] = segments;
  whole["device_traces"] = traces;
  return whole;
}

}  // namespace willfit

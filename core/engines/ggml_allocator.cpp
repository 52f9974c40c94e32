// Follows ggml-alloc.c.
#include "engines/ggml_allocator.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/bytes.h"

namespace willfit {
namespace {

using Id = GgmlGraph::Id;
using Kind = GgmlGraph::Kind;

// Best fit among the holes, and else at the end.
class Arena {
 public:
  int64_t allocate(int64_t bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->second >= bytes && (best == holes_.end() || hole->second <= best->second)) best = hole;
    }
    if (best == holes_.end()) {
      end_ = checked_sum(end_, bytes);
      size = std::max(size, end_);
      return end_ - bytes;
    }
    const auto [offset, room] = *best;
    holes_.erase(best);
    if (room > bytes) holes_[offset + bytes] = room - bytes;
    return offset;
  }

  void free(int64_t offset, int64_t bytes) {
    if (const auto next = holes_.find(offset + bytes); next != holes_.end()) {
      bytes += next->second;
      holes_.erase(next);
    }
    const auto after = holes_.lower_bound(offset);
    const auto before = after == holes_.begin() ? holes_.end() : std::prev(after);
    if (before != holes_.end() && before->first + before->second == offset) {
      offset = before->first;
      bytes += before->second;
      holes_.erase(before);
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else if (bytes > 0) {
      holes_[offset] = bytes;
    }
  }

  int64_t size = 0;

 private:
  std::map<int64_t, int64_t> holes_;  // sizes by offset
  int64_t end_ = 0;
};

class Allocator {
 public:
  Allocator(GgmlGraph& graph, const GgmlSchedule& schedule)
      : graph_(graph), copies_(schedule.copies), uses_(graph.nodes.size()), arenas_(schedule.cards + 1) {}

  std::vector<ComputeBuffer> run() {
    std::vector<ComputeBuffer> buffers(arenas_.size());
    for (const Id id : graph_.order) count_uses(id);
    for (const Id id : graph_.order) {
      const GgmlGraph::Node& node = graph_[id];
      if (node.base == no_node && !uses_[id].has_room && !take_over_source(id)) allocate(id);
      for (const Id source : node.sources) {
        if (source != no_node) release(source);
      }
      if (node.backend >= 0) buffers[node.backend].scratch = std::max(buffers[node.backend].scratch, node.scratch);
    }
    for (size_t i = 0; i < arenas_.size(); ++i) buffers[i].bytes = arenas_[i].size;
    return buffers;
  }

 private:
  struct Use {
    int users = 0;
    int views = 0;
    bool has_room = false;
    bool is_kept = false;  // never freed
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  Arena& arena(Id id) { return graph_[id].backend < 0 ? arenas_.back() : arenas_[graph_[id].backend]; }

  // Inputs get their room before any work, and so do a pipeline's copies.
  void count_uses(Id id) {
    const GgmlGraph::Node& node = graph_[id];
    if (node.base != no_node) ++uses_[node.base].views;
    if (node.kind == Kind::copy && copies_ > 1) allocate(id);
    for (const Id source : node.sources) {
      if (source == no_node) continue;
      ++uses_[source].users;
      if (graph_[source].kind == Kind::input && !uses_[source].has_room) allocate(source);
    }
  }

  void allocate(Id id) {
    const GgmlGraph::Node& node = graph_[id];
    Use& use = uses_[id];
    use.bytes = node.backend < 0 ? round_up(node.bytes, 32) : round_up(node.bytes + node.card_bytes, 128);
    if (copies_ > 1 && (node.kind == Kind::copy || (node.kind == Kind::input && node.is_copied))) {
      use.bytes = checked_product(use.bytes, copies_);
      use.is_kept = true;
    }
    use.offset = arena(id).allocate(use.bytes);
    use.has_room = true;
  }

  bool take_over_source(Id id) {
    const GgmlGraph::Node& node = graph_[id];
    if (node.kind != Kind::in_place) return false;
    const auto* source = std::ranges::find_if(node.sources, [&](Id from) {
      return from != no_node && uses_[from].has_room && !uses_[from].is_kept && graph_[from].bytes == node.bytes &&
             uses_[from].users == 1 && uses_[from].views == 0;
    });
    if (source == node.sources.end()) return false;
    uses_[id].offset = uses_[*source].offset;
    uses_[id].bytes = uses_[*source].bytes;
    uses_[id].has_room = std::exchange(uses_[*source].has_room, false);
    return true;
  }

  void release(Id id) {
    if (--uses_[id].users > 0 || uses_[id].views > 0) return;
    if (graph_[id].base != no_node) {
      id = graph_[id].base;
      if (--uses_[id].views > 0 || uses_[id].users > 0) return;
    }
    if (!uses_[id].has_room || uses_[id].is_kept) return;
    arena(id).free(uses_[id].offset, uses_[id].bytes);
    uses_[id].has_room = false;
  }

  GgmlGraph& graph_;
  int copies_;
  std::vector<Use> uses_;
  std::vector<Arena> arenas_;
};

}  // namespace

std::vector<ComputeBuffer> reserve_buffers(GgmlGraph graph, const GgmlSchedule& schedule) {
  split_graph(graph, schedule);
  return Allocator(graph, schedule).run();
}

}  // namespace willfit

// Follows ggml_backend_sched_split_graph in ggml-backend.cpp.
#include "engines/ggml_graph.h"

#include <algorithm>
#include <map>
#include <utility>

namespace willfit {
namespace {

using Id = GgmlGraph::Id;
using Kind = GgmlGraph::Kind;

void follow_weights(GgmlGraph& graph, const GgmlSchedule& schedule) {
  for (const Id id : graph.order) {
    GgmlGraph::Node& node = graph[id];
    if (node.kind == Kind::store) node.backend = graph[node.base].backend;
    for (const Id source : node.sources) {
      if (node.backend != undecided || source == no_node || graph[source].kind != Kind::weight) continue;
      const bool offloads = graph[source].backend == on_host && node.is_batched && schedule.offloads_ops;
      node.backend = offloads && schedule.cards > 0 ? 0 : graph[source].backend;
    }
  }
}

// Ops without weights join their neighbours: a card's first, then the host's.
void follow_neighbours(GgmlGraph& graph) {
  const auto count = std::ssize(graph.order);
  for (const int pass : {0, 1, 2, 3}) {
    Backend current = undecided;
    for (int64_t i = 0; i < count; ++i) {
      GgmlGraph::Node& node = graph[graph.order[pass % 2 == 0 ? i : count - 1 - i]];
      if (node.kind == Kind::view) continue;
      if (node.backend == undecided) node.backend = current;
      current = pass < 2 && node.backend == on_host ? undecided : node.backend;
    }
  }
  for (GgmlGraph::Node& node : graph.nodes) {
    if (node.kind == Kind::view) node.backend = graph[node.base].backend;
  }
}

// Cuts the order into runs on one backend. Each starts by copying in what it needs from the others.
class Splitter {
 public:
  explicit Splitter(GgmlGraph& graph) : graph_(graph) {}

  void split() {
    for (const Id id : std::exchange(graph_.order, {})) {
      if (graph_[id].kind != Kind::view) enter(id);
      run_.push_back(id);
    }
    finish_run();
  }

 private:
  bool is_foreign(Id source) { return source != no_node && graph_[source].backend != backend_; }

  void enter(Id id) {
    // A new run lets the room of the last weights that were copied in be used again.
    const bool copies_weights = std::ranges::any_of(
        graph_[id].sources, [&](Id source) { return is_foreign(source) && graph_[source].kind == Kind::weight; });
    if (graph_[id].backend != backend_ || (copies_weights && !inputs_.empty())) finish_run();
    backend_ = graph_[id].backend;
    auto sources = graph_[id].sources;  // a copy adds a node, which may move this one
    for (Id& source : sources) {
      if (is_foreign(source)) source = copy_of(source);
    }
    graph_[id].sources = sources;
  }

  Id copy_of(Id source) {
    const auto [entry, is_new] = made_.try_emplace({source, backend_});
    if (!is_new) return entry->second;
    entry->second = graph_.add(Kind::copy, graph_[source].bytes, {source}, backend_);
    inputs_.push_back(entry->second);
    graph_[source].is_copied = true;
    return entry->second;
  }

  void finish_run() {
    graph_.order.insert(graph_.order.end(), inputs_.begin(), inputs_.end());
    graph_.order.insert(graph_.order.end(), run_.begin(), run_.end());
    inputs_.clear();
    run_.clear();
  }

  GgmlGraph& graph_;
  Backend backend_ = undecided;
  std::vector<Id> inputs_;
  std::vector<Id> run_;
  std::map<std::pair<Id, Backend>, Id> made_;
};

}  // namespace

GgmlGraph::Id GgmlGraph::add(Kind kind, int64_t bytes, std::initializer_list<Id> sources, Backend backend) {
  GgmlGraph::Node node{.kind = kind, .bytes = bytes, .backend = kind == Kind::input ? on_host : backend};
  std::ranges::copy(sources, node.sources.begin());
  if (kind == Kind::view || kind == Kind::store) {
    const Id viewed = sources.end()[-1];
    node.base = nodes[viewed].base == no_node ? viewed : nodes[viewed].base;
  }
  nodes.push_back(node);
  is_ordered_.push_back(kind == Kind::input || kind == Kind::weight || kind == Kind::cache);
  return static_cast<Id>(nodes.size()) - 1;
}

void GgmlGraph::expand(Id id) {
  if (id == no_node || is_ordered_[id]) return;
  is_ordered_[id] = true;
  for (const Id source : nodes[id].sources) expand(source);
  order.push_back(id);
}

void split_graph(GgmlGraph& graph, const GgmlSchedule& schedule) {
  follow_weights(graph, schedule);
  follow_neighbours(graph);
  Splitter(graph).split();
}

}  // namespace willfit

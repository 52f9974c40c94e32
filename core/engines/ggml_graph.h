// ggml sizes its compute buffers by walking a graph that has no data.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace willfit {

// A card's index, or one of these.
using Backend = int;
inline constexpr Backend on_host = -1;
inline constexpr Backend undecided = -2;

inline constexpr int no_node = -1;

class GgmlGraph {
 public:
  using Id = int;

  enum class Kind : uint8_t {
    input,
    weight,
    cache,
    view,
    store,     // an op that writes into the cache
    fresh,     // an op whose result needs room of its own
    in_place,  // one that takes over a source of its size, if it is that source's last user
    copy,      // of another backend's tensor
  };

  struct Node {
    Kind kind{};
    int64_t bytes = 0;
    std::array<Id, 6> sources{no_node, no_node, no_node, no_node, no_node, no_node};
    Id base = no_node;  // what a view or a store looks into
    Backend backend = undecided;
    bool is_copied = false;   // to another backend
    bool is_batched = false;  // it has enough rows to be worth sending its weights from the host to a card
    int64_t card_bytes = 0;   // more room that it takes on a card
    int64_t scratch = 0;      // what CUDA's kernel takes from its pool, outside the buffer
  };

  Id add(Kind kind, int64_t bytes, std::initializer_list<Id> sources = {}, Backend backend = undecided);
  Id view(Id source, int64_t bytes) { return add(Kind::view, bytes, {source}); }
  Id view(Id source) { return view(source, nodes[source].bytes); }
  // Appends a node to the order of work, after those that it needs.
  void expand(Id id);
  Node& operator[](Id id) { return nodes[id]; }

  std::vector<Node> nodes;
  std::vector<Id> order;  // without inputs, weights and caches

 private:
  std::vector<bool> is_ordered_;
};

struct GgmlSchedule {
  int cards = 0;
  int copies = 1;  // of what crosses between backends. A pipeline over several cards has more
  bool offloads_ops = true;
};

// Gives each op a backend, and adds the copies between backends to the order.
void split_graph(GgmlGraph& graph, const GgmlSchedule& schedule);

}  // namespace willfit

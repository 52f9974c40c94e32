#include "tensor/node.h"

#include <memory>
#include <utility>

#include "base/scoped.h"
#include "tensor/runtime.h"

namespace willfit {

void destroy(Recomputation* recomputation) { std::default_delete<Recomputation>()(recomputation); }

// A graph can be deeper than the stack, so nodes that die with this one wait in a list.
void destroy(NodeHeader* header) {
  Runtime& runtime = *static_cast<Node*>(header)->runtime;
  runtime.dying.push_back(static_cast<Node*>(header));
  if (runtime.destroying) return;
  const Scoped destroying(runtime.destroying, true);
  while (!runtime.dying.empty()) {
    Node* node = runtime.dying.back();
    runtime.dying.pop_back();
    node->release_saved();
    if (node->leaf && node->leaf->accumulator == node) node->leaf->accumulator = nullptr;
    runtime.nodes.destroy(node);
  }
}

Saved& Node::add_saved() {
  Saved* entry = runtime->saved.make();
  entry->next = std::exchange(saved, entry);
  return *entry;
}

void Node::release_saved() {
  while (saved) {
    Saved* entry = std::exchange(saved, saved->next);
    if (entry->source) entry->source->slots[entry->slot] = nullptr;
    runtime->saved.destroy(entry);
  }
}

}  // namespace willfit

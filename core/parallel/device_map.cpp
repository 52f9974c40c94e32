// Accelerate's utils/modeling.py (get_balanced_memory, infer_auto_device_map) and hooks.py.
#include "parallel/device_map.h"

#include <algorithm>

#include "models/blocks/decoder.h"
#include "parallel/replicated.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// AlignDevicesHook: a module's arguments are copied to its card.
class OnCard : public Module {
 public:
  OnCard(Slot inner, Context& card) : inner_(add_child("", std::move(inner))), card_(card) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Scoped card(x.runtime().scope.context, &card_);
    const Tensor input = to_this_card(x);
    const Scoped full(pass.full.mask, to_this_card(pass.full.mask));
    const Scoped windowed(pass.windowed.mask, to_this_card(pass.windowed.mask));
    return (*inner_)(input, pass);
  }

 private:
  Slot& inner_;
  Context& card_;
};

// A module that is not split.
struct Piece {
  Slot* slot;
  int64_t bytes = 0;
  size_t card = 0;
};

void collect_pieces(Slot& slot, std::vector<Piece>& pieces) {
  if (slot->children.empty() || dynamic_cast<DecoderLayer*>(slot.get())) {
    Piece piece{&slot};
    for (const Parameter* parameter : parameters_of(*slot)) piece.bytes += parameter->tensor.layout().bytes();
    pieces.push_back(piece);
    return;
  }
  for (Module::Child& child : slot->children) collect_pieces(child.slot, pieces);
}

class Spread : public Replicated {
 public:
  Spread(const DeviceMap& map, CausalLm& spread, Process& rank) : Replicated({}, spread, rank), map_(map) {}

  // Slots keep their place while methods wrap what is in them, so adapters follow their layers.
  void load(bool /*from_checkpoint*/) override {
    if (pieces_.empty()) deal_out();
    for (const Piece& piece : pieces_) {
      const Scoped card(runtime.scope.context, &process.card(piece.card));
      place_on_card(**piece.slot, runtime);
    }
    for (const Parameter* rest : parameters_of(model)) {
      if (!rest->tensor.has_memory()) rest->tensor.move_to(process.card(0));
    }
  }

  void prepare(const OptimizerOptions* optimizer) override {
    Replicated::prepare(optimizer);
    const auto align = [&](Slot& slot, size_t card) {
      if (card > 0) slot = std::make_unique<OnCard>(std::move(slot), process.card(card));
    };
    for (const Piece& piece : pieces_) align(*piece.slot, piece.card);
    if (model.loss()) align(*model.loss(), pieces_.back().card);
  }

 private:
  void deal_out() {
    for (Module::Child& child : model.children) collect_pieces(child.slot, pieces_);
    int64_t total = 0;
    int64_t layer = 0;
    int64_t largest = 0;
    for (const Piece& piece : pieces_) {
      total += piece.bytes;
      largest = std::max(largest, piece.bytes);
      if (dynamic_cast<DecoderLayer*>(piece.slot->get())) layer = std::max(layer, piece.bytes);
    }
    const int64_t even_share = total / std::ssize(map_.free_bytes) + layer * 5 / 4;

    // The first card keeps room for the largest piece. What the last cannot hold would go to the host, where nothing
    // trains, so it stays there and fails.
    size_t card = 0;
    int64_t used = largest;
    for (Piece& piece : pieces_) {
      while (card + 1 < map_.free_bytes.size() && used + piece.bytes > std::min(even_share, map_.free_bytes[card])) {
        ++card;
        used = 0;
      }
      piece.card = card;
      used += piece.bytes;
    }
    if (model.head->parameters.front().kind == Parameter::Kind::tied) {
      pieces_.back().card = std::ranges::find(pieces_, &model.input_embedding, &Piece::slot)->card;
    }
  }

  const DeviceMap& map_;
  std::vector<Piece> pieces_;
};

}  // namespace

std::unique_ptr<Strategy> spread_over_cards(const DeviceMap& map, CausalLm& model, Process& process) {
  return std::make_unique<Spread>(map, model, process);
}

}  // namespace willfit

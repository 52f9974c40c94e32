#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "frameworks/reading.h"
#include "hardware/verdict.h"
#include "loops/train.h"

namespace willfit {

// One line of what a server needs.
struct NeedPart {
  std::string name;
  int64_t bytes = 0;
  std::string note;
};

// What a server comes to on the given cards.
struct Serving {
  Outcome outcome;  // on the fullest card
  Need need;
  std::optional<Need> host_need;             // where it is not a PyTorch process with `outcome.host` in it
  std::optional<int64_t> fits_up_to_tokens;  // unless it fits
  std::optional<int64_t> card_index;         // where the cards differ
  std::string summary;
  std::array<std::string, part_names.size()> part_notes;
  std::vector<Finding> findings;
  // For one that takes more than it needs: these add up to the need, and a sentence says what it makes of the card.
  std::vector<NeedPart> need_parts;
  std::string outlook;
};

// A program that serves a model, and sizes its memory by rules of its own. Its reader makes one.
class Server {
 public:
  virtual ~Server() = default;

  // It may put the fullest card in `reading.gpu`. `trace` records that card, and `doubt` is that of the evidence.
  virtual Serving serve(Reading& reading, Trace& trace, double doubt) const = 0;
  // For the table of evidence.
  virtual std::vector<std::string> paths() const = 0;
  // The packages whose versions count, with spaces between them.
  virtual std::string_view packages() const = 0;
};

}  // namespace willfit

// The changes that `plan` may try, in the names of the job's own framework. Each reader offers its own.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/reader.h"
#include "loops/train.h"
#include "settings/command.h"

namespace willfit {

// What a change gives up. The mildest comes first.
enum class Sacrifice : uint8_t {
  nothing,
  precision,   // of the weights, the optimizer's state or a cache
  parameters,  // fewer are trained
  data,        // lengths, images, groups or the global batch
  speed,       // most of it: a server runs partly from the host
};

struct Move {
  std::string label;
  Value::Map changes;  // as `--set` takes them
  Sacrifice sacrifice = Sacrifice::nothing;
  std::string gives_up;
  std::string note;    // what to know before taking it
  bool slows = false;  // in a way that the roofline does not see
};

// Moves that exclude each other.
struct Dial {
  std::string name;
  std::vector<Move> moves;
  bool is_ladder = true;  // each move saves more than the one before. Otherwise they are in no order of memory
};

// A setting that --vary can turn.
struct Quantity {
  std::string name;
  Value given;
  Value::List values;     // the smallest in memory first
  std::string_view step;  // what `per` of it is called, as in "row". Empty if it is no count
  int64_t per = 1;
  bool binds = false;  // it rules out some values of the others
};

// A change beyond the job's settings, which `--set` or `--with` can stand in for.
struct Detour {
  std::string label;
  Value::Map changes;
  std::vector<std::string> with;
};

// How a framework's command line takes a setting.
struct FlagStyle {
  bool takes_flags = true;
  bool takes_lists = true;              // several words after one flag. After a launcher's flag comes the script
  bool has_dashes = false;              // --max-model-len
  bool has_switches = false;            // a bare flag is true, and takes no value
  bool has_dotted_overrides = false;    // a.b=1
  bool has_dotted_flags = false;        // --a.b 1
  std::string_view adding_mark = {};    // before one of those that the config may lack: Hydra's ++
  std::string_view removing_mark = {};  // before a name alone, which drops it from the config
  std::string_view subcommand = {};     // a setting that is written name:value, after all flags
};

struct Moves {
  std::vector<Dial> savings;   // the cheapest first. Where two name one setting, the later wins
  std::vector<Dial> luxuries;  // ladders that spend memory on speed
  std::vector<Move> repairs;   // for errors that have nothing to do with memory
  std::vector<Quantity> quantities;
  std::vector<Detour> detours;
  FlagStyle flags;
  Settings settings;  // as the reader left them, with the files that it included
};

// What every framework's moves are made with.
class Offer {
 public:
  Offer(Reader& read, const Command& launch, const Outcome& simulated, Moves& result)
      : reader(read),
        command(launch),
        outcome(simulated),
        job(read.job),
        names(read.out.names),
        settings(read.settings),
        moves(result) {}

  // Neither adds a dial that has no moves.
  void save(std::string name, std::vector<Move> ladder);
  void choose(std::string name, std::vector<Move> choices);
  void save(const Move& move) { save(move.label, {move}); }
  void spend(const Move& move) { moves.luxuries.push_back({move.label, {move}}); }
  void vary(Quantity quantity);

  // The user's own name for the first of these settings that is set.
  std::string name(std::string_view keys) const { return settings.named(keys).name; }
  bool has(std::string_view package, Version since) const { return reader.version(package) >= since; }

  Reader& reader;
  const Command& command;
  const Outcome& outcome;  // of the job as it is
  const Job& job;
  const Reading::Names& names;
  Settings& settings;
  Moves& moves;
};

// Reads the job, and then hands over its reader.
using AfterReading = std::function<void(Reader&, const Command&)>;
Reading read_job(const Request& request, Sources& sources, const AfterReading& then);

Moves offer_moves(const Request& request, Sources& sources, const Outcome& outcome);

// A move of one setting, labelled "name: value".
Move move_to(const std::string& name, const Value& value);
Move giving_up(Move move, Sacrifice sacrifice, std::string what);
Move noting(Move move, std::string note);
Move slowing(Move move, std::string note);

// The largest first.
std::vector<int64_t> divisors_below(int64_t whole, int64_t limit);
// Round lengths below this one, the longest first: four to each halving.
std::vector<int64_t> lengths_below(int64_t tokens, int64_t shortest);

Quantity count_of(const std::string& name, int64_t given, std::string_view step, int64_t most);
Quantity length_of(const std::string& name, int64_t given, int64_t most);

// One for each framework, beside its reader.
// NOLINTBEGIN(readability-redundant-declaration): frameworks may share one
#define WILLFIT_FRAMEWORK(framework, offer) void offer(Offer&);
#include "frameworks/frameworks.def"
#undef WILLFIT_FRAMEWORK
// NOLINTEND(readability-redundant-declaration)

}  // namespace willfit

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "recordings/recording.h"

namespace willfit::recordings {

// A saved check or a recorded run, in the terms in which `diff` compares them.
struct Column {
  struct Memory {
    std::optional<int64_t> capacity;
    int64_t peak = 0;
    Value::Map parts;  // they add up to the peak

    // Makes one part of all but those named in `apart`.
    void join_parts(const std::string& name, std::string_view apart);
  };

  std::string name;
  bool is_check = false;
  Value::Map description;      // its entry under `runs`
  std::optional<Memory> gpu;   // the fullest card
  std::optional<Memory> host;  // the fullest node
  std::optional<Memory> shm;
  int64_t node_ranks = 0;
  int64_t workers = 0;           // on that node
  int64_t ram_with_workers = 0;  // while they all ran
  Value::Map settings;
  Value::Map versions;
  std::vector<std::string> notes;
};

Column checked_column(const std::string& name, const Value& check);
Column recorded_column(const std::string& name, const std::vector<const Recording*>& nodes);

}  // namespace willfit::recordings

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hardware/cards.h"
#include "host/file_cache.h"
#include "settings/request.h"
#include "settings/sources.h"

namespace willfit {

enum class System : uint8_t { plain_linux, windows, wsl };

struct Gpu {
  std::string name;
  int64_t capacity = 0;
  int64_t in_use = 0;  // by other programs
  int compute_capability = 0;
  ContextSize context{};
  ContextSize nccl = nvlink_nccl;  // what a process takes besides, once it has peers
  System system = System::plain_linux;
  int64_t shared_ram = 0;     // the machine's, where the card has no memory of its own
  int64_t host_share = 0;     // the part of `in_use` that is then the job's own, on the host
  bool has_metal = false;     // `capacity` is then the part of it that the GPU may use
  int64_t in_use_beside = 0;  // by other programs on a Mac, which counts against the RAM and not against that part

  void cede_to_host(int64_t bytes) {
    in_use += bytes;
    host_share += bytes;
  }
};

// What the job is to run on.
struct Hardware {
  std::vector<Gpu> gpus;  // on each node

  int64_t host_ram = 0;   // 0 where it is not known
  int64_t shm = 0;        // likewise
  std::string shm_where;  // the place in the user's files that sets it, or leaves it at a default
  std::optional<FileCache> file_cache;
  bool is_this_machine = false;
  std::vector<std::string> assumptions;
};

// The table's row for a name in any usual spelling, or null. An ambiguous name has none.
const Card* find_card(std::string_view written);

// From --gpus or --machine, else from this machine's driver.
Hardware resolve_hardware(const Request& request, Sources& sources);

}  // namespace willfit

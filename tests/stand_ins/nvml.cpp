// Stands in for libnvidia-ml.so.1 under the real nvidia-ml-py. Each call reads the file that STAND_IN_NVML names:
//   card TOTAL RESERVED USED    one line for each card, in bytes
//   process CARD PID BYTES      BYTES is -1 where the driver cannot tell, as under WSL
//   fail FUNCTION CODE          that function returns this error
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using Bytes = unsigned long long;

struct Memory {
  Bytes total, free, used;
};

struct MemoryV2 {
  unsigned version;
  Bytes total, reserved, free, used;
};

struct Process {
  unsigned pid;
  Bytes used;
  unsigned gpu_instance, compute_instance;
};

constexpr int insufficient_size = 7;

struct State {
  MemoryV2 cards[8]{};
  unsigned card_count = 0;
  Process processes[16]{};  // of the card that was asked for
  unsigned process_count = 0;
  int error = 0;

  explicit State(const char* function, size_t handle = 0) {
    FILE* file = std::fopen(std::getenv("STAND_IN_NVML"), "r");
    for (char line[200], name[100]; file && std::fgets(line, sizeof line, file);) {
      MemoryV2 card{};
      Process process{};
      size_t index = 0;
      int code = 0;
      if (std::sscanf(line, "card %llu %llu %llu", &card.total, &card.reserved, &card.used) == 3) {
        card.free = card.total - card.reserved - card.used;
        cards[card_count++] = card;
      } else if (std::sscanf(line, "process %zu %u %llu", &index, &process.pid, &process.used) == 3) {
        if (index + 1 == handle) processes[process_count++] = process;
      } else if (std::sscanf(line, "fail %99s %d", name, &code) == 2 && std::strstr(function, name)) {
        error = code;
      }
    }
    if (file) std::fclose(file);
  }
};

}  // namespace

// A handle is the card's index plus one.
extern "C" {

int nvmlInitWithFlags(unsigned) { return State(__func__).error; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = State(__func__).card_count;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t* handle) {
  *handle = index + 1;
  return State(__func__).error;
}

int nvmlDeviceGetName(size_t, char* name, unsigned size) {
  std::snprintf(name, size, "NVIDIA GeForce RTX 4090");
  return 0;
}

int nvmlDeviceGetUUID(size_t handle, char* uuid, unsigned size) {
  std::snprintf(uuid, size, "GPU-0000000%zu-aaaa-bbbb-cccc-dddddddddddd", handle - 1);
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(size_t, int* major, int* minor) {
  *major = 8;
  *minor = 9;
  return 0;
}

int nvmlDeviceGetMemoryInfo(size_t handle, Memory* memory) {
  const State state(__func__);
  const MemoryV2& card = state.cards[handle - 1];
  *memory = {card.total, card.total - card.reserved - card.used, card.reserved + card.used};
  return state.error;
}

int nvmlDeviceGetMemoryInfo_v2(size_t handle, MemoryV2* memory) {
  const State state(__func__);
  *memory = state.cards[handle - 1];
  return state.error;
}

int nvmlDeviceGetComputeRunningProcesses_v3(size_t handle, unsigned* count, Process* processes) {
  const State state(__func__, handle);
  if (state.error) return state.error;
  const bool fits = *count >= state.process_count;
  *count = state.process_count;
  if (!fits) return insufficient_size;
  for (unsigned i = 0; i < *count; ++i) processes[i] = state.processes[i];
  return 0;
}
}

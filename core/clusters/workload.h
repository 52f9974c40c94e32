// A Kubernetes manifest, a SkyPilot task, a Compose file or a systemd unit: a machine, and what runs on it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "clusters/located.h"
#include "hardware/allocation.h"
#include "settings/command.h"

namespace willfit {

struct Workload {
  // A script or a config that is written out in the manifest, and the path that the job finds it at.
  struct File {
    std::string path;
    std::string content;
    int line = 0;
  };

  std::string name;
  Allocation allocation;
  std::vector<Word> variables;  // as NAME=value
  std::vector<Word> setup;
  std::vector<Word> command;
  std::string folder = ".";
  std::vector<File> files;
  std::vector<std::string> assumptions;

  // Whose server reads its variables, and is told its model by a client.
  bool runs_ollama() const {
    return allocation.image.value.find("ollama/ollama") != std::string::npos ||
           (!command.empty() && command.front().text.ends_with("ollama"));
  }
};

bool is_kubernetes(const Value& content);
// `nodes` replaces the manifest's own count in what the job is told.
Workload read_kubernetes(const Located& root, std::optional<int64_t> nodes);

bool is_skypilot(const Value& content);
Workload read_skypilot(const Located& root);

// services.h reads these two.
bool is_compose(const Value& content);
bool is_unit(const Value& content);

inline bool is_workload(const Value& content) {
  return is_kubernetes(content) || is_skypilot(content) || is_compose(content) || is_unit(content);
}

}  // namespace willfit

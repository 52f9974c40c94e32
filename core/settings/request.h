#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace willfit {

// What the user asked, in the words of the command line's options. An empty string is an option left out.
struct Request {
  std::vector<std::string> arguments;  // all of them as typed, for a message that repeats the command
  std::vector<std::string> files;
  std::vector<std::string> command;
  std::vector<std::string> with;
  Value::Map set;
  std::string model;
  std::string framework;
  std::string gpus;
  std::string machine;
  std::string in_use;
  std::string host_ram;
  std::string shm;
  std::string system;     // --os
  std::string wslconfig;  // its path, if one is among the files
  std::string image_size;
  std::string data;
  std::string tokenizer;
  std::string service;
  std::string wired_limit;
  std::string dataset_tokens;
  std::string dataset_size;
  std::optional<int64_t> nodes;
  std::optional<int64_t> longest_row;
  bool use_environment = true;
};

}  // namespace willfit

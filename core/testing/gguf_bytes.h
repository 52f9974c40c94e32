#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "engines/gguf.h"

namespace willfit::testing {

inline std::string little_endian(int64_t value, int size = 8) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(static_cast<uint64_t>(value) >> (8U * i));
  return bytes;
}

inline std::string gguf_text(std::string_view word) { return little_endian(std::ssize(word)) + std::string(word); }

// The header's bytes and the whole file's size. Metadata are texts, whole numbers or lists of those.
inline FilePart gguf_file(const GgufHeader& header) {
  const auto kind = [](const Value& value) { return little_endian(value.get<std::string>() ? 8 : 11, 4); };
  const auto item = [](const Value& value) {
    return value.get<std::string>() ? gguf_text(*value.get<std::string>()) : little_endian(*value.get<int64_t>());
  };
  std::string bytes = "GGUF" + little_endian(3, 4) + little_endian(std::ssize(header.tensors)) +
                      little_endian(std::ssize(header.metadata));
  for (const Value::Entry& entry : header.metadata) {
    bytes += gguf_text(entry.key);
    if (const auto* list = entry.value.get<Value::List>()) {
      bytes += little_endian(9, 4) + kind(list->front()) + little_endian(std::ssize(*list));
      for (const Value& each : *list) bytes += item(each);
    } else {
      bytes += kind(entry.value) + item(entry.value);
    }
  }
  int64_t offset = 0;
  for (const GgufTensor& tensor : header.tensors) {
    bytes += gguf_text(tensor.name) + little_endian(tensor.shape.rank(), 4);
    for (const int64_t size : tensor.shape) bytes += little_endian(size);
    bytes += little_endian(tensor.type->id, 4) + little_endian(offset);
    offset += round_up(tensor.bytes(), 32);
  }
  return {bytes, round_up(std::ssize(bytes), 32) + offset};
}

}  // namespace willfit::testing

#include "engines/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// Far above any real file's, and low enough that a damaged count is caught before it is followed.
constexpr int64_t longest_header = 128 * MiB;
constexpr int64_t most_entries = 1 << 17;
constexpr int64_t most_items = 1 << 22;
constexpr int64_t most_kept = 2048;
constexpr int64_t chunk_bytes = 2 * MiB;

enum class ValueType : uint8_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };
constexpr std::array<int64_t, 13> kind_sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

class HeaderReader {
 public:
  HeaderReader(Sources& sources, FilePlace file, FilePart first)
      : sources_(sources), file_(std::move(file)), chunk_(std::move(first.bytes)), file_size_(first.file_size) {}

  GgufHeader read() {
    GgufHeader header{.name = name()};
    read_signature();
    const int64_t tensors = count("tensors", most_entries);
    const int64_t entries = count("metadata entries", most_entries);
    int64_t alignment = 32;
    for (int64_t i = 0; i < entries; ++i) {
      const std::string key = word("a metadata key");
      const Value value = read_value(kind());
      if (key == "general.alignment" && value.get<int64_t>()) alignment = *value.get<int64_t>();
      if (!value.is_null()) header.metadata.push_back({key, value});
    }
    if (alignment < 1 || alignment > GiB) damaged(text("its alignment is {}", alignment));
    int64_t data_end = 0;
    for (int64_t i = 0; i < tensors; ++i) {
      header.tensors.push_back(read_tensor());
      data_end = std::max(data_end, count("bytes before a tensor", largest_size) + header.tensors.back().bytes());
    }
    if (tensors > 0) header.missing_bytes = std::max<int64_t>(round_up(at_, alignment) + data_end - file_size_, 0);
    return header;
  }

 private:
  std::string name() const { return file_.repository.empty() ? file_.path : file_.repository + "/" + file_.path; }

  [[noreturn]] void damaged(const std::string& how) const {
    throw BadInput(text("the GGUF header is damaged near byte {}: {}. Download it again", with_commas(at_), how),
                   name());
  }

  void skip(int64_t size) {
    if (at_ + size > file_size_) {
      throw BadInput(
          text("the file ends after {} bytes, inside its GGUF header. Download it again", with_commas(file_size_)),
          name());
    }
    if (at_ + size > longest_header) damaged("it runs on for more than " + format_bytes(longest_header));
    at_ += size;
  }

  std::string_view take(int64_t size) {
    const int64_t start = at_;
    skip(size);
    if (at_ > chunk_start_ + std::ssize(chunk_)) {
      chunk_ = sources_.file_part(file_, start, chunk_bytes).value_or(FilePart{}).bytes;
      chunk_start_ = start;
      if (std::ssize(chunk_) < size) throw BadInput(text("reading broke off at byte {}", with_commas(start)), name());
    }
    return {chunk_.data() + (start - chunk_start_), static_cast<size_t>(size)};
  }

  uint64_t number(int64_t size) {
    const char* bytes = take(size).data();  // NOLINT(bugprone-suspicious-stringview-data-usage): its size is known
    uint64_t value = 0;
    while (size-- > 0) value = value << 8U | static_cast<unsigned char>(bytes[size]);
    return value;
  }

  int64_t count(std::string_view of, int64_t most, int64_t size = 8) {
    const uint64_t value = number(size);
    if (std::cmp_greater(value, most)) damaged(text("it claims {} {}", value, of));
    return static_cast<int64_t>(value);
  }

  std::string word(std::string_view what) {
    const std::string_view written = take(count(text("bytes for {}", what), 65535));
    if (written.empty()) damaged(text("{} is empty", what));
    return std::string(written);
  }

  ValueType kind() { return static_cast<ValueType>(count("as the type of a value", std::ssize(kind_sizes) - 1, 4)); }

  void read_signature() {
    if (!chunk_.starts_with("GGUF")) {
      const bool is_pointer = chunk_.starts_with("version https://git-lfs");
      throw BadInput(is_pointer       ? "this is a Git LFS pointer, not the model. Run git lfs pull"
                     : chunk_.empty() ? "the file is empty"
                                      : "this is not a GGUF file: it does not start with the letters GGUF",
                     name());
    }
    skip(4);
    const uint64_t version = number(4);
    if (version != 2 && version != 3) {
      throw BadInput(text("its GGUF version is {}. llama.cpp reads 2 and 3, little-endian", version), name());
    }
  }

  // Null for what is not kept.
  Value read_value(ValueType of) {
    if (of == ValueType::array) return read_list();
    if (of == ValueType::string) {
      const int64_t length = count("bytes for a text", longest_header);
      if (length <= most_kept) return take(length);
      skip(length);
      return {};
    }
    const uint64_t bits = number(kind_sizes[static_cast<size_t>(of)]);
    if (of == ValueType::f32) return static_cast<double>(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    if (of == ValueType::f64) return std::bit_cast<double>(bits);
    if (of == ValueType::i8) return int64_t{static_cast<int8_t>(bits)};
    if (of == ValueType::i16) return int64_t{static_cast<int16_t>(bits)};
    return of == ValueType::i32 ? int64_t{static_cast<int32_t>(bits)} : static_cast<int64_t>(bits);
  }

  Value read_list() {
    const ValueType of = kind();
    if (of == ValueType::array) damaged("a list holds lists");
    const int64_t items = count("items in a list", of == ValueType::string ? most_items : longest_header);
    if (of == ValueType::string) {
      for (int64_t i = 0; i < items; ++i) skip(count("bytes for a text", longest_header));
      return {};
    }
    if (items > most_kept) {
      skip(items * kind_sizes[static_cast<size_t>(of)]);
      return {};
    }
    Value::List list;
    for (int64_t i = 0; i < items; ++i) list.push_back(read_value(of));
    return list;
  }

  GgufTensor read_tensor() {
    GgufTensor tensor{.name = word("a tensor's name")};
    const int64_t rank = count("dimensions for " + tensor.name, 4, 4);
    double elements = 1;
    for (int64_t axis = 0; axis < rank; ++axis) {
      tensor.shape.push_back(count("elements along " + tensor.name, int64_t{1} << 32));
      elements *= static_cast<double>(tensor.shape[-1]);
    }
    if (elements > 1e13) damaged(tensor.name + " is larger than any model");
    const int64_t id = count("as the type of " + tensor.name, 1024, 4);
    tensor.type = ggml_type_with_id(id);
    if (!tensor.type) {
      throw NotModelled(text("{} has the tensor type {}, which is newer than willfit or a fork's", tensor.name, id),
                        name());
    }
    if (tensor.size(0) % tensor.type->block != 0) damaged(text("the rows of {} are not whole blocks", tensor.name));
    return tensor;
  }

  Sources& sources_;
  FilePlace file_;
  std::string chunk_;
  int64_t file_size_;
  int64_t chunk_start_ = 0;
  int64_t at_ = 0;
};

std::optional<GgufHeader> read_one(Sources& sources, const FilePlace& file) {
  auto first = sources.file_part(file, 0, chunk_bytes);
  if (!first) return std::nullopt;
  return HeaderReader(sources, file, std::move(*first)).read();
}

}  // namespace

std::optional<GgufHeader> read_gguf(Sources& sources, const FilePlace& file) {
  auto header = read_one(sources, file);
  if (!header) return header;
  const auto entry = std::ranges::find(header->metadata, "split.count", &Value::Entry::key);
  const int64_t* found = entry == header->metadata.end() ? nullptr : entry->value.get<int64_t>();
  const int64_t parts = found ? *found : 1;
  if (parts <= 1) return header;

  const auto ending = [&](int64_t part) { return text("-{:05}-of-{:05}.gguf", part, parts); };
  if (!file.path.ends_with(ending(1))) {
    throw BadInput(text("this is one of {} parts. Name the first, which ends in {}", parts, ending(1)), header->name);
  }
  for (int64_t part = 2; part <= parts; ++part) {
    const std::string path = file.path.substr(0, file.path.size() - ending(1).size()) + ending(part);
    const auto next = read_one(sources, {file.repository, path});
    if (!next) throw BadInput(text("part {} of {} is missing: {}", part, parts, path), header->name);
    header->tensors.insert(header->tensors.end(), next->tensors.begin(), next->tensors.end());
    header->missing_bytes = checked_sum(header->missing_bytes, next->missing_bytes);
  }
  return header;
}

}  // namespace willfit

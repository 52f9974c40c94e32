// indexed_dataset.py: _IndexWriter. After the header come an int32 length and an int64 offset for each sequence, then
// an int64 for each document. GPTDataset calls the sequences documents.
#include "frameworks/index_file.h"

#include <array>
#include <ranges>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr std::string_view magic{"MMIDIDX\0\0", 9};
constexpr int64_t header_bytes = 34;
constexpr std::array<uint64_t, 9> token_widths{0, 1, 1, 2, 4, 8, 8, 4, 2};  // by the header's code
constexpr uint64_t most_entries = uint64_t{1} << 48;

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : std::views::reverse(bytes)) number = number << 8U | static_cast<unsigned char>(byte);
  return number;
}

void require_header(std::string_view header, const std::string& path) {
  if (header.starts_with("TNTIDX")) {
    throw BadInput("this index is in the old lazy or cached format, which Megatron-Core cannot read. Make it as mmap",
                   path);
  }
  if (header.starts_with("version https://git-lfs")) {
    throw BadInput("this is a pointer of Git LFS, and not the index itself. Fetch it with git lfs pull", path);
  }
  if (!magic.starts_with(header.substr(0, magic.size()))) {
    throw BadInput("this is not one of Megatron's index files: it does not begin with MMIDIDX", path);
  }
  if (std::ssize(header) < header_bytes) {
    throw BadInput(text("the index is cut short: it has {} bytes, and its header alone takes {}. Copy or make it again",
                        header.size(), header_bytes),
                   path);
  }
  if (const uint64_t version = little_endian(header.substr(9, 8)); version != 1) {
    throw BadInput(text("the index has version {}, and Megatron reads only version 1", version), path);
  }
}

}  // namespace

std::optional<IndexFile> read_index_file(Sources& sources, const std::string& prefix) {
  const std::string path = prefix + ".idx";
  const auto start = sources.file_part({.path = path}, 0, header_bytes);
  if (!start) return std::nullopt;
  const std::string_view header = start->bytes;
  require_header(header, path);
  const uint64_t code = little_endian(header.substr(17, 1));
  const uint64_t sequences = little_endian(header.substr(18, 8));
  const uint64_t documents = little_endian(header.substr(26, 8));
  if (code == 0 || code >= token_widths.size() || sequences > most_entries || documents > most_entries) {
    throw BadInput("the index is damaged: its header has an impossible token type or count", path);
  }
  if (sequences == 0) throw BadInput("the index holds no documents", path);
  const auto count = static_cast<int64_t>(sequences);
  const int64_t whole = header_bytes + 12 * count + 8 * static_cast<int64_t>(documents);
  if (start->file_size < whole) {
    throw BadInput(text("the index is cut short: its {} documents take {} bytes, and it has {}. Copy or make it again",
                        with_commas(count), with_commas(whole), with_commas(start->file_size)),
                   path);
  }

  const auto number_at = [&](int64_t offset, int64_t size) {
    return little_endian(sources.file_part({.path = path}, offset, size).value_or(FilePart{}).bytes);
  };
  const uint64_t last_length = number_at(header_bytes + 4 * (count - 1), 4);
  const uint64_t last_offset = number_at(header_bytes + 12 * count - 8, 8);
  if (last_length > INT32_MAX || last_offset > largest_size || last_length + last_offset == 0) {
    throw BadInput("the index is damaged: its last document has an impossible length or place", path);
  }
  const uint64_t tokens = last_offset / token_widths.at(code) + last_length;
  const auto data_bytes = static_cast<int64_t>(tokens * token_widths.at(code));
  if (const auto data = sources.file_part({.path = prefix + ".bin"}, 0, 0); data && data->file_size < data_bytes) {
    throw BadInput(text("the data is cut short: its index says {} bytes, and it has {}. Copy or make it again",
                        with_commas(data_bytes), with_commas(data->file_size)),
                   prefix + ".bin");
  }
  return IndexFile{.shard = {.documents = count, .tokens = static_cast<int64_t>(tokens)},
                   .bytes = start->file_size,
                   .data_bytes = data_bytes};
}

}  // namespace willfit

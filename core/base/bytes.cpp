#include "base/bytes.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace willfit {

void throw_too_large() {
  throw BadInput(
      "the job's sizes overflow: it asks for over 512 PiB. Check the batch, the length and the model's shapes");
}

int64_t parse_bytes(std::string_view written, const std::string& where) {
  static constexpr std::array<std::pair<std::string_view, double>, 13> units{{
      {"b", 1},
      {"kb", 1e3},
      {"mb", 1e6},
      {"gb", 1e9},
      {"tb", 1e12},
      {"kib", 0x1p10},
      {"mib", 0x1p20},
      {"gib", 0x1p30},
      {"tib", 0x1p40},
      {"k", 0x1p10},
      {"m", 0x1p20},
      {"g", 0x1p30},
      {"t", 0x1p40},  // as Slurm and Docker read them
  }};
  const size_t digits = written.find_last_of("0123456789") + 1;
  const auto amount = parse_number(trim(written.substr(0, digits)));
  const std::string unit = lower(trim(written.substr(digits)));
  if (amount == 0.0) return 0;
  for (const auto& [name, bytes] : units) {
    if (name != unit || !amount || *amount < 0) continue;
    if (*amount * bytes > static_cast<double>(largest_size)) throw BadInput(text("'{}' is too large", written), where);
    return static_cast<int64_t>(*amount * bytes);
  }
  throw BadInput(text("'{}' is not a size: write a number and a unit, such as 1.5GiB", written), where);
}

std::string format_bytes(int64_t bytes) {
  const double mib = static_cast<double>(bytes) / MiB;
  return bytes < GiB ? text("{:.0f} MiB", mib) : text("{:.1f} GiB", mib / 1024);
}

}  // namespace willfit

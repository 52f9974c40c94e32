#include "base/bytes.h"

#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// "gb" is decimal. "gib" is binary, and so is "g", as Slurm and Docker read it.
std::optional<double> unit_size(std::string_view unit) {
  if (unit == "b") return 1;
  const size_t power = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit.front());
  if (power == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (!unit.empty() && unit != "ib" && unit != "b") return std::nullopt;
  return std::pow(unit == "b" ? 1000 : 1024, power + 1);
}

}  // namespace

void throw_too_large() {
  throw BadInput(
      "the job's sizes overflow: it asks for over 512 PiB. Check the batch, the length and the model's shapes");
}

int64_t parse_bytes(std::string_view written, const std::string& where) {
  const size_t digits = written.find_last_of("0123456789") + 1;
  const auto amount = parse_number(trim(written.substr(0, digits)));
  const std::string unit = lower(trim(written.substr(digits)));
  if (amount == 0.0) return 0;
  const auto size = unit_size(unit);
  if (!size || !amount || *amount < 0) {
    throw BadInput(text("'{}' is not a size: write a number and a unit, such as 1.5GiB", written), where);
  }
  if (*amount * *size > static_cast<double>(largest_size)) throw BadInput(text("'{}' is too large", written), where);
  return static_cast<int64_t>(*amount * *size);
}

std::string format_bytes(int64_t bytes) {
  const double mib = static_cast<double>(bytes) / MiB;
  if (bytes < GiB) return text("{:.0f} MiB", mib);
  const std::string gib = text("{:.1f}", mib / 1024);
  return text("{}{} GiB", with_commas(std::stoll(gib)), gib.substr(gib.size() - 2));
}

}  // namespace willfit

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace willfit {

inline constexpr size_t npos = std::string_view::npos;

// A size as a program printed it. The true one is within `slack` of `bytes`.
struct PrintedSize {
  int64_t bytes = 0;
  int64_t slack = 0;
};

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool is_letter(char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; }

// In lower case and without blanks, so that a wrapped line reads as the whole one.
std::string squeeze(std::string_view written);

// Whether the text holds one of the phrases, which have `|` between them.
bool holds_any(std::string_view written, std::string_view phrases);

// The number at the start, and the rest after it.
std::optional<double> take_number(std::string_view& written);

// A number and its unit at the start of squeezed text. Programs that print memory mean 2^30 by GB too.
std::optional<PrintedSize> leading_size(std::string_view written);

// Squeezed text. The phrases that its methods take are written with their blanks, and `|` separates choices.
class Passage {
 public:
  explicit Passage(std::string_view squeezed) : text_(squeezed) {}

  std::string_view text() const { return text_; }
  bool has(std::string_view phrases) const { return holds_any(text_, squeeze(phrases)); }
  // Where the last of them starts, counted from 1. 0 if none is there.
  size_t last(std::string_view phrases) const;
  // What follows the first one. Empty if none is there.
  Passage after(std::string_view phrases) const;

  std::optional<double> number_after(std::string_view phrases) const;
  std::optional<PrintedSize> size_after(std::string_view phrases) const;
  std::optional<PrintedSize> size_before(std::string_view phrases) const;

 private:
  std::string_view text_;
};

// With two decimals, as PyTorch prints a size.
std::string format_like_torch(int64_t bytes);

}  // namespace willfit

#pragma once

#include <span>
#include <string_view>

namespace willfit {

// What `willfit explain` prints, and what docs/findings.md is made from.
struct FindingPage {
  std::string_view code;
  std::string_view severities;
  std::string_view what;
  std::string_view why;
  std::string_view fix;
};

// By code.
std::span<const FindingPage> finding_pages();

// Refuses an unknown code, with the nearest ones.
const FindingPage& finding_page(std::string_view code);

}  // namespace willfit

#pragma once

#include <string_view>
#include <vector>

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
std::vector<FindingPage> finding_pages();

// Refuses an unknown code, with the nearest ones.
FindingPage finding_page(std::string_view code);

}  // namespace willfit

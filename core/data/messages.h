#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

namespace willfit {

// Messages as chat templates take them: a role, text as the content, and whatever else they came with.
struct Conversation {
  Value::List messages;
  std::vector<Value> images;  // taken out of the contents

  void add(std::string_view role, std::string content);
  // One message or a list of them, in OpenAI's or ShareGPT's keys. Anything else throws BadInput.
  void add_all(const Value& given);
  // Leaves what the last answer responds to.
  void drop_answer();
};

// Throws BadInput for bytes that were not UTF-8, which arrive as lone surrogates.
std::string_view checked_text(std::string_view written);

}  // namespace willfit

#include "data/messages.h"

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

const Value* present(const Value& map, std::string_view key, std::string_view other_key) {
  for (const std::string_view name : {key, other_key}) {
    if (const Value* found = map.find(name); found && !found->is_null()) return found;
  }
  return nullptr;
}

std::string_view usual_role(const std::string& role) {
  if (role == "human") return "user";
  if (role == "gpt" || role == "function_call") return "assistant";
  if (role == "observation") return "tool";
  return role;
}

// The text of a message's parts. Their images go to `images`.
std::string join_parts(const Value::List& parts, std::vector<Value>& images) {
  std::string words;
  for (const Value& part : parts) {
    const Value* type = part.find("type");
    const auto* kind = type ? type->get<std::string>() : nullptr;
    const Value* body = part.get<std::string>() ? &part : present(part, "text", "content");
    if (kind && kind->starts_with("image")) {
      const Value* image = present(part, "image", "image_url");
      images.push_back(image ? *image : part);
    } else if (body && body->get<std::string>()) {
      words += checked_text(*body->get<std::string>());
    } else {
      throw BadInput(text("a message has a part{} that is neither text nor an image", kind ? " of type " + *kind : ""));
    }
  }
  return words;
}

void add_message(Conversation& chat, const Value& given) {
  const Value* role = present(given, "role", "from");
  if (!role || !role->get<std::string>()) throw BadInput("a message has no role");
  const Value* content = present(given, "content", "value");
  Value::Map message;
  message.reserve(2);
  message.push_back({"role", usual_role(*role->get<std::string>())});
  if (const auto* words = content ? content->get<std::string>() : nullptr) {
    message.push_back({"content", checked_text(*words)});
  } else if (const auto* parts = content ? content->get<Value::List>() : nullptr) {
    message.push_back({"content", join_parts(*parts, chat.images)});
  } else if (present(given, "tool_calls", "function_call")) {
    message.push_back({"content", ""});
  } else {
    throw BadInput("a message has no text as its content");
  }
  for (const Value::Entry& entry : *given.get<Value::Map>()) {
    const bool is_taken = &entry.value == role || &entry.value == content;
    if (!is_taken && !entry.value.is_null()) message.push_back(entry);
  }
  chat.messages.emplace_back(std::move(message));
}

}  // namespace

std::string_view checked_text(std::string_view written) {
  for (size_t at = written.find('\xED'); at != std::string::npos; at = written.find('\xED', at + 1)) {
    const bool is_surrogate = at + 1 < written.size() && static_cast<unsigned char>(written[at + 1]) >= 0xA0;
    if (is_surrogate) throw BadInput("its text is not valid UTF-8");
  }
  return written;
}

void Conversation::add(std::string_view role, std::string content) {
  messages.emplace_back(Value::Map{{"role", role}, {"content", std::move(content)}});
}

void Conversation::add_all(const Value& given) {
  const auto* several = given.get<Value::List>();
  if (!several) {
    add_message(*this, given);
    return;
  }
  messages.reserve(messages.size() + several->size());
  for (const Value& message : *several) add_message(*this, message);
}

void Conversation::drop_answer() {
  if (messages.size() > 1 && *messages.back().find("role")->get<std::string>() == "assistant") messages.pop_back();
}

}  // namespace willfit

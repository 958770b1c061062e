#include "language/messages.hpp"

#include <fmt/format.h>

#include <cctype>

#include "language/transformer.hpp"

namespace ferry::language {
namespace {

using core::Json;

/// As `message.name` or `message['name']` does.
bool names_member(const std::string& chat_template, const std::string& name) {
  for (size_t at = 0; (at = chat_template.find(name, at + 1)) != std::string::npos;) {
    const char before = chat_template[at - 1], after = chat_template[at + name.size()];
    const bool goes_on = std::isalnum(static_cast<unsigned char>(after)) != 0 || after == '_';
    if (before == '.' ? !goes_on : (before == '\'' || before == '"') && after == before)
      return true;
  }
  return false;
}

void refuse_other_members(const SettingsFile& message, const std::string& chat_template) {
  // Without these an answer is incomplete, or learnt where it should not be.
  message.require({{"tool_calls", Json::array()},
                   {"function_call", nullptr},
                   {"reasoning_content", ""},
                   {"weight", 1},
                   {"loss_mask", 1},
                   {"train", true},
                   {"training", true}});
  for (const auto& [name, value] : message.json().items()) {
    const bool is_empty =
        value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
    if (name == "role" || name == "content" || name.empty() || is_empty) continue;
    if (names_member(chat_template, name))
      message.refuse(name, "The chat template reads it, and is given only role and content.");
  }
}

}  // namespace

std::vector<ChatMessage> messages_in(const SettingsFile& object, const LanguageModel& model) {
  if (!object.has("messages")) return {};
  const Json& list = object.json()["messages"];
  if (!list.is_array() || list.empty()) object.refuse("messages", "It takes a list of messages.");
  std::vector<ChatMessage> messages;
  for (const Json& entry : list) {
    const SettingsFile message(fmt::format("{}, message {}", object.source(), messages.size() + 1),
                               entry);
    refuse_other_members(message, LanguageParts::of(model).origin->chat_template);
    messages.push_back({message.word("role"), message.word("content")});
  }
  return messages;
}

}  // namespace ferry::language

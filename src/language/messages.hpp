#pragma once

#include <fmt/format.h>

#include "ferry/tokenizer.hpp"
#include "io/settings_file.hpp"

namespace ferry::language {

/// An object's `messages`, a list of `role` and `content`. None if it has no such member.
inline std::vector<ChatMessage> messages_in(const SettingsFile& object) {
  if (!object.has("messages")) return {};
  const core::Json& list = object.json()["messages"];
  if (!list.is_array() || list.empty()) object.refuse("messages", "It takes a list of messages.");
  std::vector<ChatMessage> messages;
  for (const core::Json& entry : list) {
    const SettingsFile message(fmt::format("{}, message {}", object.source(), messages.size() + 1),
                               entry);
    // A template would have written these.
    message.require(
        {{"tool_calls", core::Json::array()}, {"reasoning_content", ""}, {"weight", 1}});
    messages.push_back({message.word("role"), message.word("content")});
  }
  return messages;
}

}  // namespace ferry::language

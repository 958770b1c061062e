#pragma once

#include "ferry/language_model.hpp"
#include "io/settings_file.hpp"

namespace ferry::language {

/// An object's `messages`, a list of `role` and `content`. None if it has no such member. Any other
/// member of a message that would change what the model reads or learns is refused.
std::vector<ChatMessage> messages_in(const SettingsFile& object, const LanguageModel& model);

}  // namespace ferry::language

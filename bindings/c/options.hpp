#pragma once

// Arguments that are JSON objects.

#include <algorithm>
#include <span>

#include "base/format.hpp"
#include "io/settings_file.hpp"

namespace ferry::c {

/// A member that is misspelt must not go unnoticed.
inline SettingsFile object_of(const char* name, const char* text,
                              std::initializer_list<std::string_view> members) {
  SettingsFile object = SettingsFile::parse(name, text);
  for (const auto& [member, value] : object.json().items()) {
    if (std::ranges::count(members, member) == 0)
      object.refuse(member, fmt::format("It takes {}.", fmt::join(std::span(members), ", ")));
  }
  return object;
}

/// JSON from the caller is read as a file of settings is, but no file is at fault.
template <class Read>
auto read_argument(const Read& read) try {
  return read();
} catch (const FileError& error) {
  throw Error(error.what());
}

}  // namespace ferry::c

#pragma once

// Between C++'s exceptions and C's codes.

#include <string>
#include <vector>

#include "base/interruption.hpp"
#include "ferry/error.hpp"
#include "ferry/ferry.h"

namespace ferry::c {

/// For the exception that is being handled. It keeps the message for `ferry_error_message`.
ferry_status status_of_exception() noexcept;

template <class Action>
ferry_status attempt(const Action& action) noexcept {
  try {
    action();
    return FERRY_OK;
  } catch (...) {
    return status_of_exception();
  }
}

/// For an action that may compile or tune.
template <class Action>
ferry_status attempt_computing(const Action& action) noexcept {
  return attempt([&] {
    core::refuse_call_from_locked_check();
    action();
  });
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(std::string("The argument `") + name + "` is null.");
  return pointer;
}

/// The texts of an argument that is a list of them.
inline std::vector<std::string> texts_in(const char* const* texts, size_t count, const char* name) {
  std::vector<std::string> all;
  for (size_t i = 0; i < count; ++i) all.emplace_back(not_null(not_null(texts, name)[i], name));
  return all;
}

}  // namespace ferry::c

#pragma once

// Values as text. A marked character stays marked, escaped or not.

#include <optional>

#include "text/template/value.hpp"

namespace ferry::text::jinja {

/// As Python's `str`. An undefined value is empty.
void print(const Value& value, MarkedText& out, Budget& budget);
/// The same, as a string.
Value as_string(const Value& value, Budget& budget);

/// As the arguments of Python's `json.dumps`.
struct JsonOptions {
  bool escapes_non_ascii = false;
  bool sorts_keys = false;
  std::optional<MarkedText> indent = {};
  MarkedText comma = {", ", false}, colon = {": ", false};
};

MarkedText to_json(const Value& value, const JsonOptions& options, Budget& budget);

}  // namespace ferry::text::jinja

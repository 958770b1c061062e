#pragma once

// Python's operators, indexing and iteration, on a template's values.

#include "text/template/value.hpp"

namespace ferry::text::jinja {

/// Any binary operator but "and" and "or", which do not always evaluate both sides.
Value apply_operator(std::string_view name, const Value& left, const Value& right, Budget& budget);
bool equals(const Value& left, const Value& right, Budget& budget);
bool is_less(const Value& left, const Value& right, Budget& budget);

/// Undefined if there is none.
Value item_of(const Value& subject, const Value& key, Budget& budget);
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step,
               Budget& budget);
void set_item(Dict& dict, Value key, Value value, Budget& budget);

/// What a loop over it would see: a list's items, a dict's keys or a string's characters.
std::vector<Value> elements_of(const Value& subject, Budget& budget);
/// A dict's keys and values, as tuples.
std::vector<Value> pairs_of(const Value& subject, Budget& budget);

/// Where `part` next starts, at or after `from`, or npos. Unlike `find`, it takes linear time.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

}  // namespace ferry::text::jinja

#pragma once

// What a column's name suggests, for where its values could be either of two things.

#include <string_view>

namespace ferry {

/// As id, PassengerId and order_no do.
bool names_an_id(std::string_view name);
/// As age, year and num_rooms do.
bool names_a_quantity(std::string_view name);
/// As label and class_id do.
bool names_classes(std::string_view name);

}  // namespace ferry

#pragma once

#include <string_view>

namespace ferry::testing {

/// Does something whose outcome is seen only from outside the job. Returns the exit code.
int act(std::string_view deed);

}  // namespace ferry::testing

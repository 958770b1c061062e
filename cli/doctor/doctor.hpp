#pragma once

#include <string>
#include <vector>

namespace ferry::cli {

struct DoctorCommand {
  std::vector<std::string> require;  ///< Extensions that must be functional.
  bool json = false;
};

/// Reports the devices and the state of each extension. Throws only if a required one does not
/// work.
void doctor(const DoctorCommand& options);

}  // namespace ferry::cli

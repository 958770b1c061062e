#include "doctor.hpp"

#include "base/format.hpp"
#include "ferry/device.hpp"

namespace ferry::cli {

void doctor(const DoctorCommand& options) {
  fmt::print("{}", doctor_report({.json = options.json}));

  std::vector<std::string> failures;
  for (const std::string& name : options.require) {
    if (!functional(name))
      failures.push_back(fmt::format("{} is required: {}", name, why_not(name)));
  }
  if (!failures.empty()) throw DeviceError(fmt::format("{}", fmt::join(failures, "\n")));
}

}  // namespace ferry::cli

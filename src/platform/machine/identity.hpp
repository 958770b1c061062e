#pragma once

#include <string>

namespace ferry::core {

std::string host_name();

/// The system, its release and the architecture: "Linux 6.1.0 x86_64".
std::string system_description();

/// The maker's name for it, or "the host's processor" if the system does not say.
std::string processor_name();

}  // namespace ferry::core

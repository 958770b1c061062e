// Preloaded, it makes this machine another node of a cluster.
//
// Settings: name.

#include "fake.hpp"

EXPORT int gethostname(char* name, size_t size) noexcept {
  return std::snprintf(name, size, "%s", fake::setting("name").c_str()), 0;
}

#include "runtime/extension.hpp"

namespace ferry::core {

std::vector<std::string> extension_names() { return {}; }
ExtensionStatus extension_status(std::string_view) { return {.reason = "no module is built"}; }
std::vector<Backend*> extension_devices(std::string_view) { return {}; }
std::vector<Candidate> extension_candidates(Backend&, const Problem&) { return {}; }

}  // namespace ferry::core

// One of ferry's own modules, from a ferry of another version.
//
// Settings: major, minor.

#include "fake.hpp"
#include "plugins/extension.hpp"

namespace {

struct Working final : ferry::core::Extension {
  ferry::core::ExtensionStatus status() override { return {.functional = true}; }
};

}  // namespace

EXPORT const ferry::core::ModuleEntry ferry_module = {
    fake::number("major", FERRY_VERSION_MAJOR), fake::number("minor", FERRY_VERSION_MINOR),
    []() -> ferry::core::Extension* { return new Working; }};

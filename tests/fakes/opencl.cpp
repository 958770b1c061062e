// An OpenCL driver that claims a GPU and gets as far as describing it. PoCL is the one that works.
//
// Settings: version, devices, fault (abort, hang, exit).

#include <array>
#include <cstring>

#include "fake.hpp"

namespace {

std::array<void*, 128> table;
/// The platform and the device.
void** object = table.data();

int platform_ids(unsigned, void** platforms, unsigned* count) {
  fake::misbehave();
  if (platforms != nullptr) *platforms = &object;
  if (count != nullptr) *count = 1;
  return 0;
}

int device_ids(void*, uint64_t, unsigned room, void** devices, unsigned* count) {
  return fake::number("devices", 1) == 0 ? -1 : platform_ids(room, devices, count);
}

int device_info(void*, unsigned what, size_t room, char* answer, size_t* bytes) {
  constexpr unsigned name = 0x102B, version = 0x102F;
  // As a number, 4 is the type of a GPU, and will do for everything else.
  std::string text = what == name      ? "Fake GPU"
                     : what == version ? "OpenCL " + fake::setting("version", "1.2")
                                       : "\4";
  if (bytes != nullptr) *bytes = text.size() + 1;
  text.resize(room);
  if (answer != nullptr) std::memcpy(answer, text.data(), room);
  return 0;
}

void* create_context(void*, unsigned, void*, void*, void*, int* status) {
  *status = -2;
  return nullptr;
}

}  // namespace

EXPORT void* clGetExtensionFunctionAddress(const char* /*name*/) {
  table[2] = reinterpret_cast<void*>(device_ids);
  table[3] = reinterpret_cast<void*>(device_info);
  table[4] = reinterpret_cast<void*>(create_context);
  return reinterpret_cast<void*>(platform_ids);
}

#include "platform/machine/gpus.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "platform/files.hpp"

namespace ferry::core {
namespace {

constexpr struct {
  GpuMaker number;
  const char* name;
  const char* fix;
} makers[] = {
    {nvidia, "NVIDIA",
     "Install NVIDIA's driver (Debian: nvidia-driver and libcuda1), or start the container with "
     "--gpus all. No CUDA toolkit is needed."},
    {amd, "AMD",
     "Install Mesa's Vulkan driver (mesa-vulkan-drivers), or for an Instinct card ROCm's OpenCL "
     "runtime (rocm-opencl-runtime)."},
    {intel, "Intel",
     "Install Mesa's Vulkan driver (mesa-vulkan-drivers), or Intel's OpenCL runtime "
     "(intel-opencl-icd)."},
};

int hexadecimal_in(const std::filesystem::path& file) {
  int number = 0;
  std::ifstream(file) >> std::hex >> number;
  return number;
}

}  // namespace

std::vector<IdleGpu> gpus_without_runtime(std::span<const int> served_makers,
                                          const std::string& bus) {
  constexpr int display_controller = 0x03;
  std::vector<IdleGpu> idle;
  for (const std::filesystem::path& slot : entries_of(bus)) {
    const int vendor = hexadecimal_in(slot / "vendor");
    if (hexadecimal_in(slot / "class") >> 16 != display_controller ||
        std::count(served_makers.begin(), served_makers.end(), vendor) > 0) {
      continue;
    }
    for (const auto& maker : makers) {
      if (maker.number != vendor) continue;
      idle.push_back(
          {fmt::format("{} GPU at PCI {}", maker.name, slot.filename().string()), maker.fix});
    }
  }
  return idle;
}

std::string gpu_device_files() {
  std::vector<std::filesystem::path> files = entries_of("/dev/dri", "renderD");
  for (const std::filesystem::path& file : entries_of("/dev", "nvidia")) files.push_back(file);
  files.emplace_back("/dev/dxg");
  std::string names;
  for (const std::filesystem::path& file : files) {
    if (access(file.c_str(), R_OK | W_OK) == 0)
      names += fmt::format("{} {} ", file.string(), file_stamp(file));
  }
  return names;
}

}  // namespace ferry::core

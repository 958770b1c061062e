#include "engine.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/cpu.hpp"
#include "compile/dispatch.hpp"
#include "ferry/device.hpp"
#include "platform/limits/memory.hpp"
#include "plugins/extension.hpp"
#include "text.hpp"

namespace ferry::cli::bench {
namespace {

using namespace core;

Backend& nth_gpu(int64_t number) {
  int64_t found = 0;
  for (const std::string& extension : device_kinds()) {
    if (extension_status(extension).has_only_cpus) continue;
    for (Backend* device : extension_devices(extension)) {
      if (!static_cast<GpuBackend*>(device)->target().runs_on_host && found++ == number)
        return *device;
    }
  }
  if (found > 0)
    throw DeviceError(fmt::format("There is no gpu:{}; the last is gpu:{}.", number, found - 1));
  throw DeviceError(
      fmt::format("--engine=gpu needs a GPU, and none is usable. CUDA: {}", why_not("cuda")));
}

/// What the host can give without swapping or passing its container's limit. Linux grants more
/// than that, and then kills the process.
double free_host_bytes() {
  return std::min<double>(available_memory(), tightest_memory_limit().room());
}

bool is_library(const std::string& name) {
  const std::vector<std::string> extensions = extension_names();
  return name == "ferry" ||
         std::find(extensions.begin(), extensions.end(), name) != extensions.end();
}

/// Colons once did what commas do, so they separate parts unless they join a library and its
/// algorithm.
std::vector<std::string> parts_of_names(const std::string& list) {
  std::vector<std::string> parts;
  for (const std::string& item : split(list, ',')) {
    const std::vector<std::string> pieces = split(item, ':');
    if (pieces.size() == 2 && is_library(split(pieces[0], '-')[0]) && !is_library(pieces[1])) {
      parts.push_back(item);
    } else {
      parts.insert(parts.end(), pieces.begin(), pieces.end());
    }
  }
  std::erase(parts, "");
  return parts;
}

bool is_named(const Candidate& candidate, const std::vector<std::string>& parts) {
  return std::any_of(parts.begin(), parts.end(), [&](const std::string& part) {
    return candidate.name.find(part) != std::string::npos;
  });
}

}  // namespace

Backend& device_for(const std::string& engine) {
  const std::vector<std::string> parts = split(engine, ':');
  if (parts[0] == "gpu") return nth_gpu(parts.size() > 1 ? whole_number(parts[1]) : 0);
  const std::string name = Device(engine == "cpu:0" ? "cpu" : engine).name();
  for (Backend* device : extension_devices(split(name, ':')[0])) {
    if (device->name() == name) return *device;
  }
  return cpu::backend();
}

void require_memory(Backend& device, double bytes) {
  constexpr double surely_fits = 64 << 20;
  if (bytes < surely_fits) return;
  const bool uses_host = device.is_host() || static_cast<GpuBackend&>(device).target().runs_on_host;
  const auto total = static_cast<double>(device.memory_bytes());
  if (bytes > 0.9 * (uses_host ? std::min(total, free_host_bytes()) : total)) {
    throw Stop{Status::skipped, "Not enough RAM"};
  }
}

Shortlist shortlist_for(const Case& test, Backend& device, const Problem& problem) {
  const std::vector<std::string> wanted = parts_of_names(test.manner.impl);
  const std::vector<std::string> unwanted = parts_of_names(test.skip_impl);
  const bool is_first_sight = !test.manner.is_timed() && wanted.empty() && unwanted.empty();
  std::vector<Candidate> all =
      (is_first_sight ? untried_candidates_on : candidates_on)(device)(problem);

  const auto is_wanted = [&](const Candidate& candidate) {
    return wanted.empty() || is_named(candidate, wanted);
  };
  if (test.manner.verbosity >= 2 || std::none_of(all.begin(), all.end(), is_wanted)) {
    all = every_candidate(device, problem);
  }
  std::erase_if(all, std::not_fn(is_wanted));
  const size_t skipped =
      std::erase_if(all, [&](const Candidate& candidate) { return is_named(candidate, unwanted); });
  return {all, skipped > 0};
}

}  // namespace ferry::cli::bench

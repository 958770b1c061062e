#include "plugins/cuda_library.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/arithmetic.hpp"
#include "device/making_room.hpp"
#include "plugins/smoke_test.hpp"

namespace ferry::core {
namespace {

int capability_of(Backend& device) { return static_cast<CudaBackend&>(device).architecture(); }

/// What a verdict depends on. The driver's version is known even on a machine that has no GPU.
Facts circumstances(const ExtensionStatus& cuda) {
  Facts given = {{"driver version", cuda.version}};
  if (cuda.functional) given["driver"] = cuda.path;
  for (Backend* device : extension_devices("cuda")) {
    given["GPUs"] += fmt::format("{} ", capability_of(*device));
  }
  return given;
}

bool serves(const Facts& facts, int capability) {
  return capability >= std::stoi(facts.at("oldest GPU")) &&
         capability <= std::stoi(facts.at("newest GPU"));
}

}  // namespace

ExtensionStatus CudaLibrary::status() {
  std::vector<std::string> files;
  try {
    files = installs();
  } catch (const Unfit& absent) {
    return {.reason = absent.what(), .fix = absent.fix};
  }
  const ExtensionStatus cuda = extension_status("cuda");
  auto [status, facts] = first_fit(name_, files, circumstances(cuda));
  file_ = status.path;
  facts_ = facts;
  if (status.functional && !cuda.functional) {
    status.functional = false;
    status.reason = fmt::format("{} loads, but CUDA does not work: {}", title_, cuda.reason);
    status.fix = cuda.fix;
  }
  return status;
}

std::vector<Candidate> CudaLibrary::candidates(Backend& device, const Problem& problem) {
  if (!serves(facts_, capability_of(device))) return {};
  return candidates_on(static_cast<CudaBackend&>(device), problem);
}

void CudaLibrary::examine(Examination& examination) {
  const bool has_gpu = examination.given.contains("driver");
  // First, so that the library finds this driver and no other.
  if (has_gpu) const SharedLibrary driver(examination.given["driver"]);
  const Needs needs = inspect(examination);
  examination.note("oldest GPU", std::to_string(needs.oldest_gpu));
  examination.note("newest GPU", std::to_string(needs.newest_gpu));
  file_ = examination.file;
  facts_ = examination.noted;
  check_against_driver(needs, examination);
  if (!has_gpu) return;

  examination.begin("starting CUDA");
  std::vector<Backend*> devices = extension_devices("cuda");
  std::erase_if(devices, [&](Backend* device) { return !serves(facts_, capability_of(*device)); });
  if (devices.empty()) {
    const ExtensionStatus cuda = extension_status("cuda");
    throw Unfit("a second process cannot use CUDA: " + cuda.reason, cuda.fix);
  }
  try_on_any(devices, [&](Backend& device) {
    for (const Problem& problem : trial_problems()) {
      examination.begin("running a first " + describe(problem));
      try_problem(device, problem, candidates(device, problem));
    }
  });
}

void CudaLibrary::check_against_driver(const Needs& needs, Examination& examination) {
  const std::string library = fmt::format("{} {}", title_, facts_["version"]);
  const std::string& driver = examination.given["driver version"];
  if (const int major = std::atoi(driver.c_str()); major > 0 && needs.cuda_major > major) {
    throw Unfit(
        fmt::format("this {} was built for CUDA {}, and the driver runs CUDA {} or older", library,
                    needs.cuda_major, driver),
        fmt::format("Upgrade NVIDIA's driver, or install a {} built for CUDA {}.", title_, major));
  }
  std::istringstream gpus(examination.given["GPUs"]);
  int capability = 0;
  for (int next = 0; gpus >> next;) {
    if (serves(facts_, next)) return;
    capability = next;
  }
  if (capability == 0) return;
  const bool too_new = capability > needs.newest_gpu;
  throw Unfit(fmt::format("{} is for GPUs {} sm_{}, and this one is sm_{}", library,
                          too_new ? "up to" : "from", too_new ? needs.newest_gpu : needs.oldest_gpu,
                          capability),
              fmt::format("Install {} {}, one that supports sm_{}.",
                          too_new ? "a newer" : "an older", title_, capability));
}

void LibraryHandles::use(CudaBackend& device, const std::function<void(void*, void*)>& work) {
  const CudaBackend::Scope scope(device);
  std::unique_lock lookup(mutex_);
  std::array<Guarded, 2>& pair = handles_[&device];
  // Both at once, because making one is not something to do inside a capture.
  for (Guarded& each : pair) {
    if (each.handle == nullptr) each.handle = with_room(device, create_);
  }
  lookup.unlock();
  Guarded& mine = pair[scope.is_capturing() ? 1 : 0];
  const std::lock_guard turn(mine.mutex);
  with_room(device, [&] { work(mine.handle, scope.stream()); });
}

void* aligned_workspace(Buffer workspace) {
  const auto address = reinterpret_cast<intptr_t>(workspace.address());
  return reinterpret_cast<void*>(round_up(address, workspace_alignment));
}

const void* scale_factor(bool one, DType dtype) {
  static constexpr double doubles[] = {0, 1};
  static constexpr float floats[] = {0, 1};
  if (dtype == DType::f64) return &doubles[one];
  return &floats[one];
}

}  // namespace ferry::core

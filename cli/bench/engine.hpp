#pragma once

// The device that a case runs on, and the candidates that it may use there.

#include "case.hpp"
#include "device/candidate.hpp"

namespace ferry::cli::bench {

/// Throws DeviceError, with the reason, if there is no such device.
core::Backend& device_for(const std::string& engine);

/// Throws Stop unless the device has room for this much more.
void require_memory(core::Backend& device, double bytes);

struct Shortlist {
  std::vector<core::Candidate> candidates;
  bool skips_some = false;
};

/// The candidates for the case's convolution that `--impl` and `--skip-impl` leave.
Shortlist shortlist_for(const Case& test, core::Backend& device, const core::Problem& problem);

}  // namespace ferry::cli::bench

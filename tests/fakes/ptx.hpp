#pragma once

// Runs PTX on the host, for kernels whose threads do not work together: it knows no shared memory,
// barriers, warp operations or f64.

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace fake {

struct PtxKernel {
  size_t parameters = 0;
  std::function<void(unsigned blocks, unsigned threads, std::span<const uint64_t> arguments)> run;
};

/// Throws std::out_of_range for an instruction that it does not know.
PtxKernel compile_ptx(const std::string& text);

}  // namespace fake

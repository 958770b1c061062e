#pragma once

// For the parts of the language that are instructions only NVIDIA has, or only its later GPUs.

#include "backends/gpu/language/kernel.hpp"
#include "ferry/dtype.hpp"

namespace ferry::core::gpu {

constexpr int ampere = 80;
constexpr int hopper = 90;

/// `pattern` has $0, $1... for the arguments, which include what it writes.
void add_ptx(int generation, std::string pattern, Values args = {});
/// Adds an operation with one result, which NVIDIA's GPUs are given from sm_80 on.
Value compute_since_ampere(Op op, Type type, Values args);
/// "{$first, ...}" for `count` arguments.
std::string operands(size_t first, size_t count);
Value address_of(const Place& place);
/// As tensor cores name it.
const char* ptx_name(DType dtype);

}  // namespace ferry::core::gpu

#pragma once

// A bare Matmul or Convolution in oneDNN's terms.

#include <array>
#include <oneapi/dnnl/dnnl.hpp>

#include "ir/problem.hpp"

namespace ferry::core::onednn {

const dnnl::engine& engine();

/// Full precision, and scratch memory that the caller supplies.
dnnl::primitive_attr attributes();

/// One of the problem's buffers.
struct Argument {
  int role;                   ///< DNNL_ARG_SRC and so on.
  dnnl::memory::desc layout;  ///< As ferry holds it, counted from its first element.
  int64_t offset;             ///< Of that element, in bytes.
};

struct Operation {
  dnnl::primitive_desc descriptor;
  std::array<Argument, 3> arguments;  ///< In the buffers' order.
};

/// Throws Error or dnnl::error, with the reason, if oneDNN cannot do it.
Operation operation_for(const Problem& problem);

}  // namespace ferry::core::onednn

#pragma once

#include <optional>

#include "ir/problem.hpp"

namespace ferry::core::cudnn {

/// What cuDNN's fused call does after a forward convolution: relu(result + bias + residual).
/// The numbers are places among the epilogue's inputs.
struct Epilogue {
  int bias = -1;
  int residual = -1;  ///< If there is one.
  bool has_relu = false;
};

/// Nothing unless the whole problem is a forward convolution of plain inputs with such a store.
std::optional<Epilogue> epilogue_of(const Problem& problem);

}  // namespace ferry::core::cudnn

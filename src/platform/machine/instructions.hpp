#pragma once

namespace ferry::core {

/// The processor's dot products. Each is of use only with the vectors that it extends.
struct InstructionSets {
  bool avx_vnni = false, avx512_vnni = false, avx512_bf16 = false;
  bool amx = false;  ///< Matrix tiles of bf16, which only oneDNN has kernels for.
};

const InstructionSets& instruction_sets();

}  // namespace ferry::core

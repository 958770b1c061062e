#pragma once

// A built kernel, as the printers see it.

#include <array>
#include <string>

#include "backends/gpu/language/value.hpp"
#include "device/backend.hpp"

namespace ferry::core::gpu {

enum class Op : uint8_t {
  // One result, from the arguments.
  add,
  subtract,
  multiply,
  divide,
  remainder,
  multiply_high,
  maximum,
  minimum,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  less,
  less_equal,
  equal,
  not_equal,
  below,
  negate,
  logical_not,
  abs,
  floor,
  rint,
  sqrt,
  fma,
  select,
  convert,
  bit_cast,
  from_f16,
  to_f16,
  pack_f16,  ///< The low half, then the high one. So is the next.
  pack_bf16,
  // A step or two out, and zero for a result too small to be a normal number.
  fast_exp2,
  fast_reciprocal,
  shuffle_xor,

  copy,
  thread_index,
  block_index,
  block_count,
  // Memory. The arguments are the guard, the index, and for a store the values.
  load,
  store,
  address,      ///< PTX only, as is the next.
  map_address,  ///< Of the tensor map whose number is the argument.
  barrier,
  shared_barrier,  ///< It need not order accesses to buffers, nor need the next.
  subgroup_barrier,
  // Cooperative matrices, SPIR-V only. Each has an i32 register for its name, and each operation
  // has the factors' dtype as its first argument.
  zero_sums,
  load_matrix,  ///< Then the index, the pitch in bytes, and whether it is the left factor and
                ///< K-major.
  add_product,  ///< Then the sums, which change, and the two factors.
  store_sums,   ///< Then the index, the pitch and the sums.
  scale_sums,  ///< Then the index and the pitch of a matrix of f32, and the sums to multiply by it.
  ptx,         ///< An instruction that only NVIDIA has. Its arguments include what it writes.
  // Control. A variable is a register that `declare` makes and `assign` changes.
  declare,
  assign,
  begin_if,
  end_if,
  begin_loop,  ///< The result is the counter; the arguments are its start, end and step.
  end_loop,
};

/// One of the kernel's buffers, or a part of the block's shared memory.
struct Region {
  static constexpr int shared = -1;
  int buffer = shared;
  int64_t start = 0;  ///< In bytes.

  bool is_shared() const { return buffer == shared; }
};

struct Statement {
  Op op;
  Values results = {};
  Values args = {};
  Region region = {};
  int scale = 0;             ///< The bytes that one step of the index moves.
  int bytes = 0;             ///< Of each value in memory.
  std::string pattern = {};  ///< For `ptx`: the text, with $0, $1... for the arguments.
  int generation = 0;        ///< For `ptx`: 80 for sm_80 and later; 90 for sm_90a alone.
};

struct Program {
  std::string name;
  int block_threads = 0;
  int buffers = 0;
  int maps = 0;
  int64_t shared_bytes = 0;
  bool starts_early = false;  ///< As KernelSource has it.
  /// Its warpgroups trade registers, so it starts with all that a multiprocessor has.
  bool takes_all_registers = false;
  bool pairs_blocks = false;          ///< In clusters of two.
  Values scalars;                     ///< The registers that the scalar parameters arrive in.
  std::array<int, 5> registers = {};  ///< How many there are of each type.
  std::vector<Statement> statements;
};

std::string print_ptx(const Program& program);
std::string print_opencl(const Program& program);
KernelSource print_spirv(const Program& program, const GpuTarget& target);

}  // namespace ferry::core::gpu

#pragma once

// A built kernel, as the printers see it.

#include <array>
#include <string>

#include "backends/gpu/language/value.hpp"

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
  ptx,  ///< An instruction that only NVIDIA has. Its arguments include what it writes.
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

}  // namespace ferry::core::gpu

#pragma once

// A kernel is written as an ordinary C++ function that makes a Kernel and then uses the functions
// here and in value.hpp. C++'s own loops and conditions act while it is built; `loop` and `when`
// act while it runs.

#include <functional>

#include "backends/gpu/language/statement_log.hpp"
#include "base/key.hpp"
#include "device/backend.hpp"

namespace ferry::core::gpu {

struct KernelOptions {
  std::string name;
  int block_threads = 256;
  int buffers = 0;
  /// Sizes and numbers are constants. Otherwise they are arguments, so that the same source serves
  /// other shapes and needs no new compilation.
  bool specialised = false;
  /// i64 if any index can pass 2^31.
  Type index_type = Type::i32;
  bool starts_early = false;  ///< As KernelSource has it.
};

/// The thread's current kernel, for as long as it lives.
class Kernel {
 public:
  Kernel(const GpuTarget& target, KernelOptions options);
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  static Kernel& current();

  const GpuTarget& target() const { return target_; }
  const KernelOptions& options() const { return options_; }
  int64_t shared_bytes() const { return program_.shared_bytes; }
  /// In the language of the device.
  KernelSource source() const;
  /// Equal for two kernels only if their sources are, and far quicker to make. It follows `key`.
  std::string key(Key key) const;
  /// What the scalar parameters are to be.
  const std::vector<int64_t>& scalar_arguments() const { return scalar_arguments_; }

  const std::vector<TensorMap>& maps() const { return maps_; }

  Value new_register(Type type);
  void add(const Statement& statement) { log_.add(statement); }
  /// Adds a statement with one result.
  Value compute(Op op, Type type, std::initializer_list<Value> args);
  /// A new scalar parameter that will hold the constant.
  Value argument(Value constant);
  /// The constant itself in a specialised kernel, else an argument.
  Value parameter(Value constant);
  Region allocate_shared(int64_t bytes);
  /// A new parameter. Returns its number among the maps.
  int add_map(const TensorMap& map);
  void take_all_registers() { program_.takes_all_registers = true; }
  void pair_blocks() { program_.pairs_blocks = true; }
  /// As KernelSource has it.
  void make_whole_program() { is_whole_program_ = true; }
  void make_cooperative() { is_cooperative_ = true, program_.starts_early = false; }

 private:
  Kernel* outer_;
  const GpuTarget& target_;
  KernelOptions options_;
  Program program_;  ///< Without its statements.
  StatementLog log_;
  std::vector<int64_t> scalar_arguments_;
  std::vector<TensorMap> maps_;
  bool is_whole_program_ = false, is_cooperative_ = false;
};

/// A size, stride or offset, of the index type. Zero and one are always constants.
Value size(int64_t value);
Values sizes(const std::vector<int64_t>& values);
/// The same for a number of tiles or blocks, which is one at sizes that are like any others.
Value tile_count(int64_t value);

Value thread_index();
/// Of the index type.
Value block_index();
/// The same from the last block to the first. GEMMs go forwards, so a kernel between two that
/// counts in this way starts with what the one has just left in L2, and ends with what the other
/// starts with.
Value block_index_from_end();
/// Every thread of the block must reach it. It orders their accesses to memory.
void barrier();
/// The same for shared memory alone, so that loads from buffers may stay in flight.
void shared_barrier();

/// The address `region` + `index` * `scale` bytes.
struct Place {
  Region region;
  Value index;
  int scale;
};

/// 1, 2 or 4 values, of at most 16 bytes in all and aligned to that size. Zeros if not `guard`.
Values load(const Place& place, Type type, int count, Value guard = true);
void store(const Place& place, const Values& values, Value guard = true);
/// One or two bytes, as the low part of an i32.
Value load_narrow(const Place& place, int bytes, Value guard = true);
void store_narrow(const Place& place, int bytes, Value value, Value guard = true);

/// A number that can be changed inside `loop` and `when`.
class Variable {
 public:
  explicit Variable(Value initial);

  Value get() const;
  void set(Value value) const;

 private:
  friend class Variables;
  Variable() = default;

  Value register_;
};

/// Several variables that change together.
class Variables {
 public:
  explicit Variables(const Values& initial);
  /// They hold nothing until they are set. For PTX only.
  static Variables unset(int count, Type type);

  size_t size() const { return variables_.size(); }
  Values get() const;
  void set(const Values& values) const;
  /// For instructions that change them in place.
  Values registers() const;

 private:
  std::vector<Variable> variables_;
};

void when(Value condition, const std::function<void()>& body);
void loop(Value start, Value end, Value step, const std::function<void(Value)>& body);

/// Splits a row-major position into an index for each size.
Values unravel(Value position, const Values& sizes);

}  // namespace ferry::core::gpu

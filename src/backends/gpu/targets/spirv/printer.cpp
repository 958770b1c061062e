// Prints a kernel as SPIR-V 1.6 for Vulkan 1.3, with buffer addresses and Vulkan's memory model.

#include <algorithm>

#include "backends/gpu/language/matrix.hpp"
#include "backends/gpu/targets/spirv/arithmetic.hpp"
#include "backends/gpu/targets/spirv/loop.hpp"
#include "backends/gpu/targets/spirv/shared_memory.hpp"

namespace ferry::core::gpu {
namespace spirv {
namespace {

bool touches_buffer(const Statement& statement) { return !statement.region.is_shared(); }

bool needs_subgroups(const Statement& statement) {
  return statement.op == Op::shuffle_xor || statement.op == Op::subgroup_barrier ||
         statement.op == Op::zero_sums;
}

/// Can one thread's access to a buffer have to wait for another's at a barrier? Only then are
/// barriers made to cover buffers, which costs some GPUs their first-level cache.
bool orders_buffers(const std::vector<Statement>& statements) {
  std::set<int> loaded;
  bool has_stored = false, has_barrier = false, waits_after_store = false;
  int depth = 0;
  for (const Statement& statement : statements) {
    depth += (statement.op == Op::begin_loop ? 1 : 0) - (statement.op == Op::end_loop ? 1 : 0);
    if (statement.op == Op::barrier) {
      has_barrier = true;
      waits_after_store = has_stored;
      if (has_stored && depth > 0) return true;
    }
    if (!touches_buffer(statement)) continue;
    if (waits_after_store) return true;
    if (statement.op == Op::load) {
      loaded.insert(statement.region.buffer);
      continue;
    }
    if (has_barrier && (depth > 0 || loaded.contains(statement.region.buffer))) return true;
    has_stored = true;
  }
  return false;
}

/// Is there a product of matrices between that `begin_loop` and its end? NVIDIA's driver unrolls
/// such a loop eight times unless it is told not to, which triples its time to compile and makes it
/// spill.
bool multiplies_in_loop(const Statement* statement) {
  for (int depth = 1; depth > 0;) {
    const Op op = (++statement)->op;
    if (op == Op::add_product) return true;
    depth += (op == Op::begin_loop ? 1 : 0) - (op == Op::end_loop ? 1 : 0);
  }
  return false;
}

class Printer {
 public:
  Printer(const Program& program, const GpuTarget& target)
      : program_(program),
        target_(target),
        uses_subgroups_(std::ranges::any_of(program.statements, needs_subgroups)),
        orders_buffers_(orders_buffers(program.statements)),
        registers_(module_, program),
        parameters_(module_, program, target.spirv),
        shared_(module_, registers_, program.shared_bytes, target.spirv.aliases_shared_memory) {}

  KernelSource print() {
    add_modes();
    int number = Parameters::first_buffer + program_.buffers;
    for (const Value& scalar : program_.scalars) registers_.set(scalar, parameters_.load(number++));
    thread_ = thread_index();
    for (const Statement& statement : program_.statements) print(statement);
    return {.name = program_.name,
            .text = module_.finish(program_.name),
            .block_threads = program_.block_threads,
            .uses_subgroups = uses_subgroups_};
  }

 private:
  void add_modes() {
    module_.add_mode(ExecutionModeLocalSize, {static_cast<uint32_t>(program_.block_threads), 1, 1});
    const auto add = [&](int widths, Capability capability, ExecutionMode mode) {
      for (const uint32_t width : {16, 32, 64}) {
        if ((widths & width) == 0) continue;
        module_.require(capability);
        module_.add_mode(mode, {width});
      }
    };
    const SpirvDialect& dialect = target_.spirv;
    add(dialect.denorm_preserve, CapabilityDenormPreserve, ExecutionModeDenormPreserve);
    add(dialect.signed_zero_inf_nan_preserve, CapabilitySignedZeroInfNanPreserve,
        ExecutionModeSignedZeroInfNanPreserve);
    add(dialect.rounding_mode_rte, CapabilityRoundingModeRTE, ExecutionModeRoundingModeRTE);
  }

  /// Vulkan does not promise that a subgroup's threads are neighbours, so they are numbered by it.
  Id thread_index() {
    if (!uses_subgroups_ || program_.block_threads % target_.subgroup_threads != 0)
      return module_.built_in(BuiltInLocalInvocationIndex, word_);
    module_.require(CapabilityGroupNonUniform);
    const Id first = module_.compute(
        OpIMul, word_,
        {module_.built_in(BuiltInSubgroupId, word_), module_.word(target_.subgroup_threads)});
    return module_.compute(OpIAdd, word_,
                           {first, module_.built_in(BuiltInSubgroupLocalInvocationId, word_)});
  }

  Id block_index() {
    const Id all = module_.built_in(BuiltInWorkgroupId, module_.vector_type(word_, 3));
    return module_.compute(OpIAdd, word_,
                           {module_.compute(OpCompositeExtract, word_, {all, 0}),
                            parameters_.load(Parameters::first_block)});
  }

  /// The operands of a load or a store, around the value if there is one.
  Words in_buffer(const Statement& statement, int bytes, const Words& value = {}) {
    if (bytes < 4)
      module_.require(bytes == 1 ? CapabilityStorageBuffer8BitAccess
                                 : CapabilityStorageBuffer16BitAccess);
    const Id wide = module_.type(Type::i64);
    const auto number = [&](int64_t n) { return module_.constant(convert(n, Type::i64)); };
    Id index = registers_[statement.args[1]];
    if (statement.args[1].type == Type::i32) index = module_.compute(OpSConvert, wide, {index});
    Id address =
        module_.compute(OpIAdd, wide,
                        {parameters_.load(Parameters::first_buffer + statement.region.buffer),
                         module_.compute(OpIMul, wide, {index, number(statement.scale)})});
    if (statement.region.start != 0)
      address = module_.compute(OpIAdd, wide, {address, number(statement.region.start)});
    const Id pointer_type =
        module_.pointer_type(StorageClassPhysicalStorageBuffer, transfer_type(module_, bytes));
    Words operands = {module_.compute(OpConvertUToPtr, pointer_type, {address})};
    operands.insert(operands.end(), value.begin(), value.end());
    operands.push_back(MemoryAccessAlignedMask |
                       (orders_buffers_ ? MemoryAccessNonPrivatePointerMask : 0));
    operands.push_back(bytes);
    return operands;
  }

  Id cast(Id value, Id from, Id to) {
    return from == to ? value : module_.compute(OpBitcast, to, {value});
  }

  /// The same word, by way of a zero that the driver cannot see. NVIDIA's and Mesa's otherwise drop
  /// a conversion to f16 and back, and with it the rounding. The shift is arithmetic so that every
  /// bit is unknown, those of a pair's high half too.
  Id hidden(Id word) {
    const Id zero = module_.compute(OpShiftRightArithmetic, word_,
                                    {parameters_.load(Parameters::block_count), module_.word(31)});
    return module_.compute(OpBitwiseXor, word_, {word, zero});
  }

  void load(const Statement& statement) {
    const Values& results = statement.results;
    const int count = static_cast<int>(results.size()), bytes = count * statement.bytes;
    const Id moved = transfer_type(module_, bytes), each = module_.type(results[0].type);
    const Id all = module_.vector_type(each, count);
    const auto read = [&] {
      const Id value = statement.region.is_shared()
                           ? shared_.load(statement, bytes)
                           : module_.compute(OpLoad, moved, in_buffer(statement, bytes));
      return bytes < 4 ? module_.compute(OpUConvert, all, {value}) : cast(value, moved, all);
    };
    const Value& guard = statement.args[0];
    const Id values =
        guard.is_constant() ? read() : module_.computed_if(registers_[guard], all, read);
    for (uint32_t i = 0; i < results.size(); ++i)
      registers_.set(results[i],
                     count == 1 ? values : module_.compute(OpCompositeExtract, each, {values, i}));
  }

  void store(const Statement& statement, const Words& args) {
    const int count = static_cast<int>(args.size()) - 2, bytes = count * statement.bytes;
    const Id moved = transfer_type(module_, bytes);
    const Id all = module_.vector_type(module_.type(statement.args[2].type), count);
    Id value = count == 1
                   ? args[2]
                   : module_.compute(OpCompositeConstruct, all, {args.begin() + 2, args.end()});
    value = bytes < 4 ? module_.compute(OpUConvert, moved, {value}) : cast(value, all, moved);
    const Id merge = statement.args[0].is_constant() ? 0 : module_.begin_if(args[0]);
    if (statement.region.is_shared()) {
      shared_.store(statement, bytes, value);
    } else {
      module_.add(OpStore, in_buffer(statement, bytes, {value}));
    }
    if (merge != 0) module_.end_if(merge);
  }

  void barrier(uint32_t scope, bool covers_buffers) {
    const uint32_t semantics = MemorySemanticsAcquireReleaseMask |
                               MemorySemanticsMakeAvailableMask | MemorySemanticsMakeVisibleMask |
                               MemorySemanticsWorkgroupMemoryMask |
                               (covers_buffers ? MemorySemanticsUniformMemoryMask : 0);
    module_.add(OpControlBarrier,
                {module_.word(scope), module_.word(scope), module_.word(semantics)});
  }

  Id matrix_type(const Statement& statement, uint32_t use) {
    const auto dtype = static_cast<DType>(statement.args[0].integer);
    const auto [rows, columns, k] = matrices_of(target_, dtype);
    module_.require(CapabilityCooperativeMatrixKHR, "SPV_KHR_cooperative_matrix");
    if (dtype == DType::bf16)
      module_.require(CapabilityBFloat16CooperativeMatrixKHR, "SPV_KHR_bfloat16");
    const Id element = use == CooperativeMatrixUseMatrixAccumulatorKHR
                           ? module_.type(Type::f32)
                           : module_.half_type(dtype == DType::bf16);
    return module_.type(
        OpTypeCooperativeMatrixKHR,
        {element, module_.word(ScopeSubgroup),
         module_.word(use == CooperativeMatrixUseMatrixBKHR ? k : rows),
         module_.word(use == CooperativeMatrixUseMatrixAKHR ? k : columns), module_.word(use)});
  }

  void print_matrices(const Statement& statement, const Words& args) {
    const Id sums = matrix_type(statement, CooperativeMatrixUseMatrixAccumulatorKHR);
    if (statement.op == Op::zero_sums) {
      const Id zero = module_.constant(convert(0, Type::f32));
      registers_.declare(statement.results[0], sums,
                         module_.constant(OpConstantComposite, sums, {zero}));
    } else if (statement.op == Op::load_matrix) {
      const bool is_left = statement.args[3].is(1), is_k_major = statement.args[4].is(1);
      const Id type = matrix_type(
          statement, is_left ? CooperativeMatrixUseMatrixAKHR : CooperativeMatrixUseMatrixBKHR);
      const uint32_t layout = is_left == is_k_major ? CooperativeMatrixLayoutRowMajorKHR
                                                    : CooperativeMatrixLayoutColumnMajorKHR;
      registers_.set(statement.results[0], shared_.load_matrix(statement, type, layout));
    } else if (statement.op == Op::add_product) {
      registers_.assign(statement.args[1], module_.compute(OpCooperativeMatrixMulAddKHR, sums,
                                                           {args[2], args[3], args[1]}));
    } else if (statement.op == Op::scale_sums) {
      const Id factors = shared_.load_matrix(statement, sums, CooperativeMatrixLayoutRowMajorKHR);
      for (size_t i = 3; i < args.size(); ++i)
        registers_.assign(statement.args[i], module_.compute(OpFMul, sums, {args[i], factors}));
    } else {
      shared_.store_matrix(statement, args[3]);
    }
  }

  void print(const Statement& statement) {
    Words args;
    for (const Value& arg : statement.args) args.push_back(registers_[arg]);
    const Value result = statement.results.empty() ? Value() : statement.results[0];
    const auto give = [&](Id id) { registers_.set(result, id); };
    switch (statement.op) {
      case Op::copy: return give(args[0]);
      case Op::declare: return registers_.declare(result, module_.type(result.type), args[0]);
      case Op::assign: return registers_.assign(result, args[0]);
      case Op::thread_index: return give(thread_);
      case Op::block_index: return give(block_index());
      case Op::block_count: return give(parameters_.load(Parameters::block_count));
      case Op::shuffle_xor:
        module_.require(CapabilityGroupNonUniformShuffle);
        return give(module_.compute(OpGroupNonUniformShuffleXor, module_.type(result.type),
                                    {module_.word(ScopeSubgroup), args[0], args[1]}));
      case Op::load: return load(statement);
      case Op::store: return store(statement, args);
      case Op::barrier: return barrier(ScopeWorkgroup, orders_buffers_);
      case Op::shared_barrier: return barrier(ScopeWorkgroup, false);
      case Op::subgroup_barrier: return barrier(ScopeSubgroup, false);
      case Op::zero_sums:
      case Op::load_matrix:
      case Op::add_product:
      case Op::scale_sums:
      case Op::store_sums: return print_matrices(statement, args);
      case Op::to_f16:
      case Op::pack_f16: return give(hidden(print_arithmetic(module_, statement, args)));
      case Op::begin_if: return conditions_.push_back(module_.begin_if(args[0]));
      case Op::end_if: module_.end_if(conditions_.back()); return conditions_.pop_back();
      case Op::begin_loop:
        loops_.emplace_back(module_, result.type, args, target_.spirv.limits_loops,
                            multiplies_in_loop(&statement));
        return give(loops_.back().counter());
      case Op::end_loop: loops_.back().end(parameters_); return loops_.pop_back();
      default:
        give(print_arithmetic(module_, statement, args));
        return registers_.follow(statement);
    }
  }

  const Program& program_;
  const GpuTarget& target_;
  const bool uses_subgroups_, orders_buffers_;
  Module module_;
  const Id word_ = module_.type(Type::i32);
  Registers registers_;
  Parameters parameters_;
  SharedMemory shared_;
  Id thread_ = 0;
  Words conditions_;  ///< The labels that end those that are open.
  std::vector<Loop> loops_;
};

}  // namespace
}  // namespace spirv

KernelSource print_spirv(const Program& program, const GpuTarget& target) {
  return spirv::Printer(program, target).print();
}

}  // namespace ferry::core::gpu

#include "backends/gpu/targets/spirv/shared_memory.hpp"

#include <bit>

namespace ferry::core::gpu::spirv {
namespace {

/// It is the barriers that make accesses available and visible. If each access did, Mesa would put
/// a fence beside it.
constexpr uint32_t for_block = MemoryAccessNonPrivatePointerMask;

}  // namespace

Id transfer_type(Module& module, int bytes) {
  return bytes < 4 ? module.integer_type(bytes)
                   : module.vector_type(module.integer_type(4), bytes / 4);
}

Id SharedMemory::element(const Statement& statement, int width) {
  const Value& index = statement.args[1];
  const Id word = module_.type(Type::i32);
  const auto scaled = [&](Id count) {
    if (statement.scale % width == 0)
      return module_.compute(OpIMul, word, {count, module_.word(statement.scale / width)});
    const Id bytes = module_.compute(OpIMul, word, {count, module_.word(statement.scale)});
    // Without its constant term it may be negative.
    return module_.compute(OpShiftRightArithmetic, word,
                           {bytes, module_.word(std::countr_zero(static_cast<unsigned>(width)))});
  };
  const int64_t constant =
      statement.region.start + int64_t{registers_.constant_term(index)} * statement.scale;
  const Id variable = registers_.without_constant_term(index);
  if (constant % width == 0)
    return module_.compute(OpIAdd, word, {scaled(variable), module_.word(constant / width)});
  return module_.compute(OpUDiv, word, {element(statement, 1), module_.word(width)});
}

Id SharedMemory::pointer(int width, Id element) {
  const Id of = transfer_type(module_, width);
  Id& array = arrays_[width];
  if (array == 0) {
    Id type = module_.type(OpTypeArray, {of, module_.word(bytes_ / width)});
    if (has_aliases_) {
      module_.require(CapabilityWorkgroupMemoryExplicitLayoutKHR,
                      "SPV_KHR_workgroup_memory_explicit_layout");
      if (width == 1) module_.require(CapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR);
      if (width == 2) module_.require(CapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR);
      module_.decorate(type, DecorationArrayStride, {static_cast<uint32_t>(width)});
      type = module_.block_type({{type, 0}});
    }
    array = module_.global_variable(StorageClassWorkgroup, type);
    if (has_aliases_) module_.decorate(array, DecorationAliased);
  }
  return module_.compute(
      OpAccessChain, module_.pointer_type(StorageClassWorkgroup, of),
      has_aliases_ ? Words{array, module_.word(0), element} : Words{array, element});
}

Id SharedMemory::read(int width, Id element) {
  return module_.compute(OpLoad, transfer_type(module_, width),
                         {pointer(width, element), for_block});
}

void SharedMemory::write(int width, Id element, Id value) {
  module_.add(OpStore, {pointer(width, element), value, for_block});
}

Id SharedMemory::next_word(Id element, int words) {
  return module_.compute(OpIAdd, module_.type(Type::i32), {element, module_.word(words)});
}

Id SharedMemory::bit_in_word(const Statement& statement) {
  const Id word = module_.type(Type::i32);
  const Id byte = module_.compute(OpBitwiseAnd, word, {element(statement, 1), module_.word(3)});
  return module_.compute(OpIMul, word, {byte, module_.word(8)});
}

Id SharedMemory::load(const Statement& statement, int bytes) {
  if (has_aliases_ || bytes == 4) return read(bytes, element(statement, bytes));
  const Id first = element(statement, 4), type = transfer_type(module_, bytes);
  if (bytes < 4) {
    const Id shifted = module_.compute(OpShiftRightLogical, module_.type(Type::i32),
                                       {read(4, first), bit_in_word(statement)});
    return module_.compute(OpUConvert, type, {shifted});
  }
  Words words;
  for (int i = 0; i < bytes / 4; ++i) words.push_back(read(4, next_word(first, i)));
  return module_.compute(OpCompositeConstruct, type, words);
}

void SharedMemory::store(const Statement& statement, int bytes, Id value) {
  if (has_aliases_ || bytes == 4) return write(bytes, element(statement, bytes), value);
  const Id first = element(statement, 4), word = module_.type(Type::i32);
  for (uint32_t i = 0; i < bytes / 4; ++i)
    write(4, next_word(first, static_cast<int>(i)),
          module_.compute(OpCompositeExtract, word, {value, i}));
  if (bytes > 4) return;
  // Other threads may be writing the rest of the word.
  const Id place = pointer(4, first), bit = bit_in_word(statement);
  const Id scope = module_.word(ScopeWorkgroup), relaxed = module_.word(0);
  const Id own =
      module_.compute(OpShiftLeftLogical, word, {module_.word((1 << 8 * bytes) - 1), bit});
  module_.compute(OpAtomicAnd, word, {place, scope, relaxed, module_.compute(OpNot, word, {own})});
  const Id bits =
      module_.compute(OpShiftLeftLogical, word, {module_.compute(OpUConvert, word, {value}), bit});
  module_.compute(OpAtomicOr, word, {place, scope, relaxed, bits});
}

// A stride counts the array's elements, and not the matrix's.

Id SharedMemory::load_matrix(const Statement& statement, Id type, uint32_t layout) {
  const int width = matrix_width();
  return module_.compute(OpCooperativeMatrixLoadKHR, type,
                         {pointer(width, element(statement, width)), module_.word(layout),
                          module_.word(statement.args[2].integer / width), for_block});
}

void SharedMemory::store_matrix(const Statement& statement, Id matrix) {
  const int width = matrix_width();
  module_.add(OpCooperativeMatrixStoreKHR,
              {pointer(width, element(statement, width)), matrix,
               module_.word(CooperativeMatrixLayoutRowMajorKHR),
               module_.word(statement.args[2].integer / width), for_block});
}

}  // namespace ferry::core::gpu::spirv

#pragma once

#include "backends/gpu/targets/spirv/registers.hpp"

namespace ferry::core::gpu::spirv {

/// The unsigned scalar or vector in which 1 to 16 bytes move.
Id transfer_type(Module& module, int bytes);

/// A block's shared memory. Where the driver allows, it is an array of each width over the same
/// bytes. Elsewhere it is an array of words, and other widths are put together from those.
class SharedMemory {
 public:
  SharedMemory(Module& module, const Registers& registers, int64_t bytes, bool has_aliases)
      : module_(module), registers_(registers), bytes_(bytes), has_aliases_(has_aliases) {}

  // The place is the statement's, whose index is its second argument.

  Id load(const Statement& statement, int bytes);
  void store(const Statement& statement, int bytes, Id value);
  Id load_matrix(const Statement& statement, Id type, uint32_t layout);
  void store_matrix(const Statement& statement, Id matrix);

 private:
  /// The number of the element of that width which holds the place.
  Id element(const Statement& statement, int width);
  Id pointer(int width, Id element);
  Id next_word(Id element, int words);
  Id bit_in_word(const Statement& statement);
  Id read(int width, Id element);
  void write(int width, Id element, Id value);
  int matrix_width() const { return has_aliases_ ? 16 : 4; }

  Module& module_;
  const Registers& registers_;
  int64_t bytes_;
  bool has_aliases_;
  std::map<int, Id> arrays_;  ///< By width.
};

}  // namespace ferry::core::gpu::spirv

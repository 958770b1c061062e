#pragma once

#include <array>

#include "backends/gpu/language/statement.hpp"
#include "backends/gpu/targets/spirv/module.hpp"

namespace ferry::core::gpu::spirv {

/// The ids of a kernel's registers.
class Registers {
 public:
  Registers(Module& module, const Program& program);

  /// For a variable it adds a load of what that holds now.
  Id operator[](const Value& value) const;
  void set(const Value& value, Id id) { ids_[static_cast<int>(value.type)][value.number] = id; }
  /// Makes the register a variable, which may be a matrix.
  void declare(const Value& name, Id type, Id initial);
  void assign(const Value& name, Id value) const;

  // Shared memory is indexed by elements, and a driver cannot see through the shift that makes one
  // of a sum of bytes. It would hold each address of an unrolled loop in a register of its own.

  /// Follows the constant term of an i32 through sums and products. The statement must last.
  void follow(const Statement& statement);
  int32_t constant_term(const Value& value) const;
  Id without_constant_term(const Value& value) const;

 private:
  struct Origin {
    const Statement* statement = nullptr;
    uint32_t constant_term = 0;
  };

  Id id_of(const Value& value) const { return ids_[static_cast<int>(value.type)][value.number]; }
  bool is_variable(const Value& value) const {
    return !value.is_constant() && variables_.contains(id_of(value));
  }

  Module& module_;
  std::map<Id, Id> variables_;  ///< The type of what each points to.
  std::array<Words, 5> ids_;
  std::vector<Origin> origins_;
};

}  // namespace ferry::core::gpu::spirv

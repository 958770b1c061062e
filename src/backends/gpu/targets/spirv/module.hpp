#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/gpu/language/value.hpp"
#include "backends/gpu/targets/spirv/opcodes.hpp"

namespace ferry::core::gpu::spirv {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

/// A SPIR-V module with one function, as it is being assembled. Types and constants are declared on
/// first use, with the capabilities that they need.
class Module {
 public:
  Module();

  Id new_id() { return bound_++; }
  void require(Capability capability, const char* extension = nullptr);
  void add_mode(ExecutionMode mode, const Words& operands);
  void decorate(Id target, Decoration decoration, const Words& operands = {});

  Id type(Opcode opcode, const Words& operands);
  /// Integers are all unsigned, as it is the operations that have a sign.
  Id type(Type of);
  Id integer_type(int bytes);
  Id half_type(bool is_bf16);
  /// The element itself if there is only one.
  Id vector_type(Id element, int count);
  Id pointer_type(StorageClass storage, Id to) { return type(OpTypePointer, {storage, to}); }
  /// A new struct with an explicit layout, from its members' types and offsets.
  Id block_type(const std::vector<std::pair<Id, uint32_t>>& members);

  Id constant(Opcode opcode, Id type, const Words& operands = {});
  Id constant(const Value& value);
  Id word(uint32_t number) { return constant(Value(static_cast<int32_t>(number))); }

  Id global_variable(StorageClass storage, Id type);
  Id local_variable(Id type);
  Id built_in(BuiltIn which, Id type);

  /// Adds an instruction with a result to the function.
  Id compute(Opcode opcode, Id type, const Words& operands);
  Id compute(GlslInstruction instruction, Id type, const Words& operands);
  void add(Opcode opcode, const Words& operands);
  void begin_block(Id label);
  /// Starts the block that runs if `condition`. Returns the label for `end_if`.
  Id begin_if(Id condition);
  void end_if(Id merge);
  /// What `body` computes if `condition`, and otherwise zeros.
  Id computed_if(Id condition, Id type, const std::function<Id()>& body);

  /// Ends the function, and gives the module's bytes.
  std::string finish(const std::string& name);

 private:
  Id bound_ = 1;
  Id function_ = new_id(), glsl_ = new_id(), first_label_ = new_id(), label_ = first_label_;
  std::set<uint32_t> capabilities_;
  std::set<std::string> extensions_;
  std::map<Words, Id> declared_;
  std::map<BuiltIn, Id> built_ins_;
  Words interface_, modes_, annotations_, declarations_, locals_, body_;
};

}  // namespace ferry::core::gpu::spirv

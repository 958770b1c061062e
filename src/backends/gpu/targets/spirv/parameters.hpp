#pragma once

#include "backends/gpu/language/statement.hpp"
#include "backends/gpu/targets/spirv/module.hpp"

namespace ferry::core::gpu::spirv {

/// The parameters, as GpuProgram describes them. The first are push constants, and the rest lie in
/// a uniform buffer.
class Parameters {
 public:
  static constexpr int first_block = 0, block_count = 1, first_buffer = 2;

  Parameters(Module& module, const Program& program, const SpirvDialect& dialect)
      : module_(module) {
    const uint32_t push_constant_bytes = dialect.push_constant_bytes;
    std::vector<std::pair<Id, uint32_t>> members[2];
    const auto add = [&](Type of, uint32_t offset) {
      const bool is_pushed = offset < push_constant_bytes;
      auto& list = members[is_pushed ? 0 : 1];
      all_.push_back({module.type(of), is_pushed, static_cast<uint32_t>(list.size())});
      list.emplace_back(module.type(of), is_pushed ? offset : offset - push_constant_bytes);
    };
    add(Type::i32, 0);
    add(Type::i32, 4);
    uint32_t offset = 0;
    for (int buffer = 0; buffer < program.buffers; ++buffer) add(Type::i64, offset += 8);
    for (const Value& scalar : program.scalars) add(scalar.type, offset += 8);
    if (dialect.limits_loops) add(Type::i64, offset + 8);
    pushed_ = module.global_variable(StorageClassPushConstant, module.block_type(members[0]));
    if (members[1].empty()) return;
    rest_ = module.global_variable(StorageClassUniform, module.block_type(members[1]));
    module.decorate(rest_, DecorationDescriptorSet, {0});
    module.decorate(rest_, DecorationBinding, {0});
  }

  int last() const { return static_cast<int>(all_.size()) - 1; }

  Id load(int number) const {
    const auto [type, is_pushed, member] = all_[number];
    const Id pointer_type =
        module_.pointer_type(is_pushed ? StorageClassPushConstant : StorageClassUniform, type);
    const Id pointer = module_.compute(OpAccessChain, pointer_type,
                                       {is_pushed ? pushed_ : rest_, module_.word(member)});
    return module_.compute(OpLoad, type, {pointer});
  }

 private:
  struct Parameter {
    Id type;
    bool is_pushed;
    uint32_t member;
  };

  Module& module_;
  std::vector<Parameter> all_;
  Id pushed_ = 0, rest_ = 0;
};

}  // namespace ferry::core::gpu::spirv

#include "backends/gpu/targets/spirv/registers.hpp"

namespace ferry::core::gpu::spirv {

Registers::Registers(Module& module, const Program& program)
    : module_(module), origins_(program.registers[static_cast<int>(Type::i32)]) {
  for (size_t type = 0; type < ids_.size(); ++type) ids_[type].resize(program.registers[type]);
}

Id Registers::operator[](const Value& value) const {
  if (value.is_constant()) return module_.constant(value);
  const Id id = id_of(value);
  return is_variable(value) ? module_.compute(OpLoad, variables_.at(id), {id}) : id;
}

void Registers::declare(const Value& name, Id type, Id initial) {
  set(name, module_.local_variable(type));
  variables_[id_of(name)] = type;
  assign(name, initial);
}

void Registers::assign(const Value& name, Id value) const {
  module_.add(OpStore, {id_of(name), value});
}

void Registers::follow(const Statement& statement) {
  const bool adds = statement.op == Op::add;
  if ((!adds && statement.op != Op::multiply) || statement.results[0].type != Type::i32) return;
  const Value &a = statement.args[0], &b = statement.args[1];
  if ((!adds && !b.is_constant()) || is_variable(a) || is_variable(b)) return;
  const auto x = static_cast<uint32_t>(constant_term(a)),
             y = static_cast<uint32_t>(constant_term(b));
  origins_[statement.results[0].number] = {&statement, adds ? x + y : x * y};
}

int32_t Registers::constant_term(const Value& value) const {
  if (value.is_constant()) return static_cast<int32_t>(value.integer);
  return value.type == Type::i32 ? static_cast<int32_t>(origins_[value.number].constant_term) : 0;
}

Id Registers::without_constant_term(const Value& value) const {
  if (value.is_constant()) return module_.word(0);
  const Id word = module_.type(Type::i32);
  if (value.type == Type::i64) return module_.compute(OpUConvert, word, {(*this)[value]});
  if (constant_term(value) == 0) return (*this)[value];
  const Statement& origin = *origins_[value.number].statement;
  const Value &a = origin.args[0], &b = origin.args[1];
  if (origin.op == Op::multiply)
    return module_.compute(OpIMul, word, {without_constant_term(a), (*this)[b]});
  if (a.is_constant() || b.is_constant()) return without_constant_term(a.is_constant() ? b : a);
  return module_.compute(OpIAdd, word, {without_constant_term(a), without_constant_term(b)});
}

}  // namespace ferry::core::gpu::spirv

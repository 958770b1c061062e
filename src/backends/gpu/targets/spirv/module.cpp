#include "backends/gpu/targets/spirv/module.hpp"

#include <bit>
#include <cstring>

#include "base/lists.hpp"

namespace ferry::core::gpu::spirv {
namespace {

constexpr uint32_t magic_number = 0x07230203, version_1_6 = 0x00010600;

void append(Words& section, Opcode opcode, const Words& first, const Words& rest = {}) {
  section.push_back(static_cast<uint32_t>(1 + first.size() + rest.size()) << 16 | opcode);
  extend(section, first);
  extend(section, rest);
}

Words literal(const std::string& text) {
  Words words(text.size() / sizeof(uint32_t) + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

}  // namespace

Module::Module()
    : capabilities_{CapabilityShader, CapabilityVulkanMemoryModel,
                    CapabilityPhysicalStorageBufferAddresses} {}

void Module::require(Capability capability, const char* extension) {
  capabilities_.insert(capability);
  if (extension != nullptr) extensions_.insert(extension);
}

void Module::add_mode(ExecutionMode mode, const Words& operands) {
  append(modes_, OpExecutionMode, {function_, mode}, operands);
}

void Module::decorate(Id target, Decoration decoration, const Words& operands) {
  append(annotations_, OpDecorate, {target, decoration}, operands);
}

Id Module::type(Opcode opcode, const Words& operands) {
  Words key = operands;
  key.push_back(opcode);
  Id& id = declared_[key];
  if (id == 0) append(declarations_, opcode, {id = new_id()}, operands);
  return id;
}

Id Module::type(Type of) {
  if (of == Type::boolean) return type(OpTypeBool, {});
  if (!is_real(of)) return integer_type(size_of(of));
  if (of == Type::f64) require(CapabilityFloat64);
  return type(OpTypeFloat, {8U * size_of(of)});
}

Id Module::integer_type(int bytes) {
  if (bytes != 4)
    require(bytes == 1 ? CapabilityInt8 : bytes == 2 ? CapabilityInt16 : CapabilityInt64);
  return type(OpTypeInt, {8U * bytes, 0});
}

Id Module::half_type(bool is_bf16) {
  if (is_bf16) {
    require(CapabilityBFloat16TypeKHR, "SPV_KHR_bfloat16");
    return type(OpTypeFloat, {16, FPEncodingBFloat16KHR});
  }
  require(CapabilityFloat16);
  return type(OpTypeFloat, {16});
}

Id Module::vector_type(Id element, int count) {
  return count == 1 ? element : type(OpTypeVector, {element, static_cast<uint32_t>(count)});
}

Id Module::block_type(const std::vector<std::pair<Id, uint32_t>>& members) {
  const Id block = new_id();
  Words types;
  for (const auto& [member, offset] : members) {
    append(annotations_, OpMemberDecorate,
           {block, static_cast<uint32_t>(types.size()), DecorationOffset, offset});
    types.push_back(member);
  }
  append(declarations_, OpTypeStruct, {block}, types);
  decorate(block, DecorationBlock);
  return block;
}

Id Module::constant(Opcode opcode, Id type, const Words& operands) {
  Words key = operands;
  extend(key, Words{type, opcode});
  Id& id = declared_[key];
  if (id == 0) append(declarations_, opcode, {type, id = new_id()}, operands);
  return id;
}

Id Module::constant(const Value& value) {
  const Id of = type(value.type);
  if (value.type == Type::boolean)
    return constant(value.is(0) ? OpConstantFalse : OpConstantTrue, of);
  auto bits = static_cast<uint64_t>(value.integer);
  if (value.type == Type::f32) bits = std::bit_cast<uint32_t>(static_cast<float>(value.real));
  if (value.type == Type::f64) bits = std::bit_cast<uint64_t>(value.real);
  Words words = {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)};
  words.resize(size_of(value.type) / sizeof(uint32_t));
  return constant(OpConstant, of, words);
}

Id Module::global_variable(StorageClass storage, Id type) {
  const Id pointer = pointer_type(storage, type), variable = new_id();
  append(declarations_, OpVariable, {pointer, variable, storage});
  return interface_.emplace_back(variable);
}

Id Module::local_variable(Id type) {
  const Id pointer = pointer_type(StorageClassFunction, type), variable = new_id();
  append(locals_, OpVariable, {pointer, variable, StorageClassFunction});
  return variable;
}

Id Module::built_in(BuiltIn which, Id type) {
  Id& variable = built_ins_[which];
  if (variable == 0) {
    variable = global_variable(StorageClassInput, type);
    decorate(variable, DecorationBuiltIn, {which});
  }
  return compute(OpLoad, type, {variable});
}

Id Module::compute(Opcode opcode, Id type, const Words& operands) {
  const Id result = new_id();
  append(body_, opcode, {type, result}, operands);
  return result;
}

Id Module::compute(GlslInstruction instruction, Id type, const Words& operands) {
  const Id result = new_id();
  append(body_, OpExtInst, {type, result, glsl_, instruction}, operands);
  return result;
}

void Module::add(Opcode opcode, const Words& operands) { append(body_, opcode, operands); }

void Module::begin_block(Id label) { add(OpLabel, {label_ = label}); }

Id Module::begin_if(Id condition) {
  const Id inside = new_id(), merge = new_id();
  add(OpSelectionMerge, {merge, 0});
  add(OpBranchConditional, {condition, inside, merge});
  begin_block(inside);
  return merge;
}

void Module::end_if(Id merge) {
  add(OpBranch, {merge});
  begin_block(merge);
}

Id Module::computed_if(Id condition, Id type, const std::function<Id()>& body) {
  const Id before = label_, merge = begin_if(condition), result = body(), inside = label_;
  end_if(merge);
  return compute(OpPhi, type, {result, inside, constant(OpConstantNull, type), before});
}

std::string Module::finish(const std::string& name) {
  const Id nothing = type(OpTypeVoid, {}), signature = type(OpTypeFunction, {nothing});
  Words all = {magic_number, version_1_6, 0, bound_, 0};
  for (const uint32_t capability : capabilities_) append(all, OpCapability, {capability});
  for (const std::string& extension : extensions_) append(all, OpExtension, literal(extension));
  append(all, OpExtInstImport, {glsl_}, literal("GLSL.std.450"));
  append(all, OpMemoryModel, {AddressingModelPhysicalStorageBuffer64, MemoryModelVulkan});
  Words entry = literal(name);
  extend(entry, interface_);
  append(all, OpEntryPoint, {ExecutionModelGLCompute, function_}, entry);
  for (const Words* section : {&modes_, &annotations_, &declarations_}) extend(all, *section);
  append(all, OpFunction, {nothing, function_, 0, signature});
  append(all, OpLabel, {first_label_});
  for (const Words* section : {&locals_, &body_}) extend(all, *section);
  append(all, OpReturn, {});
  append(all, OpFunctionEnd, {});
  return {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(uint32_t)};
}

}  // namespace ferry::core::gpu::spirv

#include "backends/gpu/language/inline_ptx.hpp"

#include "ferry/error.hpp"

namespace ferry::core::gpu {

void add_ptx(int generation, std::string pattern, Values args) {
  Kernel::current().add({.op = Op::ptx,
                         .args = std::move(args),
                         .pattern = std::move(pattern),
                         .generation = generation});
}

Value compute_since_ampere(Op op, Type type, Values args) {
  const Value result = Kernel::current().new_register(type);
  Kernel::current().add(
      {.op = op, .results = {result}, .args = std::move(args), .generation = ampere});
  return result;
}

Value address_of(const Place& place) {
  Kernel& kernel = Kernel::current();
  const Value address = kernel.new_register(place.region.is_shared() ? Type::i32 : Type::i64);
  kernel.add({Op::address, {address}, {true, place.index}, place.region, place.scale});
  return address;
}

const char* ptx_name(DType dtype) {
  if (dtype == DType::f32) return "tf32";
  if (dtype == DType::f16) return "f16";
  if (dtype == DType::bf16) return "bf16";
  throw DeviceError("tensor cores do not multiply " + to_string(dtype));
}

std::string operands(size_t first, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i)
    text.append(i > 0 ? ", $" : "$").append(std::to_string(first + i));
  return "{" + text + "}";
}

}  // namespace ferry::core::gpu

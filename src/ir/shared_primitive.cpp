#include "ir/shared_primitive.hpp"

#include <array>

#include "base/arithmetic.hpp"
#include "base/overloaded.hpp"
#include "base/per_thread.hpp"

namespace ferry::core {
namespace {

struct RecentPrimitives {
  std::array<std::shared_ptr<const Primitive>, 256> by_hash;
};

uint64_t hash_of(const Shape& shape) {
  uint64_t hash = 0;
  for (const int64_t size : shape) hash = hash * 1000003 + size;
  return hash;
}

uint64_t hash_of(const Primitive& primitive) {
  const uint64_t own = std::visit(
      Overloaded{[](const Reshape& op) { return hash_of(op.shape); },
                 [](const Permute& op) { return hash_of(op.axes); },
                 [](const Broadcast& op) { return hash_of(op.shape); },
                 [](const Slice& op) {
                   return hash_of({op.axis, op.start, op.count});
                 },
                 [](const Map& op) -> uint64_t { return std::hash<const Expr*>()(op.expr.get()); },
                 [](const Reduce& op) { return hash_of(op.axes) + static_cast<int>(op.reducer); },
                 [](const Convolution& op) { return hash_of(op.input) + hash_of(op.weight); },
                 [](const auto&) { return uint64_t{0}; }},
      primitive);
  return mix_bits(own * std::variant_size_v<Primitive> + primitive.index());
}

}  // namespace

SharedPrimitive::SharedPrimitive(const Primitive& primitive) {
  // These hold a graph or a connection, which must end with the last node that has them.
  if (std::holds_alternative<Scan>(primitive) || std::holds_alternative<Collective>(primitive) ||
      std::holds_alternative<Composite>(primitive)) {
    held_ = std::make_shared<Primitive>(primitive);
    return;
  }
  auto& recent = per_thread<RecentPrimitives>().by_hash;
  std::shared_ptr<const Primitive>& slot = recent[hash_of(primitive) % recent.size()];
  if (!slot || *slot != primitive) slot = std::make_shared<Primitive>(primitive);
  held_ = slot;
}

}  // namespace ferry::core

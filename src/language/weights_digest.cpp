#include "language/weights_digest.hpp"

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/interruption.hpp"
#include "data/inputs/fingerprints.hpp"
#include "io/weights/safetensors.hpp"
#include "platform/limits/cores.hpp"
#include "platform/threads/threads.hpp"
#include "tensor/host.hpp"

namespace ferry::language {
namespace {

std::vector<uint64_t> hashes_of_parts(const Tensor& tensor) {
  constexpr int64_t part_bytes = 1 << 20;
  const HostBytes stored(tensor);
  const std::string_view bytes = {reinterpret_cast<const char*>(stored.bytes().data()),
                                  stored.bytes().size()};
  std::vector<uint64_t> hashes(core::ceil_div(std::ssize(bytes), part_bytes));
  core::for_each_on_threads(hashes.size(), core::usable_cores(), [&](size_t part) {
    hashes[part] = hash_bytes(bytes.substr(part * part_bytes, part_bytes));
  });
  return hashes;
}

}  // namespace

std::string weights_digest(const std::string& path) {
  const MappedTensors file = map_safetensors(path);
  uint64_t digest = 0;
  for (const auto& [name, tensor] : file.tensors) {
    core::stop_if_interrupted();
    digest = core::mix_bits(digest ^ hash_bytes(name));
    for (const uint64_t hash : hashes_of_parts(tensor)) digest = core::mix_bits(digest ^ hash);
    file.drop_pages();
  }
  return fmt::format("{:x}", digest);
}

}  // namespace ferry::language

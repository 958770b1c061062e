#include "tensor_map.hpp"

#include <algorithm>

namespace ferry::core::cuda {
namespace {

template <class T>
std::vector<T> as(const std::vector<int64_t>& numbers) {
  return {numbers.begin(), numbers.end()};
}

int swizzle_of(const TensorMap& map) {
  const int64_t line_bytes = map.box[0] * map.strides[0];
  if (line_bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  return line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
}

}  // namespace

EncodedMap encoded(const HopperApi& api, const TensorMap& map, Buffer buffer) {
  const auto sizes = as<uint64_t>(map.sizes);
  const auto strides = as<uint64_t>(map.strides);
  std::vector<unsigned> steps(sizes.size(), 1);
  std::copy(map.steps.begin(), map.steps.end(), steps.begin() + 1);
  void* start = (buffer + map.offset).address();
  EncodedMap result{};
  if (map.steps.empty()) {
    api.encode_tiles(&result, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), start, sizes.data(),
                     strides.data() + 1, as<unsigned>(map.box).data(), steps.data(),
                     CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(map),
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    api.encode_windows(&result, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), start, sizes.data(),
                       strides.data() + 1, as<int>(map.lower).data(), as<int>(map.upper).data(),
                       map.box[0], map.box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                       swizzle_of(map), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return result;
}

}  // namespace ferry::core::cuda

#include "table_digest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ferry/data_loader.hpp"

namespace ferry::cli {
namespace {

DataLoader in_batches(const OpenedData& data) {
  constexpr int64_t values_in_a_batch = 1 << 18;
  const int64_t rows = values_in_a_batch / data.preprocessing.shape.elements();
  return DataLoader(data.train, {.batch_size = std::max<int64_t>(rows, 1), .seed = 0});
}

}  // namespace

std::string table_digest(const OpenedData& data) {
  if (data.preprocessing.kind != InputKind::table) return "";
  uint64_t digest = 0xcbf29ce484222325;
  for (const Batch& batch : in_batches(data)) {
    for (const Tensor& part : {batch.x, batch.y}) {
      const std::vector<float> values = part.to_vector<float>();
      // FNV-1a over words, with a shift so that a change in a high bit reaches the low ones.
      for (const float *value = values.data(), *end = value + values.size(); value != end;
           ++value) {
        uint32_t bits = 0;
        std::memcpy(&bits, value, sizeof bits);
        digest = (digest ^ bits) * 0x100000001b3;
        digest ^= digest >> 32;
      }
    }
  }
  return fmt::format("{:016x}", digest);
}

bool is_standardised(const OpenedData& data) {
  const auto holds_for = [&](Tensor Batch::*part, int64_t width) {
    std::vector<double> sums(width), squares(width);
    for (const Batch& batch : in_batches(data)) {
      const std::vector<double> values = (batch.*part).to_vector<double>();
      for (size_t i = 0; i < values.size(); ++i) {
        sums[i % width] += values[i];
        squares[i % width] += values[i] * values[i];
      }
    }
    // Rounding each value to f32 changes neither moment by more than this.
    constexpr double rounding = 2e-7;
    const auto rows = static_cast<double>(num_obs(data.train));
    const auto is_centred = [&](double sum) { return std::abs(sum / rows) < rounding; };
    const auto is_scaled = [&](double sum) {
      return sum == 0 || std::abs(sum / rows - 1) < rounding;
    };
    return std::ranges::all_of(sums, is_centred) && std::ranges::all_of(squares, is_scaled);
  };
  const Preprocessing& saved = data.preprocessing;
  return holds_for(&Batch::x, saved.shape[0]) &&
         (saved.task() == TaskKind::classification || holds_for(&Batch::y, saved.outputs()));
}

}  // namespace ferry::cli

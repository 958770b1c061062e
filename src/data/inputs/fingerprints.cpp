#include "data/inputs/fingerprints.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "data/inputs/inputs.hpp"
#include "io/images/picture.hpp"
#include "platform/threads/threads.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

constexpr int64_t values_at_a_time = 1 << 18;

template <class T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// All zeros have the same bits, and so have all NaNs.
std::vector<float> canonical_rows(const Tensor& stored, std::span<const double> offsets) {
  std::vector<float> values;
  if (offsets.empty()) {
    values = stored.to_vector<float>();
  } else {
    for (const double value : stored.to_vector<double>())
      values.push_back(static_cast<float>(value - offsets[values.size() % offsets.size()]));
  }
  for (float& value : values) value = std::isnan(value) ? NAN : value + 0.0F;
  return values;
}

uint64_t hash_values(std::span<const float> row) {
  std::string levels;
  for (const float scale : {1.0F, 255.0F}) {
    levels.clear();
    for (const float value : row) {
      const float level = std::rint(value * scale);
      // Multiplying by 1/255 and dividing by 255 differ in the last bit.
      const float slack = scale == 1 ? 0 : 1e-4F;
      if (!(level >= 0 && level <= 255 && std::abs(value * scale - level) <= slack)) break;
      levels += static_cast<char>(static_cast<uint8_t>(level));
    }
    if (levels.size() == row.size()) return hash_bytes(levels);
  }
  return hash_bytes(bytes_of(row));
}

/// From up to a thousand rows.
double coincidence_in(const RowSource& source, std::span<const double> offsets) {
  const int64_t length = source.length;
  const Indices rows =
      spread(source.count, std::clamp<int64_t>(values_at_a_time / length, 2, 1000));
  if (rows.size() < 2) return 0;
  const std::vector<float> values = canonical_rows(source.read(rows), offsets);
  std::vector<uint32_t> column(rows.size());
  double chance = 1;
  for (int64_t feature = 0; feature < length && chance > 0; ++feature) {
    for (size_t row = 0; row < rows.size(); ++row)
      column[row] = std::bit_cast<uint32_t>(values[row * length + feature]);
    std::ranges::sort(column);
    double pairs = 0, equal_before = 0;
    for (size_t row = 1; row < rows.size(); ++row) {
      equal_before = column[row] == column[row - 1] ? equal_before + 1 : 0;
      pairs += equal_before;
    }
    chance *= pairs / (0.5 * std::ssize(rows) * (std::ssize(rows) - 1));
  }
  return chance;
}

uint64_t hash_picture(const std::string& path) {
  constexpr int64_t most_decoded = 1 << 16;
  const Bytes file = read_picture_file(path);
  const PictureSize size = inspect_picture(path, file.view);
  if (size.height * size.width > most_decoded) return hash_bytes(file.view);
  const Picture picture = decode_picture(path, file.view);
  const std::string_view pixels = picture.pixels.view;
  const size_t planes = static_cast<size_t>(picture.channels) * picture.sample_bytes;
  std::string planar;
  for (size_t plane = 0; plane < planes; ++plane) {
    for (size_t at = plane; at < pixels.size(); at += planes) planar += pixels[at];
  }
  return hash_bytes(planar);
}

}  // namespace

uint64_t hash_bytes(std::string_view bytes) {
  uint64_t hash = core::mix_bits(bytes.size() + 1);
  for (; bytes.size() >= sizeof hash; bytes.remove_prefix(sizeof hash))
    hash = core::mix_bits(hash ^ number_at<uint64_t>(bytes, 0));
  uint64_t rest = 0;
  for (const uint8_t byte : bytes) rest = rest << 8 | byte;
  return core::mix_bits(hash ^ rest);
}

Fingerprints row_fingerprints(const RowSource& source, std::span<const double> offsets) {
  const int64_t count = source.count, length = source.length;
  const int64_t at_a_time = std::max<int64_t>(values_at_a_time / length, 1);
  std::vector<uint64_t> hashes(count);
  const auto hash_part = [&](size_t part) {
    const int64_t first = static_cast<int64_t>(part) * at_a_time;
    Indices rows = all_rows(std::min(at_a_time, count - first));
    for (int64_t& row : rows) row += first;
    const Tensor stored = source.read(rows);
    if (stored.dtype() == DType::u8 && offsets.empty()) {
      const HostBytes levels(stored);
      for (const int64_t row : rows)
        hashes[row] = hash_bytes(bytes_of(levels.bytes().subspan((row - first) * length, length)));
      return;
    }
    const std::vector<float> values = canonical_rows(stored, offsets);
    for (const int64_t row : rows)
      hashes[row] = hash_values(std::span(values).subspan((row - first) * length, length));
  };
  core::for_each_on_threads(core::ceil_div(count, at_a_time), core::thread_count(), hash_part);
  return {std::move(hashes), coincidence_in(source, offsets)};
}

Fingerprints picture_fingerprints(const std::vector<std::string>& paths) {
  std::vector<uint64_t> hashes(paths.size());
  core::for_each_on_threads(paths.size(), core::thread_count(), [&](size_t i) {
    try {
      hashes[i] = hash_picture(paths[i]);
    } catch (const FileError&) {
      // It is named, with all the other broken ones, when it is read as a sample.
      hashes[i] = hash_bytes(paths[i]);
    }
  });
  return {std::move(hashes)};
}

}  // namespace ferry

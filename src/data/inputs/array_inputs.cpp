#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "data/inputs/inputs.hpp"
#include "data/inputs/pixel_scale.hpp"
#include "data/rendering.hpp"
#include "data/tables/features.hpp"
#include "ferry/views.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

using Namer = std::function<std::string(int64_t)>;

constexpr int64_t most_channels_last = 4;
/// Reading a row of more bytes than this is worth handing to a thread.
constexpr int64_t long_row_bytes = 16 << 10;

Shape with_rows(int64_t rows, const Shape& sample) {
  Shape shape = {rows};
  for (const int64_t size : sample) shape.push_back(size);
  return shape;
}

/// An array seen as samples of a given shape.
struct Rows {
  StoredArray array;
  Namer name;
  bool has_channels_last = false;
  Shape sample;

  Tensor read(const Indices& indices) const {
    const Tensor stored = array.rows(indices);
    if (has_channels_last) return permute(stored, {0, 3, 1, 2});
    return reshape(stored, with_rows(std::ssize(indices), sample));
  }

  /// `x` is f32 of those rows.
  void check_finite(const Tensor& x, const Indices& indices) const {
    if (array.type.kind != 'f') return;
    const HostBytes host(x);
    const std::span values(reinterpret_cast<const float*>(host.bytes().data()), x.elements());
    const auto bad =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad == values.end()) return;
    const int64_t row = (bad - values.begin()) / (x.elements() / std::ssize(indices));
    throw FileError(
        fmt::format("{}: expected finite numbers, found {}.", name(indices[row]), *bad));
  }

  /// A few of `count` positions, spread evenly.
  Indices few_of(int64_t count) const {
    constexpr int64_t most_values = 1 << 18;
    return spread(count, std::max<int64_t>(most_values / sample.elements(), 2));
  }
};

/// Two axes are a grey image. Three are an image too, whose few channels may come last.
Rows as_rows(const StoredArray& array, const Namer& name) {
  Shape sample = std::vector(array.shape.begin() + 1, array.shape.end());
  const bool has_channels_last =
      sample.rank() == 3 && sample[2] <= most_channels_last && sample[0] > most_channels_last;
  if (has_channels_last) sample = {sample[2], sample[0], sample[1]};
  if (sample.rank() == 2) sample = {1, sample[0], sample[1]};
  if (sample.rank() == 0) sample = {1};
  return {array, name, has_channels_last, sample};
}

template <class Value>
Tensor normalised(const Tensor& x, const std::vector<float>& whites,
                  const Preprocessing& preprocessing) {
  // Doubles may differ only in digits that a float does not have.
  using Real = std::conditional_t<std::is_same_v<Value, double>, double, float>;
  const HostBytes source(x.to(dtype_of<Value>()));
  const auto groups = std::ssize(preprocessing.mean);
  const int64_t sample = preprocessing.shape.elements(),
                run = groups == 0 ? sample : sample / groups;
  return host_tensor(DType::f32, x.shape(), [&](std::span<std::byte> bytes) {
    const auto* from = reinterpret_cast<const Value*>(source.bytes().data());
    auto* to = reinterpret_cast<float*>(bytes.data());
    for (int64_t start = 0, end = x.elements(); start < end; start += run) {
      const int64_t group = groups == 0 ? 0 : start / run % groups;
      const float white = whites[start / sample];
      const Real mean = groups == 0 ? 0 : preprocessing.mean[group] * white;
      const Real deviation = groups == 0 ? white : preprocessing.deviation[group] * white;
#pragma omp simd
      for (int64_t i = start; i < start + run; ++i) to[i] = (from[i] - mean) / deviation;
    }
  });
}

class ArrayInputs final : public Inputs {
 public:
  ArrayInputs(const StoredArray& array, const Namer& name) {
    if (array.shape.rank() == 0 || array.shape.elements() == 0) {
      throw FileError(fmt::format("{} holds no samples: it is {} {}.", array.source, array.dtype(),
                                  array.shape));
    }
    rows_ = as_rows(array, name);
  }

  Preprocessing describe(const Indices& training, const DataOptions& options) const override {
    const bool holds_u8 = array().dtype() == DType::u8;
    if (rows_.sample.rank() != 3) return {.shape = rows_.sample, .from_bytes = holds_u8};
    Preprocessing preprocessing = describe_images(rows_.sample, options);
    preprocessing.from_bytes = holds_u8;
    Indices some = rows_.few_of(std::ssize(training));
    for (int64_t& row : some) row = training[row];
    const Tensor values = array().rows(some);
    preprocessing.is_binary = looks_binary(values);
    if (holds_u8) return preprocessing;
    preprocessing.from_bytes = looks_like_bytes(values);
    preprocessing.value_range = range_of(values);
    return preprocessing;
  }

  detail::Samples prepared(const Preprocessing& preprocessing,
                           const Augmentation& changes) const override {
    const Rows rows = fitted(preprocessing);
    // A wrong scale is better told now than when its batch is reached.
    whites_of(array().source, rows.array.rows(rows.few_of(rows.array.shape[0])), preprocessing);
    detail::Samples samples = {
        .count = rows.array.shape[0], .name = rows.name, .work = detail::Work::decoding};
    if (preprocessing.kind == InputKind::table) {
      samples.many = [=](const Indices& indices) {
        const Tensor x = table_features(rows.read(indices), preprocessing);
        rows.check_finite(x, indices);
        return Batch{x};
      };
      samples.work = detail::Work::copying;
      return samples;
    }
    if (rows.sample != preprocessing.shape || preprocessing.crop != 1 ||
        !changes_nothing(changes)) {
      samples.one = [=](int64_t index) {
        const Shape& to = preprocessing.shape;
        const Window window = choose_window(rows.sample[1], rows.sample[2], {to[1], to[2]},
                                            preprocessing.crop, changes);
        const Tensor stored = rows.read({index});
        const float white = whites_of(rows.array.source, stored, preprocessing)[0];
        const Tensor x = render(squeeze(stored, 0), white, window, preprocessing);
        rows.check_finite(x, {index});
        return Batch{x};
      };
      return samples;
    }
    samples.many = [=](const Indices& indices) {
      const Tensor stored = rows.read(indices);
      const auto convert = stored.dtype() == DType::u8    ? normalised<uint8_t>
                           : stored.dtype() == DType::f64 ? normalised<double>
                                                          : normalised<float>;
      const Tensor x =
          convert(stored, whites_of(rows.array.source, stored, preprocessing), preprocessing);
      rows.check_finite(x, indices);
      return Batch{x};
    };
    if (rows.array.bytes.size() / samples.count < long_row_bytes)
      samples.work = detail::Work::copying;
    return samples;
  }

  Fingerprints fingerprints(const Preprocessing& preprocessing) const override {
    const Rows rows = fitted(preprocessing);
    return row_fingerprints({rows.array.shape[0], rows.sample.elements(),
                             [&](const Indices& indices) { return rows.read(indices); }},
                            column_offsets(preprocessing));
  }

 private:
  const StoredArray& array() const { return rows_.array; }

  Rows fitted(const Preprocessing& preprocessing) const {
    const Shape wanted = given_shape(preprocessing);
    if (rows_.sample == wanted) return rows_;
    // One sample, saved without the first axis.
    if (array().shape.rank() < Shape::max_rank && array().shape.elements() == wanted.elements()) {
      StoredArray alone = array();
      alone.shape = with_rows(1, alone.shape);
      if (Rows rows = as_rows(alone, rows_.name); rows.sample == wanted) return rows;
    }
    if (preprocessing.resizes && rows_.sample.rank() == 3 &&
        can_convert_channels(rows_.sample[0], wanted[0])) {
      return rows_;
    }
    throw FileError(fmt::format("{}: expected samples of shape {}, found {} in an array of {}.",
                                array().source, wanted, rows_.sample, array().shape));
  }

  Rows rows_;
};

}  // namespace

std::unique_ptr<Inputs> array_inputs(const StoredArray& array, const Namer& name) {
  return std::make_unique<ArrayInputs>(array, name);
}

std::unique_ptr<Inputs> array_inputs(const StoredArray& array) {
  return array_inputs(
      array, [source = array.source](int64_t row) { return fmt::format("{}[{}]", source, row); });
}

}  // namespace ferry

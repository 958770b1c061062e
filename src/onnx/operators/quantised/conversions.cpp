// Between reals and quantised integers.

#include "base/arithmetic.hpp"
#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

/// An attribute in which 0 stands for none.
std::optional<DType> named_dtype(Attributes& attributes, const char* name) {
  return attributes.integer(name, 0) != 0 ? attributes.dtype(name) : std::nullopt;
}

Lowering prepare_quantize(Attributes& attributes) {
  attributes.ignore("saturate");  // It is for 8-bit floats.
  const std::optional<DType> precision = named_dtype(attributes, "precision");
  const DType usual = named_dtype(attributes, "output_dtype").value_or(DType::u8);
  return [=, granularity = Granularity(attributes)](const Call& call) {
    const DType dtype = call.has(2) ? call.dtype(2) : usual;
    return granularity.spread(Quantised::from(call, 0), [&](const Quantised& x) {
      if (!precision || !core::is_half(*precision))
        return quantised(x.values, x.scale, x.zero, dtype);
      const Tensor steps = x.values.to(*precision) / scalar_if_single(x.scale).to(*precision);
      return quantised(steps, filled(steps, {}, 1), x.zero, dtype);
    });
  };
}

Lowering prepare_dequantize(Attributes& attributes) {
  return [dtype = named_dtype(attributes, "output_dtype"),
          granularity = Granularity(attributes)](const Call& call) {
    const Tensor y = granularity.dequantised(Quantised::from(call, 0));
    return dtype ? y.to(*dtype) : y;
  };
}

Results quantize_dynamically(const Call& call) {
  const Quantised y = dynamically_quantised(call[0]);
  return {y.values, y.scale, y.zero};
}

/// A table of u8 holds fields along its last axis. One of narrower integers has been unpacked, and
/// `fold_dequantising` adds its bytes as a fifth input, so that only the chosen rows have to be.
Lowering prepare_gather_blocks(Attributes& attributes) {
  const int64_t bits = attributes.integer("bits", 4), axis = attributes.integer("gather_axis", 0);
  if (bits != 2 && bits != 4 && bits != 8) attributes.refuse(fmt::format("with bits = {}", bits));
  const int64_t block_size = attributes.has("block_size") ? attributes.count("block_size") : 128;
  return [=, given = attributes.integer("quantize_axis", 1)](const Call& call) {
    const bool was_narrow = call.has(4);
    const int rows = resolve_axis(axis, call.shape(0)), along = resolve_axis(given, call.shape(0));
    expect(rows != along, "a gather_axis that is not the quantize_axis");
    const auto chosen = [&](size_t i) {
      return call.has(i) ? gather(call[i], call[1], rows) : Tensor();
    };
    const auto fields = [&](const Tensor& bytes, int64_t width) {
      const Shape leading = subshape(bytes.shape(), 0, bytes.rank() - 1);
      return reshape(unpacked(bytes, width), joined(leading, {bytes.size(-1) * 8 / width}));
    };
    Quantised table = {{}, chosen(2), chosen(3)};
    if (!was_narrow) {
      table.values = fields(chosen(0), bits);
      table.zero = call.has(3) ? slice(fields(table.zero, bits), -1, {0, table.scale.size(-1)})
                               : filled(table.values, {}, 1 << (bits - 1));
    } else if (call.shape(4).rank() == call.shape(0).rank() && rows < call.shape(0).rank() - 1) {
      table.values = fields(chosen(4), 8 * call[4].size(-1) / call[0].size(-1));
    } else {
      table.values = chosen(0);
    }
    const int moved = along > rows ? along + call.shape(1).rank() - 1 : along;
    return Granularity(moved, block_size).dequantised(table);
  };
}

}  // namespace

Operators quantising_operators() {
  return {
      {"DequantizeLinear", 10, "qsX", prepare_dequantize},
      {"DynamicQuantizeLinear", 11, "x", plain<quantize_dynamically>, 3},
      {"QuantizeLinear", 10, "xsX", prepare_quantize},
      {"com.microsoft.DequantizeLinear", 0, "qsX", prepare_dequantize},
      {"com.microsoft.GatherBlockQuantized", 0, "qxsQ", prepare_gather_blocks},
      {"com.microsoft.QuantizeLinear", 0, "xsX", prepare_quantize},
  };
}

}  // namespace ferry::onnx

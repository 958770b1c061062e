// Spectra, and the windows and filters that go with them. A last axis of size 2 is complex.

#include <cmath>
#include <numbers>

#include "ferry/padding.hpp"
#include "onnx/lowering.hpp"
#include "onnx/operators/fourier.hpp"
#include "tensor/apply.hpp"

namespace ferry::onnx {
namespace {

constexpr int64_t longest_signal = 1 << 24;

int64_t checked_length(int64_t length, const char* what) {
  expect(length >= 1 && length <= longest_signal, "{} from 1 to {}, found {}", what, longest_signal,
         length);
  return length;
}

/// `f` of each part.
template <class F>
Complex parts_of(const Tensor& x, const F& f) {
  expect(x.rank() >= 2 && (x.size(-1) == 1 || x.size(-1) == 2),
         "a signal with a last axis of size 1 or 2, found shape {}", x.shape());
  return {f(select(x, -1, 0)), x.size(-1) == 2 ? f(select(x, -1, 1)) : Tensor()};
}

Tensor with_length(const Tensor& x, int64_t length) {
  return length <= x.size(-1) ? slice(x, -1, {0, length})
                              : pad_constant(x, {0, length - x.size(-1)}, 0, {-1});
}

/// The whole spectrum of a real signal, from its first half.
Complex mirrored(const Complex& half, int64_t length) {
  const auto whole = [&](const Tensor& part, double sign) {
    const Tensor first = with_length(part, length / 2 + 1);
    return concatenate({first, sign * flip(slice(first, -1, {1, (length + 1) / 2}), -1)}, -1);
  };
  return {whole(half.real, 1), half.imaginary.has_value() ? whole(half.imaginary, -1) : Tensor()};
}

Lowering prepare_dft(Attributes& attributes) {
  const int64_t old_axis = attributes.opset() < 20 ? attributes.integer("axis", 1) : -2;
  const bool is_inverse = attributes.flag("inverse"), is_one_sided = attributes.flag("onesided");
  return [=](const Call& call) {
    const Tensor x = call[0];
    const int axis = axis_of(x, call.has(2) ? call.integer(2) : old_axis);
    expect(axis < x.rank() - 1, "an axis before the last of shape {}", x.shape());
    const bool gives_reals = is_inverse && is_one_sided;
    const int64_t length = checked_length(call.has(1)   ? call.integer(1)
                                          : gives_reals ? 2 * (x.size(axis) - 1)
                                                        : x.size(axis),
                                          "a length");
    Complex signal = parts_of(x, [&](const Tensor& part) {
      return gives_reals ? swap_axes(part, axis, -1)
                         : with_length(swap_axes(part, axis, -1), length);
    });
    if (gives_reals) signal = mirrored(signal, length);
    // The inverse is the conjugate of the conjugate's transform, scaled.
    if (is_inverse && signal.imaginary.has_value()) signal.imaginary = -signal.imaginary;
    Complex y = fourier_transform(signal, is_one_sided && !is_inverse ? length / 2 + 1 : length);
    if (is_inverse) y = {y.real / length, -y.imaginary / length};
    return swap_axes(gives_reals ? unsqueeze(y.real, -1) : stack({y.real, y.imaginary}, -1), axis,
                     -2);
  };
}

Lowering prepare_stft(Attributes& attributes) {
  return [is_one_sided = attributes.flag("onesided", true)](const Call& call) {
    // PyTorch's exporter leaves out the last axis of a real signal.
    const Tensor x = call.shape(0).rank() == 2 ? unsqueeze(call[0], 2) : call[0];
    expect(x.rank() == 3, "a signal [batch, length, 1 or 2], found shape {}", x.shape());
    const int64_t step = checked_length(call.integer(1), "a frame_step");
    const int64_t length = checked_length(call.has(3)   ? call.integer(3)
                                          : call.has(2) ? call.shape(2).elements()
                                                        : x.size(1),
                                          "a frame_length");
    expect(length <= x.size(1) && (!call.has(2) || call.shape(2) == Shape{length}),
           "a signal of at least {0} samples and a window of {0}", length);
    const int64_t frames = (x.size(1) - length) / step + 1;
    const Complex y = fourier_transform(
        parts_of(x,
                 [&](const Tensor& part) {
                   const core::Unfold windows{{{frames}, {length}, {0}, {step}, {1}}};
                   const Tensor all = squeeze(ferry::apply(windows, unsqueeze(part, 1)), 1);
                   return call.has(2) ? all * call[2] : all;
                 }),
        is_one_sided ? length / 2 + 1 : length);
    return stack({y.real, y.imaginary}, -1);
  };
}

/// a - b cos(x) + c cos(2 x)
Lowering prepare_window(Attributes& attributes, double a, double b, double c) {
  const DType dtype = attributes.dtype("output_datatype").value_or(DType::f32);
  return [=, is_periodic = attributes.flag("periodic", true)](const Call& call) {
    const int64_t size = checked_length(call.integer(0), "a size");
    const Tensor x =
        arange(size).to(DType::f64) * (2 * std::numbers::pi / (is_periodic ? size : size - 1));
    return (a - b * cos(x) + c * cos(2 * x)).to(dtype);
  };
}

Lowering prepare_hann(Attributes& attributes) { return prepare_window(attributes, 0.5, 0.5, 0); }
Lowering prepare_hamming(Attributes& attributes) {
  if (attributes.opset() < 29) return prepare_window(attributes, 25.0 / 46, 21.0 / 46, 0);
  return prepare_window(attributes, attributes.real("alpha", 0.54F), attributes.real("beta", 0.46F),
                        0);
}
Lowering prepare_blackman(Attributes& attributes) {
  return prepare_window(attributes, 0.42, 0.5, 0.08);
}

/// Triangles whose corners lie on whole bins, as in ONNX's own code.
Lowering prepare_mel_weights(Attributes& attributes) {
  return [dtype = attributes.dtype("output_datatype").value_or(DType::f32)](const Call& call) {
    const int64_t filters = checked_length(call.integer(0), "a number of bins");
    const int64_t length = checked_length(call.integer(1), "a length");
    const auto mel = [&](size_t i) { return std::log10(1 + call.real(i) / 700); };
    const double low = mel(3), step = (mel(4) - low) / (filters + 2), rate = call.real(2);
    std::vector<double> places;
    for (int64_t i = 0; i < filters + 2; ++i) {
      places.push_back(std::floor((length + 1) * 700 * (std::pow(10, low + i * step) - 1) / rate));
      expect(places.back() >= 0 && places.back() <= length / 2.0 + 1,
             "edges from 0 to half the sample rate");
    }
    const Tensor corners = Tensor(places, {filters + 2}),
                 bin = unsqueeze(arange(length / 2 + 1), 1);
    const auto corner = [&](int64_t i) { return slice(corners, 0, {i, filters + i}); };
    const Tensor rising = (bin - corner(0)) / (corner(1) - corner(0));
    const Tensor falling = (corner(2) - bin) / (corner(2) - corner(1));
    return where(bin == corner(1), 1, maximum(where(bin < corner(1), rising, falling), 0))
        .to(dtype);
  };
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", 17, "h", prepare_blackman},         {"DFT", 17, "xHH", prepare_dft},
      {"HammingWindow", 17, "h", prepare_hamming},           {"HannWindow", 17, "h", prepare_hann},
      {"MelWeightMatrix", 17, "hhhhh", prepare_mel_weights}, {"STFT", 17, "xhSH", prepare_stft},
  };
}

}  // namespace ferry::onnx

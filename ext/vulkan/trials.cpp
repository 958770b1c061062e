#include "trials.hpp"

#include <bit>
#include <cmath>

#include "api.hpp"
#include "backends/gpu/language/matrix.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/format.hpp"
#include "plugins/smoke_test.hpp"

namespace ferry::core::vulkan {
namespace {

using gpu::Type;
using gpu::Value;

constexpr gpu::Region data{0};

/// Runs one block on the numbers, which it may change.
template <class Number>
std::vector<Number> after_kernel(GpuBackend& device, std::vector<Number> numbers, int threads,
                                 const std::function<void()>& body) {
  const gpu::Kernel kernel(device.target(),
                           {.name = "trial", .block_threads = threads, .buffers = 1});
  body();
  const int64_t bytes = std::ssize(numbers) * sizeof(Number);
  const Memory memory = device.pool().allocate(bytes);
  const Buffer buffer{memory.get()};
  device.upload(buffer, numbers.data(), bytes);
  device.build(kernel.source())->launch(1, {&buffer, 1}, {});
  device.download(numbers.data(), buffer, bytes);
  return numbers;
}

/// Of two numbers that the compiler cannot see.
template <class Real>
Real computed(GpuBackend& device, Real a, Real b, Value (*f)(Value, Value)) {
  return after_kernel<Real>(device, {a, b}, 1, [&] {
    const gpu::Values both = gpu::load({data, 0, 1}, sizeof(Real) == 4 ? Type::f32 : Type::f64, 2);
    gpu::store({data, 0, 1}, {f(both[0], both[1])});
  })[0];
}

KernelSource adding_kernel(const GpuTarget& target) {
  gpu::Kernel kernel(target, {.name = "add_scalar", .block_threads = 1, .buffers = 1});
  const Value addend = kernel.argument(convert(Value(0), Type::i64));
  gpu::store({data, 0, 8}, {gpu::load({data, 0, 8}, Type::i64, 1)[0] + addend});
  return kernel.source();
}

template <class Real>
bool fuses(GpuBackend& device) {
  constexpr Real step = std::numeric_limits<Real>::epsilon();
  return computed<Real>(device, 1 + step, -1 - 2 * step,
                        [](Value a, Value b) { return fma(a, a, b); }) == step * step;
}

template <class Real, class Bits>
bool keeps_subnormals(GpuBackend& device) {
  const auto times = [](Value a, Value b) { return a * b; };
  const auto root = [](Value a, Value /*b*/) { return sqrt(a); };
  const auto tiny = std::bit_cast<Real>(Bits{3});
  // NVIDIA's driver keeps them in a product, but not in a root.
  return std::bit_cast<Bits>(computed<Real>(device, tiny, 2, times)) == 6 &&
         computed<Real>(device, tiny, 0, root) > 0;
}

/// Alone and in a pair, and each time undone at once, since a compiler may drop such a conversion.
bool rounds_to_f16(GpuBackend& device) {
  const auto alone = [](Value a, Value b) {
    return from_f16_bits(to_f16_bits(a)) - from_f16_bits(to_f16_bits(b));
  };
  const auto paired = [](Value a, Value b) {
    const Value both = to_f16_bits(a, b);
    return from_f16_bits(both) - from_f16_bits(both >> 16);
  };
  const auto rounds = [&](Value (*difference)(Value, Value)) {
    return computed<float>(device, 2051, 2049, difference) == 4 &&
           computed<float>(device, 0x3p-25F, 0, difference) == 0x1p-23F;
  };
  return rounds(alone) && rounds(paired);
}

bool finishes_long_loops(GpuBackend& device) {
  const auto count = [](Value turns, Value step) {
    const gpu::Variable total(step);
    gpu::loop(0, convert(turns, Type::i32), 1, [&](Value) { total.set(total.get() + step); });
    return total.get();
  };
  return computed<float>(device, 69999, 1, count) == 70000;
}

/// The mode that asks for the nearest f16 does not reach bf16 on NVIDIA's driver, which cuts the
/// low bits off, and so even makes an infinity of some NaNs.
bool rounds_to_bf16(GpuBackend& device, bool may_flush) {
  // Ties each way, either side of a tie, overflow, infinity, a subnormal number, and NaN.
  const std::vector<uint32_t> given = {0x3f808000, 0xbf818000, 0x3f808001, 0x3f817fff,
                                       0x7f7fffff, 0xff800000, 0x00018000, 0x7f800001};
  const std::vector<uint32_t> found = after_kernel(device, given, 4, [] {
    const gpu::Place own{data, gpu::thread_index(), 8};
    const gpu::Values pair = gpu::load(own, Type::f32, 2);
    gpu::store(own, {to_bf16_bits(pair[0], pair[1]), to_bf16_bits(0.0, pair[1])});
  });
  return found[0] == 0xbf823f80 && found[1] == 0xbf820000 && found[2] == 0x3f813f81 &&
         found[4] == 0xff807f80 && (may_flush || (found[6] & 0xffff) == 2) &&
         std::isnan(std::bit_cast<float>(found[7]));
}

/// A square of small integers times itself, once for each way that a factor may lie.
void try_matrices(GpuBackend& device, DType dtype, bool is_k_major) {
  static constexpr int side = 16, elements = side * side, threads = gpu::warp_threads;
  std::vector<float> square(elements);
  for (int i = 0; i < elements; ++i) square[i] = static_cast<float>(i * i % 13 - 6);
  const std::vector<float> product = after_kernel(device, square, threads, [&] {
    const gpu::Region halves = gpu::Kernel::current().allocate_shared(2 * elements);
    const gpu::Region results = gpu::Kernel::current().allocate_shared(4 * elements);
    const auto for_each_pair = [](const auto& body) {
      gpu::loop(gpu::thread_index(), elements / 2, threads, body);
    };
    for_each_pair([&](Value pair) {
      const gpu::Values two = gpu::load({data, pair, 8}, Type::f32, 2);
      gpu::store({halves, pair, 4},
                 {(dtype == DType::f16 ? gpu::to_f16_bits : gpu::to_bf16_bits)(two[0], two[1])});
    });
    gpu::barrier();
    const gpu::MatrixSums sums(side, side, dtype);
    const gpu::Factor factor{halves, 0, 2 * side, is_k_major};
    sums.add_product(factor, factor, side);
    sums.store(0, 0, side, {results, 0, 1}, 4 * side);
    gpu::barrier();
    for_each_pair([&](Value pair) {
      gpu::store({data, pair, 8}, gpu::load({results, pair, 8}, Type::f32, 2));
    });
  });
  const auto at = [&](int outer, int k) {
    return square[is_k_major ? outer * side + k : k * side + outer];
  };
  for (int i = 0; i < elements; ++i) {
    float wanted = 0;
    for (int k = 0; k < side; ++k) wanted += at(i / side, k) * at(i % side, k);
    if (product[i] == wanted) continue;
    throw Unfit(
        fmt::format("it gave a wrong answer: element {} of a product of {} matrices is {}, not {}",
                    i, dtype, product[i], wanted),
        fmt::format("Update the driver, or go without its matrices by FERRY_DISABLE={}.",
                    cooperative_matrix_extension));
  }
}

}  // namespace

std::string try_device(GpuBackend& device, Examination& examination) {
  const GpuTarget& target = device.target();
  examination.begin("running a first kernel");
  try_adding_kernel(device, adding_kernel(target));
  std::string findings;
  if (fuses<float>(device) && (!target.has_f64 || fuses<double>(device))) findings += " fma";
  const bool keeps = keeps_subnormals<float, uint32_t>(device) &&
                     (!target.has_f64 || keeps_subnormals<double, uint64_t>(device));
  if (keeps) findings += " subnormals";
  if (target.has_f16_conversion && rounds_to_f16(device)) findings += " halves";
  if (finishes_long_loops(device)) findings += " loops";
  examination.begin(fmt::format("trying {}, which FERRY_DISABLE can name", bfloat16_extension));
  if (target.has_packed_conversions && rounds_to_bf16(device, !keeps)) findings += " bf16";
  examination.begin(
      fmt::format("trying {}, which FERRY_DISABLE can name", cooperative_matrix_extension));
  for (const DType dtype : {DType::f16, DType::bf16}) {
    if (!gpu::matrices_of(target, dtype)) continue;
    for (const bool is_k_major : {true, false}) try_matrices(device, dtype, is_k_major);
  }
  return findings;
}

void apply_findings(const std::string& findings, GpuTarget& target) {
  const auto found = [&](const char* word) { return findings.find(word) != std::string::npos; };
  target.has_fma = found("fma");
  target.keeps_subnormals = found("subnormals");
  target.has_f16_conversion = found("halves");
  target.has_packed_conversions = found("halves") && found("bf16");
  target.spirv.limits_loops = !found("loops");
}

}  // namespace ferry::core::vulkan

#include "ferry/profiling.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "compile/profile.hpp"
#include "ferry/compile.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/random.hpp"
#include "ferry/reductions.hpp"
#include "tensor/apply.hpp"
#include "tensor/private_stream.hpp"

namespace ferry {
namespace {

using Step = core::Profile::Step;

std::vector<Step> steps_of(const std::function<void()>& work) {
  const core::Profile profile;
  work();
  return profile.steps();
}

void measure_rates(KernelProfile& profile, core::Backend& device, DType dtype) {
  const PrivateStream programs_numbers_stay(0);
  const int64_t side = device.is_host() ? 1024 : 8192;
  const Tensor square = randn_like(constant(device, {side, side}, 0, DType::f32)).to(dtype);
  const Step product =
      steps_of([&] { compile([](const Tensor& x) { return matmul(x, x); })(square); })[0];
  profile.operations_per_second = product.operations / product.seconds;
  const Tensor large =
      constant(device, {int64_t{1} << (device.is_host() ? 26 : 28)}, 1, DType::f32);
  const Step copy = steps_of([&] { compile([](const Tensor& x) { return -x; })(large); })[0];
  profile.bytes_per_second = static_cast<double>(copy.bytes) / copy.seconds;
}

}  // namespace

KernelProfile profile_kernels(const std::function<void()>& work) {
  const std::vector<Step> steps = steps_of(work);
  KernelProfile profile;
  if (steps.empty()) return profile;
  const Step& heaviest = *std::ranges::max_element(steps, {}, &Step::operations);
  // Quantised products are held to the rate of f32, which they should beat.
  const bool has_own_rate = heaviest.operations > 0 && is_floating(heaviest.dtype);
  measure_rates(profile, *heaviest.device, has_own_rate ? heaviest.dtype : DType::f32);
  for (const Step& step : steps) {
    const double floor = std::max(static_cast<double>(step.bytes) / profile.bytes_per_second,
                                  step.operations / profile.operations_per_second);
    profile.kernels.push_back(
        {step.kernel, step.problem, step.layer, step.seconds, floor, step.bytes, step.operations});
  }
  return profile;
}

std::string to_string(const KernelProfile& profile) {
  struct Row {
    const KernelTime* first;
    int count = 0;
    double seconds = 0, floor = 0;
  };
  std::vector<Row> rows;
  std::map<std::string, size_t> places;
  Row total = {nullptr};
  for (const KernelTime& one : profile.kernels) {
    const auto [place, is_new] =
        places.emplace(fmt::format("{} {} {}", one.problem, one.kernel, one.bytes), rows.size());
    if (is_new) rows.push_back({&one});
    for (Row* row : {&rows[place->second], &total}) {
      ++row->count;
      row->seconds += one.seconds;
      row->floor += one.floor_seconds;
    }
  }
  std::ranges::stable_sort(rows, std::greater(),
                           [](const Row& row) { return row.seconds - row.floor; });
  const auto figures = [](const Row& row) {
    return fmt::format("{:9.4f} {:9.4f} {:9.4f} {:5}", 1e3 * row.seconds, 1e3 * row.floor,
                       1e3 * (row.seconds - row.floor), row.count);
  };
  std::string text = fmt::format("{:>9} {:>9} {:>9} {:>5} {:>9}  kernel, problem and first layer\n",
                                 "ms", "floor", "gap", "count", "MB each");
  for (const Row& row : rows) {
    const KernelTime& one = *row.first;
    text +=
        fmt::format("{} {:9.1f}  {}  {}{}{}\n", figures(row), static_cast<double>(one.bytes) / 1e6,
                    one.kernel, one.problem, one.layer.empty() ? "" : "  # ", one.layer);
  }
  return text + fmt::format("{} {:9}  in all, with floors at {:.0f} GB/s and {:.0f} GFLOP/s\n",
                            figures(total), "", profile.bytes_per_second / 1e9,
                            profile.operations_per_second / 1e9);
}

}  // namespace ferry

#include "profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compile/profile.hpp"
#include "ferry/ferry.hpp"

namespace ferry::cli {
namespace {

using Step = core::Profile::Step;

std::vector<Step> steps_of(const std::function<void()>& work) {
  const core::Profile profile;
  work();
  return profile.steps();
}

/// What the device manages at its best, in bytes and in operations a second.
struct Rates {
  Rates(const Device& device, DType dtype) {
    const int64_t side = device == Device() ? 1024 : 8192;
    const Tensor one = Tensor({1.F}, {1}).to(device);
    const Tensor square = randn_like(broadcast_to(one, {side, side})).to(dtype);
    const Step product =
        steps_of([&] { compile([](const Tensor& x) { return matmul(x, x); })(square); })[0];
    operations = product.operations / product.seconds;
    const Tensor large = broadcast_to(one, {int64_t{1} << (device == Device() ? 26 : 28)});
    const Step copy = steps_of([&] { compile([](const Tensor& x) { return -x; })(large); })[0];
    bytes = static_cast<double>(copy.bytes) / copy.seconds;
  }

  double floor_of(const Step& step) const {
    return std::max(step.bytes / bytes, step.operations / operations);
  }

  double bytes, operations;
};

/// The steps of one problem together.
struct Row {
  Step step;
  int count = 0;
  double seconds = 0, floor = 0;
};

}  // namespace

Json profile_of(const std::function<void()>& step, const Device& device, DType dtype) {
  const std::vector<Step> steps = steps_of(step);
  const Rates rates(device, dtype);
  std::vector<Row> rows;
  std::map<std::string, size_t> places;
  Row total;
  for (const Step& one : steps) {
    const auto [place, is_new] =
        places.emplace(fmt::format("{} {} {}", one.problem, one.kernel, one.bytes), rows.size());
    if (is_new) rows.push_back({one});
    for (Row* row : {&rows[place->second], &total}) {
      ++row->count;
      row->seconds += one.seconds;
      row->floor += rates.floor_of(one);
    }
  }
  std::stable_sort(rows.begin(), rows.end(), [](const Row& a, const Row& b) {
    return a.seconds - a.floor > b.seconds - b.floor;
  });

  Json kernels = Json::array();
  fmt::print(stderr, "{:>9} {:>9} {:>9} {:>5} {:>9}  kernel and problem\n", "ms", "floor", "gap",
             "count", "MB each");
  for (const auto& [one, count, seconds, floor] : rows) {
    fmt::print(stderr, "{:9.4f} {:9.4f} {:9.4f} {:5} {:9.1f}  {}  {}\n", 1e3 * seconds, 1e3 * floor,
               1e3 * (seconds - floor), count, one.bytes / 1e6, one.kernel, one.problem);
    kernels.push_back({{"problem", one.problem},
                       {"kernel", one.kernel},
                       {"count", count},
                       {"bytes", one.bytes},
                       {"operations", one.operations},
                       {"ms", 1e3 * seconds},
                       {"floor_ms", 1e3 * floor}});
  }
  fmt::print(
      stderr,
      "{:9.4f} {:9.4f} {:9.4f} {:5} {:9}  in all, with floors at {:.0f} GB/s and {:.0f} GFLOP/s\n",
      1e3 * total.seconds, 1e3 * total.floor, 1e3 * (total.seconds - total.floor), total.count, "",
      rates.bytes / 1e9, rates.operations / 1e9);
  return {{"ms", 1e3 * total.seconds},
          {"floor_ms", 1e3 * total.floor},
          {"bytes_per_second", rates.bytes},
          {"operations_per_second", rates.operations},
          {"kernels", kernels}};
}

}  // namespace ferry::cli

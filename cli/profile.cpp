#include "profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "ferry/profiling.hpp"

namespace ferry::cli {

Json profile_of(const std::function<void()>& step) {
  const KernelProfile profile = profile_kernels(step);
  fmt::print(stderr, "{}", to_string(profile));
  std::vector<Json> rows;
  std::map<std::tuple<std::string, std::string, int64_t>, size_t> places;
  Json total = {{"ms", 0.0}, {"floor_ms", 0.0}};
  for (const KernelTime& one : profile.kernels) {
    const auto [place, is_new] =
        places.emplace(std::tie(one.problem, one.kernel, one.bytes), rows.size());
    if (is_new) {
      rows.push_back({{"problem", one.problem},
                      {"kernel", one.kernel},
                      {"count", 0},
                      {"bytes", one.bytes},
                      {"operations", one.operations},
                      {"ms", 0.0},
                      {"floor_ms", 0.0},
                      {"layers", Json::array()}});
    }
    Json& row = rows[place->second];
    row["layers"].push_back(one.layer);
    row["count"] = row["layers"].size();
    for (Json* sum : {&row, &total}) {
      (*sum)["ms"] = (*sum)["ms"].get<double>() + 1e3 * one.seconds;
      (*sum)["floor_ms"] = (*sum)["floor_ms"].get<double>() + 1e3 * one.floor_seconds;
    }
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Json& row) {
    return row["ms"].get<double>() - row["floor_ms"].get<double>();
  });
  total.update({{"bytes_per_second", profile.bytes_per_second},
                {"operations_per_second", profile.operations_per_second},
                {"kernels", rows}});
  return total;
}

}  // namespace ferry::cli

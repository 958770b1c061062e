#include "ferry/data_files.hpp"

#include <algorithm>

#include "data/dataset_internals.hpp"
#include "data/files/labelled_files.hpp"

namespace ferry {
namespace {

/// One dataset after another.
Dataset joined(const std::vector<Dataset>& parts) {
  if (parts.size() == 1) return parts[0];
  Indices starts = {0};
  for (const Dataset& part : parts) starts.push_back(starts.back() + num_obs(part));
  const auto locate = [parts, starts](int64_t index) {
    const size_t part = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
    return std::pair(parts[part], index - starts[part]);
  };
  const auto one = [locate](int64_t index) {
    const auto [part, place] = locate(index);
    return get_obs(part, place);
  };
  const auto name = [locate](int64_t index) {
    const auto [part, place] = locate(index);
    return obs_name(part, place);
  };
  return DatasetInternals::make(
      {.count = starts.back(), .one = one, .name = name, .work = detail::Work::decoding},
      parts[0].classes());
}

}  // namespace

OpenedData open_data(const std::string& path, const DataOptions& options) {
  return LabelledFiles::open(path, options).opened();
}

Dataset open_inputs(const std::vector<std::string>& paths, const Preprocessing& preprocessing) {
  check_preprocessing(preprocessing);
  if (paths.empty()) throw Error("open_inputs: expected at least one path.");
  const TableRequest request = {.label = preprocessing.label,
                                .has_label = false,
                                .columns = preprocessing.columns,
                                .likely_decimal = preprocessing.decimal,
                                .may_be_odd = preprocessing.has_odd_decimal};
  std::vector<Dataset> parts;
  for (auto path = paths.begin(); path != paths.end();) {
    // A shell may name many thousands of pictures, which need only one dataset.
    const auto end = std::find_if_not(path, paths.end(), is_picture_file);
    const std::unique_ptr<Inputs> inputs =
        end == path ? open_unlabelled(*path, request) : picture_inputs({path, end});
    parts.push_back(DatasetInternals::make(inputs->prepared(preprocessing, {}), {}));
    path = std::max(end, path + 1);
  }
  return joined(parts);
}

}  // namespace ferry

#include "ferry/data_files.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "data/hold_out.hpp"
#include "data/rendering.hpp"
#include "data/sources.hpp"
#include "ferry/observations.hpp"

namespace ferry {
namespace {

void check_options(const DataOptions& options) {
  check_window_options("open_data", options.size, options.crop, options.augment);
  if (options.channels != 0 && options.channels != 1 && options.channels != 3) {
    throw Error(fmt::format("open_data: expected 1 or 3 channels, found {}.", options.channels));
  }
  if (options.decimal != 0 && options.decimal != '.' && options.decimal != ',') {
    throw Error(fmt::format("open_data: expected the decimal mark '.' or ',', found '{}'.",
                            options.decimal));
  }
  if (!std::ranges::all_of(options.mean, [](double m) { return std::isfinite(m); }) ||
      !std::ranges::all_of(options.deviation, [](double d) { return d > 0 && std::isfinite(d); })) {
    throw Error("open_data: expected finite means, and deviations above 0.");
  }
}

Tensor targets_of(const Labels& labels, const Preprocessing& preprocessing) {
  if (preprocessing.task() == TaskKind::regression)
    return standardised_targets(labels, preprocessing);
  return {class_indices(labels, preprocessing.classes), {labels.count()}};
}

Dataset with_targets(detail::Samples samples, const Tensor& y, const Preprocessing& preprocessing) {
  const Dataset targets(y);
  if (samples.one) {
    samples.one = [inputs = samples.one, targets](int64_t index) {
      return Batch{inputs(index).x, get_obs(targets, index).x};
    };
  }
  if (samples.many) {
    samples.many = [inputs = samples.many, targets](const Indices& indices) {
      return Batch{inputs(indices).x, get_obs(targets, indices).x};
    };
  }
  return DatasetInternals::make(std::move(samples), preprocessing.classes);
}

HeldOut choose_rows(const Part& train, bool has_test, const std::vector<std::string>& classes,
                    uint64_t seed) {
  Indices all(train.labels.count());
  std::iota(all.begin(), all.end(), 0);
  if (has_test) return {all, {}};
  if (all.size() < 2) {
    throw FileError(train.source + " holds only one sample, so none can be held out for testing.");
  }
  return hold_out(classes.empty() ? Indices(all.size()) : class_indices(train.labels, classes),
                  seed);
}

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

OpenedData assemble(const Part& train, const std::optional<Part>& test,
                    const DataOptions& options) {
  const TaskKind task = options.task ? *options.task : task_of(train.labels);
  std::vector<std::string> classes;
  if (task == TaskKind::classification)
    classes = classes_of(train.labels, test ? &test->labels : nullptr);
  const HeldOut rows = choose_rows(train, test.has_value(), classes, options.seed);

  Preprocessing preprocessing = train.inputs->describe(rows.train, options);
  if (preprocessing.kind != InputKind::images &&
      (options.size.rank() != 0 || options.channels != 0 || !changes_nothing(options.augment))) {
    throw FileError(fmt::format(
        "{} holds samples of shape {}, not images, so they cannot be resized or augmented.",
        train.source, preprocessing.shape));
  }
  preprocessing.classes = std::move(classes);
  if (task == TaskKind::regression) {
    const Labels& labels = train.labels;
    require_numbers(labels);
    Moments found = moments(labels.source, labels.numbers, labels.width, rows.train);
    preprocessing.target_mean = std::move(found.mean);
    preprocessing.target_deviation = std::move(found.deviation);
  }

  const Tensor y = targets_of(train.labels, preprocessing);
  const Dataset training =
      with_targets(train.inputs->prepared(preprocessing, options.augment), y, preprocessing);
  if (!test) {
    const Dataset plain = with_targets(train.inputs->prepared(preprocessing, {}), y, preprocessing);
    return {obs_view(training, rows.train), obs_view(plain, rows.test), preprocessing};
  }
  try {
    return {training,
            with_targets(test->inputs->prepared(preprocessing, {}),
                         targets_of(test->labels, preprocessing), preprocessing),
            preprocessing};
  } catch (const FileError& error) {
    throw FileError(fmt::format("{} The training set is {}.", error.what(), train.source));
  }
}

OpenedData open_data(const std::string& path, const DataOptions& options) {
  check_options(options);
  PartRequest request = {
      .splits = {Split::train, Split::unnamed},
      .table = {.label = options.label, .ignore = options.ignore, .decimal = options.decimal},
      .label_file = options.label,
      .task = options.task};
  const Part train = open_part(path, request).value();

  request.splits = {Split::test};
  if (!options.test.empty()) request.splits = {Split::test, Split::unnamed, Split::train};
  request.table.columns = train.columns;
  request.table.likely_decimal = train.decimal;
  request.label_file = {};
  if (!train.labels.names.empty()) request.task = TaskKind::classification;
  return assemble(train, open_part(options.test.empty() ? path : options.test, request), options);
}

Dataset open_inputs(const std::vector<std::string>& paths, const Preprocessing& preprocessing) {
  check_preprocessing(preprocessing);
  if (paths.empty()) throw Error("open_inputs: expected at least one path.");
  const TableRequest request = {.label = preprocessing.label,
                                .has_label = false,
                                .columns = preprocessing.columns,
                                .likely_decimal = preprocessing.decimal};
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

#include "ferry/data_files.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "data/hold_out.hpp"
#include "data/picture_check.hpp"
#include "data/rendering.hpp"
#include "data/sources.hpp"
#include "ferry/observations.hpp"
#include "formats/csv_header.hpp"

namespace ferry {
namespace {

void check_options(const DataOptions& options) {
  if (options.earlier) check_preprocessing(*options.earlier);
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
  const Indices all = all_rows(train.labels.count());
  if (has_test) return {all, {}};
  if (all.size() < 2) {
    throw FileError(train.source + " holds only one sample, so none can be held out for testing.");
  }
  if (!train.labels.column.empty() && classes.size() == all.size() && all.size() > surely_classes) {
    throw FileError(train.labels.source +
                    " looks like ids: no two rows have the same class, so none can be tested.");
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

/// Null unless a model of a table is to be trained further.
const Preprocessing* earlier_table(const DataOptions& options) {
  return options.earlier && options.earlier->kind == InputKind::table ? &*options.earlier : nullptr;
}

/// Null unless that model is also to predict what it did before.
const Preprocessing* with_same_label(const DataOptions& options) {
  const Preprocessing* earlier = earlier_table(options);
  const bool is_same =
      earlier != nullptr && plain_name(earlier->label) == plain_name(options.label);
  return is_same ? earlier : nullptr;
}

/// Fills in what the options leave to an earlier model.
DataOptions completed(DataOptions options) {
  const Preprocessing* earlier = earlier_table(options);
  if (earlier == nullptr) return options;
  if (options.label.empty()) options.label = earlier->label;
  if (!options.task && with_same_label(options) != nullptr) options.task = earlier->task();
  const ColumnIndex inputs(earlier->columns);
  for (const std::string& name : options.ignore) {
    if (inputs.find(name).empty()) continue;
    throw Error(
        fmt::format("Column {} cannot be ignored, as the earlier model takes it.", excerpt(name)));
  }
  for (const std::string& name : options.keep) {
    if (!inputs.find(name).empty()) continue;
    throw Error(fmt::format("Column {} cannot be kept, as the earlier model does not take it.",
                            excerpt(name)));
  }
  return options;
}

/// The preprocessing without its targets.
Preprocessing describe_inputs(const Part& train, const Indices& rows, const DataOptions& options) {
  const Preprocessing* earlier = earlier_table(options);
  Preprocessing result = earlier != nullptr ? *earlier : train.inputs->describe(rows, options);
  result.target_mean = result.target_deviation = {};
  if (!train.labels.column.empty()) result.label = train.labels.column;
  if (train.decimal != 0) result.decimal = train.decimal;
  for (const std::string& name : train.unasked)
    result.left_out.emplace(name, "the earlier model does not take it");
  for (ColumnEncoding& encoding : result.encodings) {
    if (encoding.kind == ColumnKind::date && options.day_first)
      encoding.day_first = options.day_first;
  }
  return result;
}

Moments target_moments(const Labels& labels, const Indices& rows, const DataOptions& options) {
  require_numbers(labels);
  const Preprocessing* earlier = with_same_label(options);
  if (earlier != nullptr && earlier->task() == TaskKind::regression)
    return {earlier->target_mean, earlier->target_deviation};
  return moments(labels.source, labels.numbers, labels.width, rows);
}

}  // namespace

OpenedData assemble(const Part& train, const std::optional<Part>& test, const DataOptions& given) {
  if (train.has_faults)
    train.inputs->prepared(describe_inputs(train, all_rows(train.labels.count()), given), {});
  const PictureCheck check(train.inputs.get(), test ? test->inputs.get() : nullptr);
  DataOptions options = given;
  const TaskKind task = given.task ? *given.task : task_of(train.labels);
  options.task = task;
  std::vector<std::string> classes;
  if (task == TaskKind::classification)
    classes = classes_of(train.labels, test ? &test->labels : nullptr);
  if (options.earlier && are_same_classes(classes, options.earlier->classes))
    classes = options.earlier->classes;
  const HeldOut rows = choose_rows(train, test.has_value(), classes, options.seed);

  Preprocessing preprocessing = describe_inputs(train, rows.train, options);
  if (preprocessing.kind != InputKind::images &&
      (options.size.rank() != 0 || options.channels != 0 || !changes_nothing(options.augment))) {
    throw FileError(fmt::format(
        "{} holds samples of shape {}, not images, so they cannot be resized or augmented.",
        train.source, preprocessing.shape));
  }
  preprocessing.classes = std::move(classes);
  if (task == TaskKind::regression) {
    Moments found = target_moments(train.labels, rows.train, options);
    preprocessing.target_mean = std::move(found.mean);
    preprocessing.target_deviation = std::move(found.deviation);
  }

  const Tensor y = targets_of(train.labels, preprocessing);
  const Dataset training = with_targets(
      check.guarded(train.inputs->prepared(preprocessing, options.augment)), y, preprocessing);
  if (!test) {
    const Dataset plain =
        changes_nothing(options.augment)
            ? training
            : with_targets(check.guarded(train.inputs->prepared(preprocessing, {})), y,
                           preprocessing);
    return {obs_view(training, rows.train), obs_view(plain, rows.test), preprocessing};
  }
  try {
    return {training,
            with_targets(check.guarded(test->inputs->prepared(preprocessing, {})),
                         targets_of(test->labels, preprocessing), preprocessing),
            preprocessing};
  } catch (const FileError& error) {
    throw FileError(fmt::format("{} The training set is {}.", error.what(), train.source));
  }
}

OpenedData open_data(const std::string& path, const DataOptions& options) {
  check_options(options);
  const DataOptions wanted = completed(options);
  PartRequest request = {
      .splits = {Split::train, Split::unnamed},
      .table = {.label = wanted.label, .ignore = wanted.ignore, .decimal = wanted.decimal},
      .label_file = options.label,
      .task = wanted.task};
  if (const Preprocessing* earlier = earlier_table(wanted)) {
    request.table.columns = earlier->columns;
    request.table.likely_decimal = earlier->decimal;
  }
  if (const Preprocessing* earlier = with_same_label(wanted)) request.classes = earlier->classes;
  const Part train = open_part(path, request).value();

  request.splits = {Split::test};
  if (!options.test.empty()) request.splits = {Split::test, Split::unnamed, Split::train};
  request.table.columns = train.columns;
  // Which of them are inputs is not known yet.
  request.table.may_lack_columns = true;
  if (train.decimal != 0) request.table.likely_decimal = train.decimal;
  request.label_file = {};
  if (!train.labels.names.empty()) {
    const std::set<std::string> names(train.labels.names.begin(), train.labels.names.end());
    request.classes.assign(names.begin(), names.end());
    request.task = TaskKind::classification;
  }
  return assemble(train, open_part(options.test.empty() ? path : options.test, request), wanted);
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

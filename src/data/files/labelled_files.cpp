#include "data/files/labelled_files.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "data/rendering.hpp"
#include "ferry/observations.hpp"
#include "io/tables/csv_header.hpp"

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

Moments target_moments(const Labels& labels, const Indices& rows, const DataOptions& options) {
  require_numbers(labels);
  const Preprocessing* earlier = with_same_label(options);
  if (earlier != nullptr && earlier->task() == TaskKind::regression)
    return {earlier->target_mean, earlier->target_deviation};
  return moments(labels.source, labels.numbers, labels.width, rows);
}

void set_date_order(Preprocessing& preprocessing, std::optional<bool> day_first) {
  for (ColumnEncoding& encoding : preprocessing.encodings) {
    if (encoding.kind == ColumnKind::date && day_first) encoding.day_first = day_first;
  }
}

}  // namespace

LabelledFiles::LabelledFiles(Part train, std::optional<Part> test, DataOptions options)
    : train_(std::move(train)), test_(std::move(test)), options_(std::move(options)) {
  if (train_.has_faults)
    train_.inputs->prepared(describe_inputs(all_rows(train_.labels.count()), options_), {});
  check_.emplace(train_.inputs.get(), test_ ? test_->inputs.get() : nullptr);
  if (!options_.task) options_.task = task_of(train_.labels);
  if (options_.task == TaskKind::classification)
    classes_ = classes_of(train_.labels, test_ ? &test_->labels : nullptr);
  if (options_.earlier && are_same_classes(classes_, options_.earlier->classes))
    classes_ = options_.earlier->classes;
}

LabelledFiles LabelledFiles::open(const std::string& path, const DataOptions& options) {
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
    request.table.may_be_odd = earlier->has_odd_decimal;
  }
  if (const Preprocessing* earlier = with_same_label(wanted)) request.classes = earlier->classes;
  Part train = open_part(path, request).value();

  request.splits = {Split::test};
  if (!options.test.empty()) request.splits = {Split::test, Split::unnamed, Split::train};
  request.table.columns = train.columns;
  // Which of them are inputs is not known yet.
  request.table.may_lack_columns = true;
  if (train.decimal != 0) {
    request.table.likely_decimal = train.decimal;
    request.table.may_be_odd = train.has_odd_decimal;
  }
  request.label_file = {};
  if (!train.labels.names.empty()) {
    const std::set<std::string> names(train.labels.names.begin(), train.labels.names.end());
    request.classes.assign(names.begin(), names.end());
    request.task = TaskKind::classification;
  }
  std::optional<Part> test = open_part(options.test.empty() ? path : options.test, request);
  return {std::move(train), std::move(test), wanted};
}

Indices LabelledFiles::strata() const {
  return classes_.empty() ? Indices(train_.labels.count()) : class_indices(train_.labels, classes_);
}

HeldOut LabelledFiles::usual_rows() const {
  const size_t count = train_.labels.count();
  if (test_) return {all_rows(train_.labels.count()), {}};
  if (count < 2) {
    throw FileError(train_.source + " holds only one sample, so none can be held out for testing.");
  }
  if (!train_.labels.column.empty() && classes_.size() == count && count > surely_classes) {
    throw FileError(train_.labels.source +
                    " looks like ids: no two rows have the same class, so none can be tested.");
  }
  return hold_out(strata(), options_.seed);
}

Preprocessing LabelledFiles::describe_inputs(const Indices& rows,
                                             const DataOptions& options) const {
  const Preprocessing* earlier = earlier_table(options);
  Preprocessing result = earlier != nullptr ? *earlier : train_.inputs->describe(rows, options);
  result.target_mean = result.target_deviation = {};
  if (!train_.labels.column.empty()) result.label = train_.labels.column;
  if (train_.decimal != 0) {
    result.decimal = train_.decimal;
    result.has_odd_decimal = train_.has_odd_decimal;
  }
  for (const std::string& name : train_.unasked)
    result.left_out.emplace(name, "the earlier model does not take it");
  set_date_order(result, options.day_first);
  return result;
}

Preprocessing LabelledFiles::describe(const Indices& rows, const Shape& size) const {
  DataOptions options = options_;
  if (size.rank() != 0) options.size = size;
  Preprocessing preprocessing = describe_inputs(rows, options);
  if (preprocessing.kind != InputKind::images &&
      (options.size.rank() != 0 || options.channels != 0 || !changes_nothing(options.augment))) {
    throw FileError(fmt::format(
        "{} holds samples of shape {}, not images, so they cannot be resized or augmented.",
        train_.source, preprocessing.shape));
  }
  preprocessing.classes = classes_;
  if (options.task == TaskKind::regression) {
    Moments found = target_moments(train_.labels, rows, options);
    preprocessing.target_mean = std::move(found.mean);
    preprocessing.target_deviation = std::move(found.deviation);
  }
  return preprocessing;
}

Dataset LabelledFiles::dataset(const Part& part, const Preprocessing& preprocessing,
                               const Augmentation& changes) const {
  try {
    const Tensor y = targets_of(part.labels, preprocessing);
    return with_targets(check_->guarded(part.inputs->prepared(preprocessing, changes)), y,
                        preprocessing);
  } catch (const FileError& error) {
    if (&part == &train_) throw;
    throw FileError(fmt::format("{} The training set is {}.", error.what(), train_.source));
  }
}

OpenedData LabelledFiles::opened() const {
  const HeldOut rows = usual_rows();
  const Preprocessing preprocessing = describe(rows.train);
  const Dataset training = dataset(train_, preprocessing, options_.augment);
  if (test_) return {training, dataset(*test_, preprocessing), preprocessing};
  const Dataset plain =
      changes_nothing(options_.augment) ? training : dataset(train_, preprocessing);
  return {obs_view(training, rows.train), obs_view(plain, rows.test), preprocessing};
}

TestFiles open_test_files(const std::string& path, const Preprocessing& preprocessing,
                          const DataOptions& options) {
  check_options(options);
  const PartRequest request = {
      .splits = {Split::test, Split::unnamed, Split::train},
      .table = {.label = options.label.empty() ? preprocessing.label : options.label,
                .columns = preprocessing.columns,
                .decimal = options.decimal,
                .likely_decimal = preprocessing.decimal,
                .may_be_odd = preprocessing.has_odd_decimal},
      .label_file = options.label,
      .task = preprocessing.task(),
      .classes = preprocessing.classes};
  Part part = open_part(path, request).value();
  Preprocessing prepared = preprocessing;
  set_date_order(prepared, options.day_first);
  const PictureCheck check(part.inputs.get(), nullptr);
  // The inputs come first, since their error lists a table's faulty labels too.
  detail::Samples inputs = check.guarded(part.inputs->prepared(prepared, {}));
  Preprocessing widened = prepared;
  if (prepared.task() == TaskKind::classification)
    widened.classes = with_other_classes(prepared.classes, part.labels);
  Dataset samples = with_targets(std::move(inputs), targets_of(part.labels, widened), widened);
  return {std::move(part), std::move(prepared), std::move(samples)};
}

}  // namespace ferry

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "data/tables/column_choice.hpp"
#include "data/tables/column_reading.hpp"
#include "data/tables/features.hpp"
#include "io/tables/csv_header.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

/// One warning for something that may be true of thousands of columns.
class ColumnNote {
 public:
  void add(const std::string& column, const std::string& detail) {
    if (++count_ <= most_named) named_.push_back(fmt::format("{} ({})", excerpt(column), detail));
  }

  void add(const std::string& column, const std::vector<int64_t>& lines) {
    if (!lines.empty()) add(column, line_list(lines, 5));
  }

  void give(const std::string& path, std::string_view what) const {
    if (count_ == 0) return;
    core::warn_once(
        fmt::format("{}: {} {}{}.", path, what, fmt::join(named_, ", "),
                    count_ > most_named ? fmt::format(" and {} more", count_ - most_named) : ""));
  }

 private:
  static constexpr int64_t most_named = 10;
  std::vector<std::string> named_;
  int64_t count_ = 0;
};

class TableInputs final : public Inputs {
 public:
  explicit TableInputs(Table table) : table_(std::move(table)), index_(table_.names()) {}

  Preprocessing describe(const Indices& training, const DataOptions& options) const override {
    Preprocessing result = {.kind = InputKind::table};
    // A model of arrays knows no columns, and its inputs were not standardised.
    if (options.earlier && options.earlier->kind == InputKind::array) {
      result.from_bytes = options.earlier->from_bytes;
      result.columns = table_.names();
      result.shape = {result.columns.size()};
      return result;
    }
    const std::vector<bool> is_kept = kept_columns(options.keep);
    const bool is_regression = options.task == TaskKind::regression;
    ColumnNote left_out;
    for (size_t i = 0; i < table_.columns.size(); ++i) {
      const TextColumn& column = table_.columns[i];
      ColumnChoice choice = choose_encoding(column, training,
                                            {table_.decimal_or_point(), is_regression, is_kept[i],
                                             !is_regression && table_.is_sorted_by_label});
      if (!choice.left_out.empty()) {
        left_out.add(column.name(), choice.left_out);
        result.left_out[column.name()] = choice.left_out;
        continue;
      }
      if (choice.encoding.kind == ColumnKind::date) {
        choice.encoding.day_first = options.day_first ? options.day_first : shows_day_first(column);
        choice.encoding.first_year =
            first_year_of(column, training, choice.encoding.day_first.value_or(true));
      }
      add_column(column, std::move(choice.encoding), training, result);
    }
    left_out.give(table_.path, "unless --keep names them, these columns are left out:");
    if (result.columns.empty()) {
      table_.faults.raise();
      throw FileError(fmt::format(
          "{}: no column is left for the inputs. {} is left out, as {}; to use it, name it with "
          "--keep.",
          table_.path, excerpt(result.left_out.begin()->first), result.left_out.begin()->second));
    }
    result.shape = {result.mean.size()};
    return result;
  }

  detail::Samples prepared(const Preprocessing& preprocessing,
                           const Augmentation& changes) const override {
    return as_array(preprocessing)->prepared(preprocessing, changes);
  }

  Fingerprints fingerprints(const Preprocessing& preprocessing) const override {
    return as_array(preprocessing)->fingerprints(preprocessing);
  }

 private:
  /// One number for each row and column.
  std::unique_ptr<Inputs> as_array(const Preprocessing& preprocessing) const {
    const bool is_by_name = preprocessing.kind == InputKind::table;
    const size_t columns = is_by_name ? preprocessing.columns.size() : table_.columns.size();
    const size_t rows = table_.lines.size();
    const auto values = std::make_shared<std::vector<double>>(rows * columns);
    Faults faults = table_.faults;
    ColumnNote unseen, unmarked;
    for (size_t i = 0; i < columns; ++i) {
      const std::vector<size_t> found =
          is_by_name ? index_.find(preprocessing.columns[i]) : std::vector{i};
      if (found.empty()) {
        faults.add(table_.header_line, "the header",
                   fmt::format("expected a column named {}.", excerpt(preprocessing.columns[i])));
        continue;
      }
      const TextColumn& column = table_.columns[found[0]];
      const ColumnValues read = read_column(table_, column, encoding_of(preprocessing, i),
                                            is_by_name && !preprocessing.mean.empty(), faults);
      for (size_t row = 0; row < rows; ++row) (*values)[row * columns + i] = read.values[row];
      unseen.add(column.name(), read.unseen);
      unmarked.add(column.name(), read.unmarked);
    }
    faults.raise();
    unseen.give(table_.path,
                "values that the model does not know count as none of its categories:");
    unmarked.give(table_.path, "gaps are filled in columns that had none in the training rows:");

    const std::string_view bytes(reinterpret_cast<const char*>(values->data()),
                                 values->size() * sizeof(double));
    const auto lines = std::make_shared<const std::vector<int64_t>>(table_.lines);
    return array_inputs(
        {table_.path, ElementType::of(DType::f64), {rows, columns}, false, {bytes, values}},
        [path = table_.path, lines](int64_t row) {
          return fmt::format("{}:{}", path, (*lines)[row]);
        });
  }

  std::vector<bool> kept_columns(const std::vector<std::string>& names) const {
    std::vector<bool> is_kept(table_.columns.size());
    for (const std::string& name : names) {
      const std::vector<size_t> found = index_.find(name);
      if (found.empty()) {
        throw FileError(
            fmt::format("{} has no input named {} to keep.", table_.path, excerpt(name)));
      }
      for (const size_t column : found) is_kept[column] = true;
    }
    return is_kept;
  }

  /// Only the first feature of a column can have any scale, so the others are left as they are.
  void add_column(const TextColumn& column, ColumnEncoding encoding, const Indices& training,
                  Preprocessing& result) const {
    const size_t first = result.mean.size();
    result.mean.resize(first + feature_count(encoding), 0);
    result.deviation.resize(result.mean.size(), 1);
    if (encoding.kind != ColumnKind::category) {
      Faults for_later(table_.path);
      const std::vector<double> values =
          read_column(table_, column, encoding, true, for_later).values;
      Indices present = training;
      std::erase_if(present, [&](int64_t row) { return std::isnan(values[row]); });
      const Moments found = moments(table_.path, values, 1, present);
      result.mean[first] = found.mean[0];
      result.deviation[first] = found.deviation[0];
    }
    result.columns.push_back(column.name());
    result.encodings.push_back(std::move(encoding));
  }

  Table table_;
  ColumnIndex index_;
};

}  // namespace

std::unique_ptr<Inputs> table_inputs(Table table) {
  return std::make_unique<TableInputs>(std::move(table));
}

}  // namespace ferry

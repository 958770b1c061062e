#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <vector>

#include "data/inputs/fingerprints.hpp"
#include "ferry/data_files.hpp"
#include "io/arrays/stored_array.hpp"
#include "io/tables/csv_table.hpp"

namespace ferry {

using Indices = std::vector<int64_t>;

/// Samples as their files hold them.
class Inputs {
 public:
  virtual ~Inputs() = default;

  /// The preprocessing that suits these, if the given ones are trained on. It has no targets yet.
  virtual Preprocessing describe(const Indices& training, const DataOptions& options) const = 0;
  /// Without targets. Throws FileError if they cannot be given that form.
  virtual detail::Samples prepared(const Preprocessing& preprocessing,
                                   const Augmentation& changes) const = 0;
  /// Of what that preprocessing reads of each sample, before it is scaled or resized.
  virtual Fingerprints fingerprints(const Preprocessing& preprocessing) const = 0;
  virtual std::vector<std::string> picture_files() const { return {}; }
};

std::unique_ptr<Inputs> picture_inputs(std::vector<std::string> paths);
/// The samples lie along the first axis.
std::unique_ptr<Inputs> array_inputs(const StoredArray& array);
/// Likewise, with a name for each.
std::unique_ptr<Inputs> array_inputs(const StoredArray& array,
                                     const std::function<std::string(int64_t)>& name);
std::unique_ptr<Inputs> table_inputs(Table table);

/// The options for images, applied to images of that shape.
Preprocessing describe_images(const Shape& own, const DataOptions& options);

/// Throws if it contradicts itself.
void check_preprocessing(const Preprocessing& preprocessing);
/// The part of that which says that the columns, means and deviations fit its shape.
void check_feature_counts(const Preprocessing& preprocessing);

inline bool is_whole(double number) { return number == std::floor(number); }

/// 0 to `count` - 1.
Indices all_rows(int64_t count);
/// At most `most` of the numbers below `count`, spread evenly.
Indices spread(int64_t count, int64_t most);

struct Moments {
  std::vector<double> mean, deviation;
};

/// Of each column of `values`, [n, columns], over those rows. A constant column's deviation is 1.
Moments moments(const std::string& source, std::span<const double> values, int64_t columns,
                const Indices& rows);

}  // namespace ferry

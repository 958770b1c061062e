#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ferry/data_files.hpp"
#include "formats/csv_table.hpp"
#include "formats/stored_array.hpp"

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
};

/// Reads the headers of some of them.
std::unique_ptr<Inputs> picture_inputs(std::vector<std::string> paths);
/// The samples lie along the first axis.
std::unique_ptr<Inputs> array_inputs(const StoredArray& array);
std::unique_ptr<Inputs> table_inputs(const std::string& path, Table table);

/// The options for images, applied to images of that shape.
Preprocessing describe_images(const Shape& own, const DataOptions& options);

/// Throws if it contradicts itself.
void check_preprocessing(const Preprocessing& preprocessing);

/// At most `most` of the numbers below `count`, spread evenly.
Indices spread(int64_t count, int64_t most);

struct Moments {
  std::vector<double> mean, deviation;
};

/// Of each column of `values`, [n, columns], over those rows. A constant column's deviation is 1.
Moments moments(const std::string& source, std::span<const double> values, int64_t columns,
                const Indices& rows);

}  // namespace ferry

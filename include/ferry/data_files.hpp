#pragma once

// Datasets from files as people have them: picture folders, npy, npz, IDX and CSV.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ferry/dataset.hpp"
#include "ferry/export.hpp"
#include "ferry/images.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

enum class TaskKind { classification, regression };

enum class InputKind {
  images,  ///< [channels, height, width], from picture files or from arrays.
  array,   ///< An array's rows, of any other shape.
  table,   ///< [features], from the columns of a CSV file.
};

/// What a table's column holds, and the features that a model gets for it.
enum class ColumnKind {
  number,    ///< Itself.
  boolean,   ///< 0 or 1.
  category,  ///< One-hot. All are 0 for a text that is not among the categories.
  date,      ///< Seconds since 1970 in UTC, and a sine and a cosine each for the year and the week.
};

/// How a table's column becomes features. A missing value gets the training rows' mean.
struct ColumnEncoding {
  ColumnKind kind = ColumnKind::number;
  bool marks_missing = false;  ///< A last feature is 1 where the value is missing.
  std::vector<std::string> categories = {};
  std::string unit = {};               ///< What a number was written with, such as $ or kg.
  bool has_time = false;               ///< A date also gives a sine and a cosine for the day.
  std::optional<bool> day_first = {};  ///< Is 01/02/2024 in February? Unset if nothing showed it.
  int first_year = 1969;               ///< A year of two digits is among the hundred from this one.

  bool operator==(const ColumnEncoding&) const = default;
};

/// How files became a model's inputs, and what its outputs mean. Keep it with the model.
struct Preprocessing {
  InputKind kind = InputKind::array;
  Shape shape = {};  ///< Of one input.
  /// A picture is cropped about its centre to the proportions of `shape`, and to this share of what
  /// that leaves of each side. Then it is resized.
  double crop = 1;
  bool resizes = false;     ///< Arrays of images may have any size, as picture files always may.
  bool from_bytes = false;  ///< Values from 0 to 255 were scaled to 0 to 1.
  /// Inputs are then (x - mean) / deviation, with an entry for each channel or feature. Empty if
  /// they are left as they are.
  std::vector<double> mean = {}, deviation = {};
  std::vector<std::string> columns = {};  ///< A table's inputs, in order.
  std::string label = {};                 ///< A table's column of targets.
  char decimal = 0;                       ///< A table's decimal mark, if it showed one.

  std::vector<std::string> classes = {};  ///< In index order. Empty for a regression.
  /// A regression's targets are (y - mean) / deviation, with an entry for each output.
  std::vector<double> target_mean = {}, target_deviation = {};

  /// One for each of `columns`. If there are none, each is a number and one feature.
  std::vector<ColumnEncoding> encodings = {};
  /// The training table's columns that were found to be no inputs, each with the reason.
  std::map<std::string, std::string> left_out = {};
  /// The least and the greatest value among training images from an array that is not u8. It tells
  /// what scale other images have to be on. Empty for any other inputs.
  std::vector<double> value_range = {};

  /// As in ReadImageOptions. It is set for the models of release 0.1, which were trained so.
  bool ignore_alpha = false;
  /// The training images held only 0 and 1, so other such images are scaled alike in any dtype.
  bool is_binary = false;
  /// The table had decimal points between semicolons, or decimal commas between commas.
  bool has_odd_decimal = false;

  TaskKind task() const {
    return classes.empty() ? TaskKind::regression : TaskKind::classification;
  }
  /// How many numbers a model has to give for each sample.
  int64_t outputs() const {
    return static_cast<int64_t>(classes.empty() ? target_mean.size() : classes.size());
  }
  bool operator==(const Preprocessing&) const = default;
};

/// As a JSON object, from which `parse_preprocessing` gives the same value again.
std::string to_string(const Preprocessing& preprocessing);
/// Throws FileError if the text is not that, or contradicts itself.
Preprocessing parse_preprocessing(const std::string& text);

/// A regression's targets or outputs, [n, outputs], in the units of the files: f64, on the CPU.
Tensor original_targets(const Tensor& y, const Preprocessing& preprocessing);

struct DataOptions {
  /// The test set's file or folder. Without it, the data's own is used (test/ or val/ beside
  /// train/, `x_test`, t10k-), or else a tenth of each class is held out.
  std::string test = {};
  /// The column of a CSV file that holds the targets, or the npy file that holds an npy file's.
  std::string label = {};
  std::vector<std::string> ignore = {};  ///< Columns that are not inputs.
  char decimal = 0;                      ///< '.' or ','. By default, what the CSV file shows.
  std::optional<TaskKind> task = {};     ///< By default, what the targets suggest.
  uint64_t seed = 0;                     ///< Decides which samples are held out.

  // For images.

  /// Height and width. By default the images' own, or at most 224 for picture files.
  Shape size = {};
  int64_t channels = 0;  ///< 1 or 3. By default 1 if the images are grey.
  double crop = 1;       ///< As in Preprocessing.
  /// For each channel, on a scale of 0 to 1, as a pretrained network wants them.
  std::vector<double> mean = {}, deviation = {};
  Augmentation augment = {};  ///< For the training set.
  bool ignore_alpha = false;  ///< As in ReadImageOptions.

  // For tables again.

  std::vector<std::string> keep = {};  ///< Columns that are inputs even if they look like ids.
  /// Is 01/02/2024 in February? By default, what the column's other dates show.
  std::optional<bool> day_first = {};
  /// That of a model which is to be trained further. A table is then prepared as it was for that
  /// model, and classes that are the same keep their order.
  std::optional<Preprocessing> earlier = {};
};

/// Batches hold f32 inputs [n, ...], and either i64 class indices [n] or f32 targets [n, outputs].
struct OpenedData {
  Dataset train, test;
  Preprocessing preprocessing;
};

/// Opens a folder with a subfolder of pictures for each class, a folder of IDX or npy files, or an
/// npz, npy or CSV file. Pictures and large arrays stay on disk until a sample is read.
/// Throws FileError, naming the file and the place in it; for a table, every such place.
OpenedData open_data(const std::string& path, const DataOptions& options = {});

/// The samples in picture files, folders of them, and npy, npz, IDX or CSV files, in order and
/// without targets, prepared as a model's training data was. `obs_name` says where each is from.
Dataset open_inputs(const std::vector<std::string>& paths, const Preprocessing& preprocessing);

}  // namespace ferry
FERRY_EXPORT_END

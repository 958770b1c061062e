#include "train/earlier_run.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "descriptions/training.hpp"
#include "ferry/checkpoint.hpp"
#include "train/scoring/metrics.hpp"
#include "train/scoring/tester.hpp"

namespace ferry::runs {
namespace {

// A checkpoint of release 0.1 has no digest. These two tell from what it does have whether the
// usual rows are still those that it held out.

/// Are these the rows that a table's means and deviations came from?
bool is_standardised(const RunData& data) {
  constexpr int64_t values_in_a_batch = 1 << 18;
  const int64_t at_a_time = values_in_a_batch / data.preprocessing.shape.elements();
  const DataLoader batches(data.train, {.batch_size = std::max<int64_t>(at_a_time, 1), .seed = 0});
  const auto holds_for = [&](Tensor Batch::*part, int64_t width) {
    std::vector<double> sums(width), squares(width);
    for (const Batch& batch : batches) {
      const std::vector<double> values = (batch.*part).to_vector<double>();
      for (size_t i = 0; i < values.size(); ++i) {
        sums[i % width] += values[i];
        squares[i % width] += values[i] * values[i];
      }
    }
    // Rounding each value to f32 changes neither moment by more than this.
    constexpr double rounding = 2e-7;
    const auto rows = static_cast<double>(num_obs(data.train));
    const auto is_centred = [&](double sum) { return std::abs(sum / rows) < rounding; };
    const auto is_scaled = [&](double sum) {
      return sum == 0 || std::abs(sum / rows - 1) < rounding;
    };
    return std::ranges::all_of(sums, is_centred) && std::ranges::all_of(squares, is_scaled);
  };
  const Preprocessing& saved = data.preprocessing;
  return holds_for(&Batch::x, saved.shape[0]) &&
         (saved.task() == TaskKind::classification || holds_for(&Batch::y, saved.outputs()));
}

/// Do the weights have the test loss that was recorded for them? True if none was, as when the run
/// stopped within an epoch.
bool has_same_test_loss(const EarlierRun& run, const RunData& data,
                        const TrainRunOptions& options) {
  const Metrics metrics(data.preprocessing.classes, 0, run.notes);
  const auto progress = run.notes.find("epoch");
  if (metrics.count() == 0 || progress == run.notes.end() || !progress->second.starts_with("0 "))
    return true;
  constexpr std::string_view prefix = "model.";
  NamedTensors weights;
  for (const auto& [name, value] : read_safetensors(run.checkpoint)) {
    if (name.starts_with(prefix)) weights.emplace(name.substr(prefix.size()), value);
  }
  Chain model = run.blueprint.make();
  load_model(model, weights);
  const Tester tester(to(model, chosen_device(options.device)), data.preprocessing, options.batch,
                      product_dtype(options.dtype));
  const double now = score_of(tester(data.test), data.preprocessing.task()).loss;
  const double then = metrics.epochs().back().test.loss;
  // Another device rounds otherwise, and in half precision so did that release.
  return std::abs(now - then) <= (options.dtype == "f32" ? 1e-3 : 3e-2) * then + 1e-5;
}

/// Empty if there is none.
std::string difference(const EarlierRun& run, const RunData& data, const TrainRunOptions& options) {
  // Through its text, as the saved one has been.
  Preprocessing now = parse_preprocessing(to_string(data.preprocessing));
  const Preprocessing& then = run.blueprint.preprocessing;
  if (then.value_range.empty()) now.value_range = {};  // It need not have been saved.
  now.is_binary = then.is_binary;
  if (now.classes != then.classes) return "the classes differ";
  if (now.shape != then.shape)
    return fmt::format("its samples were {}, and these are {}", then.shape, now.shape);
  const bool is_table = now.kind == InputKind::table && then.kind == InputKind::table;
  const bool is_same =
      run.ledger ? data.digest() == run.notes.at("digest")
                 : (!is_table || is_standardised(data)) && has_same_test_loss(run, data, options);
  if (!is_same) return "the samples or their order differ";
  return is_table || now == then ? "" : "the samples' scale or size differs";
}

}  // namespace

EarlierRun::EarlierRun(std::string path)
    : checkpoint(std::move(path)),
      notes(read_checkpoint_notes(checkpoint)),
      ledger(Ledger::from(notes, checkpoint)) {
  const std::optional<models::Blueprint> found = models::Blueprint::from(notes, checkpoint);
  if (!found) throw FileError(checkpoint + " is a checkpoint, but ferry train did not write it.");
  blueprint = *found;
  for (const char* name : {"settings", "samples", "roles", "digest"}) notes.try_emplace(name);
}

RunData EarlierRun::same_data(const LabelledFiles& files, const TrainRunOptions& options,
                              const Augmentation& changes) const {
  std::optional<RunData> data = split_as(
      files, ledger ? parse_roles(notes.at("roles"), checkpoint) : usual_roles(files), {changes});
  const std::string why =
      !data || data->counts() != notes.at("samples")
          ? fmt::format("its samples were {}, and their number has changed", notes.at("samples"))
          : difference(*this, *data, options);
  if (why.empty()) return std::move(*data);
  throw Error(fmt::format(
      "{} is from a run on other data: {}. To go on with this data, start another run from its "
      "model with --weights{}.",
      checkpoint, why, ledger ? "" : ", and name samples that it has never seen with --test"));
}

}  // namespace ferry::runs

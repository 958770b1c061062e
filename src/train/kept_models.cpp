#include "train/kept_models.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/parameters.hpp"

namespace ferry::runs {
namespace {

/// Step t counts in proportion to t to this power, so the average is mostly of the last tenth of
/// the steps. That does what a decaying rate does, without knowing where the run will end.
constexpr double recency = 8;

Chain copy_on(const Chain& model, const Device& device) {
  return fmap([&](const Tensor& value) { return value.to(device); }, model);
}

const TensorCell* cell_of(const detail::Field& field) {
  if (field.param != nullptr) return field.param;
  return field.state;
}

}  // namespace

KeptModels::KeptModels(const Chain& model, const Device& device, bool averages)
    : latest(copy_on(model, device)) {
  if (!averages) return;
  average = copy_on(latest, device);
  averaged_steps = State(zeros({}, DType::i64).to(device));
}

void KeptModels::update_average() const {
  if (!average) return;
  const Tensor share = (recency + 1) / (f32(averaged_steps) + (recency + 1));
  const detail::Fields means(*average), values(latest);
  for (size_t i = 0; i < means.list().size(); ++i) {
    const TensorCell* mean = cell_of(means.list()[i]);
    if (mean != nullptr) mean->set(*mean + share * (*cell_of(values.list()[i]) - *mean));
  }
  averaged_steps.set(averaged_steps + 1);
}

void KeptModels::keep_candidate() { best = copy_on(candidate(), Device()); }

void KeptModels::ferry_fields(detail::Fields& fields, const std::string& path) {
  const auto beside = [&](const char* name) { return detail::Fields::child_path(path, name); };
  fields.add(path, latest);
  if (average) fields.add(beside("average"), *average);
  fields.add(beside("averaged_steps"), averaged_steps);
  if (best) fields.add(beside("best"), *best);
}

}  // namespace ferry::runs

#pragma once

// All that a training run needs in order to go on later, on any device.

#include <string>
#include <type_traits>

#include "ferry/data_loader.hpp"
#include "ferry/export.hpp"
#include "ferry/optimiser.hpp"
#include "ferry/saving.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
void save_checkpoint(const Fields& model, const Optimiser& optimiser, const DataLoader* loader,
                     const std::string& path, const Metadata& notes);
Metadata load_checkpoint(const Fields& model, const Optimiser& optimiser, DataLoader* loader,
                         const std::string& path);
}  // namespace detail

/// Writes one safetensors file with the model's parameters and state, the optimiser's state, the
/// loader's position, the random numbers of the CPU and of the optimiser's device, and your
/// `notes`. Whatever happens meanwhile, `path` holds the whole of the old checkpoint or the new.
/// As `save` does, it throws at values that are not finite, and the old one stays.
///
/// Inside a loop over the loader, call it after the step: the current batch counts as done.
/// Anything else that must last, as a second optimiser, can join the model in a FERRY_LAYER.
template <detail::AnyModel Model>
void save_checkpoint(const Model& model, const Optimiser& optimiser, const DataLoader& loader,
                     const std::string& path, const Metadata& notes = {}) {
  detail::save_checkpoint(detail::Fields::complete("save_checkpoint", model), optimiser, &loader,
                          path, notes);
}

/// Restores all that to a model, optimiser and loader that were made as the saved ones were, and
/// gives the notes. The next loop over the loader goes on where the saved one stopped.
/// If anything does not fit, it throws FileError and changes nothing.
template <detail::AnyModel Model>
Metadata load_checkpoint(Model& model, Optimiser& optimiser, DataLoader& loader,
                         const std::string& path) {
  static_assert(!std::is_const_v<Model>, "load_checkpoint changes the model");
  return detail::load_checkpoint(detail::Fields::complete("load_checkpoint", model), optimiser,
                                 &loader, path);
}

// The same for a run that has no DataLoader.

template <detail::AnyModel Model>
void save_checkpoint(const Model& model, const Optimiser& optimiser, const std::string& path,
                     const Metadata& notes = {}) {
  detail::save_checkpoint(detail::Fields::complete("save_checkpoint", model), optimiser, nullptr,
                          path, notes);
}

template <detail::AnyModel Model>
Metadata load_checkpoint(Model& model, Optimiser& optimiser, const std::string& path) {
  static_assert(!std::is_const_v<Model>, "load_checkpoint changes the model");
  return detail::load_checkpoint(detail::Fields::complete("load_checkpoint", model), optimiser,
                                 nullptr, path);
}

/// Reads only the notes, which may say what model to make.
Metadata read_checkpoint_notes(const std::string& path);

/// While one exists, SIGINT, SIGTERM and SIGHUP are noted instead of ending the process, so that a
/// loop can finish its step and save. Another SIGINT, a second or more later, does end it. Under
/// nohup, SIGHUP is still ignored.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The number of the first that came, or 0. By custom a program exits with 128 plus that.
  int received() const;
};

}  // namespace ferry
FERRY_EXPORT_END

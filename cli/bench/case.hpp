#pragma once

#include <map>
#include <optional>

#include "descriptor.hpp"
#include "ferry/dtype.hpp"

namespace ferry::cli::bench {

enum class Mode : uint8_t { check, list, run, time, check_and_time };

/// How cases are run and reported. `--reset` leaves these alone.
struct Manner {
  Mode mode = Mode::check;
  std::string mode_name = "C";
  std::string engine = "cpu";
  std::string impl;
  std::string perf_template = "def";
  double most_ms = 3000;
  int64_t fixed_runs = 0;
  int64_t start = 0;
  int64_t verbosity = 0;

  bool is_timed() const { return mode >= Mode::time; }
};

/// An option that takes a list of values, each of which makes a case.
struct ListOption {
  const char* name;
  const char* default_value;
  /// Gives a value its one spelling. Throws UsageError for one that the option does not take.
  std::string (*spell)(const std::string& value);
};

/// The one that varies most slowly is first.
const std::vector<ListOption>& list_options();

/// One descriptor with one value of each option.
struct Case {
  int64_t number = 0;
  Manner manner;
  std::string skip_impl;
  std::map<std::string, std::string> options;
  Descriptor descriptor;

  const std::string& operator[](const char* option) const { return options.at(option); }
  /// The options that are not at their defaults, and the descriptor.
  std::string driver_arguments() const;
  /// The arguments that run it alone, by that implementation if one is named.
  std::string repro(const std::string& implementation) const;
};

enum class Status : uint8_t { passed, failed, skipped, unimplemented, invalid_arguments, listed };

/// Thrown when a case ends before it has been run.
struct Stop {
  Status status;
  std::string reason;
};

/// Nothing for a type that benchdnn has and ferry lacks. Throws UsageError for any other name.
std::optional<DType> dtype_named(const std::string& name);

}  // namespace ferry::cli::bench

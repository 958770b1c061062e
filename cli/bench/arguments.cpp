#include "arguments.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <limits>
#include <set>

#include "platform/patterns.hpp"
#include "platform/process/processes.hpp"
#include "plugins/extension.hpp"
#include "report.hpp"
#include "text.hpp"

namespace ferry::cli::bench {
namespace {

namespace fs = std::filesystem;

/// They steer parts of benchdnn that have no counterpart here, and change no result.
const std::set<std::string> ignored_options = {
    "allow-enum-tags-only", "allow-unimpl", "canonical",   "fast-ref",
    "fast-ref-gpu",         "mem-check",    "memory-kind", "mode-modifier"};

std::vector<std::string> words_in(const fs::path& path) {
  constexpr size_t longest_word = 1 << 16;
  std::ifstream file(path);
  if (!file) throw FileError(fmt::format("Cannot read the batch file {}.", path.string()));
  std::vector<std::string> words;
  bool continues = false;
  for (std::string word; file >> std::setw(longest_word) >> word;) {
    if (word[0] == '#') {
      file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
      continue;
    }
    if (word.size() == longest_word) {
      throw FileError(
          fmt::format("{} is not a batch file: it has a word of 64 KiB or more.", path.string()));
    }
    if (words.empty() || (!continues && word != "\\")) words.emplace_back();
    continues = word.ends_with('\\');
    words.back().append(word, 0, word.size() - (continues ? 1 : 0));
  }
  std::erase(words, "");
  return words;
}

/// Null for an empty pattern.
core::TextMatcher compile_pattern(const std::string& pattern) {
  if (pattern.empty()) return nullptr;
  core::TextMatcher matcher = core::compile_basic_regex(pattern);
  if (!matcher) throw UsageError(fmt::format("'{}' is not a basic regular expression", pattern));
  return matcher;
}

void set_mode(Manner& manner, const std::string& value) {
  const std::pair<std::string, Mode> modes[] = {
      {"C", Mode::check},          {"L", Mode::list}, {"R", Mode::run},
      {"P", Mode::time},           {"F", Mode::time}, {"CP", Mode::check_and_time},
      {"PC", Mode::check_and_time}};
  for (const auto& [name, mode] : modes) {
    if (lower_case(name) != lower_case(value)) continue;
    manner.mode = mode;
    manner.mode_name = name;
    if (name == "F") manner.most_ms = 10;
    return;
  }
  throw UsageError(fmt::format("expected C, P, CP, F, R or L, found '{}'", value));
}

std::string checked_engine(const std::string& value) {
  const std::vector<std::string> parts = split(value, ':');
  if (parts.size() > 2 || (!std::set<std::string>{"cpu", "gpu", "auto"}.contains(parts[0]) &&
                           !core::is_device_kind(parts[0]))) {
    throw UsageError(fmt::format("expected cpu, gpu[:N], {}[:N], found '{}'",
                                 fmt::join(core::device_kinds(), "[:N], "), value));
  }
  if (parts.size() == 2) whole_number(parts[1]);
  return value;
}

class Reader {
 public:
  explicit Reader(const std::function<void(Case)>& take) : take_(take) { reset(); }

  void read(const std::string& argument) {
    if (!argument.starts_with('-')) return add_cases(argument);
    const size_t equals = std::min(argument.find('='), argument.size());
    const std::string value = argument.substr(std::min(equals + 1, argument.size()));
    if (argument.starts_with("--batch=")) return read_batch(value);
    try {
      if (argument == "--conv" || argument == "--deconv") return set_driver(argument);
      if (argument == "--reset") return reset();
      if (argument.starts_with("-v"))
        return void(next_.manner.verbosity = whole_number(argument.substr(2)));
      if (argument.starts_with("--") && equals < argument.size()) {
        const std::string name = argument.substr(2, equals - 2);
        if (set_manner(name, value) || set_driver_option(name, value)) return;
      }
      throw UsageError("there is no such option");
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("{}: {}. `ferry bench --help` lists the options.", argument, error.what()));
    }
  }

 private:
  void reset() {
    for (const ListOption& option : list_options()) lists_[option.name] = {option.default_value};
    next_.skip_impl.clear();
    pattern_ = nullptr;
  }

  void set_driver(const std::string& name) {
    if (driver_is_implied_)
      throw UsageError("it must come before the driver's options and descriptors");
    driver_ = name.substr(2);
  }

  void use_driver() {
    if (!driver_.empty()) return;
    driver_ = "conv";
    driver_is_implied_ = true;
  }

  bool set_manner(const std::string& name, const std::string& given) {
    Manner& manner = next_.manner;
    const auto value_or = [&](const char* otherwise) { return given.empty() ? otherwise : given; };
    if (name == "mode") {
      set_mode(manner, value_or("C"));
    } else if (name == "engine") {
      manner.engine = checked_engine(value_or("cpu"));
    } else if (name == "impl" || name == "global-impl") {
      manner.impl = given;
    } else if (name == "perf-template") {
      manner.perf_template = value_or("def");
      check_perf_template(manner.perf_template);
    } else if (name == "max-ms-per-prb") {
      manner.most_ms = std::clamp(real_number(value_or("3000")), 10.0, 60e3);
    } else if (name == "fix-times-per-prb") {
      manner.fixed_runs = whole_number(value_or("0"));
    } else if (name == "start") {
      manner.start = whole_number(value_or("0"));
    } else if (name == "verbose") {
      manner.verbosity = whole_number(value_or("0"));
    } else {
      return ignored_options.contains(name);
    }
    return true;
  }

  bool set_driver_option(const std::string& name, const std::string& value) {
    use_driver();
    if (name == "match") return pattern_ = compile_pattern(value), true;
    if (name == "skip-impl") return next_.skip_impl = value, true;
    for (const ListOption& option : list_options()) {
      if (option.name != (name == "cfg" ? "dt" : name)) continue;
      std::vector<std::string>& values = lists_[option.name] = split(value, ',');
      for (std::string& item : values)
        item = item.empty() ? option.default_value : option.spell(item);
      return true;
    }
    return false;
  }

  fs::path find_batch(const std::string& name) const {
    std::error_code ignored;
    std::vector<fs::path> folders = {""};
    folders.insert(folders.end(), batch_folders_.begin(), batch_folders_.end());
    folders.push_back(core::program_file().parent_path() / "inputs" / driver_);
    for (const fs::path& folder : folders) {
      if (fs::exists(folder / name, ignored) && !fs::is_directory(folder / name, ignored))
        return folder / name;
    }
    throw FileError(
        fmt::format("Cannot find the batch file '{}' here, beside an earlier one, or in {}.", name,
                    folders.back().string()));
  }

  void read_batch(const std::string& name) {
    use_driver();
    const fs::path path = find_batch(name);
    for (const fs::path& open : open_batches_) {
      std::error_code ignored;
      if (!fs::equivalent(open, path, ignored)) continue;
      throw FileError(fmt::format("The batch file {} includes itself, by way of {}.", open.string(),
                                  open_batches_.back().string()));
    }
    // The latest is searched first, so that a file finds its own neighbours.
    std::erase(batch_folders_, path.parent_path());
    batch_folders_.insert(batch_folders_.begin(), path.parent_path());
    open_batches_.push_back(path);
    for (const std::string& word : words_in(path)) read(word);
    open_batches_.pop_back();
  }

  void add_cases(const std::string& text) {
    use_driver();
    expand(parse_descriptor(text, driver_ == "deconv"), 0);
  }

  /// Makes a case of every combination of the options from this one on.
  void expand(const Descriptor& descriptor, size_t option) {
    if (option < list_options().size()) {
      const char* name = list_options()[option].name;
      for (const std::string& value : lists_[name]) {
        next_.options[name] = value;
        expand(descriptor, option + 1);
      }
      return;
    }
    next_.descriptor = descriptor;
    if (next_["mb"] != "0") next_.descriptor.batch = whole_number(next_["mb"]);
    if (pattern_ && !pattern_(next_.driver_arguments())) return;
    take_(next_);
    ++next_.number;
  }

  const std::function<void(Case)>& take_;
  Case next_;
  std::map<std::string, std::vector<std::string>> lists_;
  core::TextMatcher pattern_;
  std::string driver_;
  bool driver_is_implied_ = false;
  std::vector<fs::path> batch_folders_, open_batches_;
};

}  // namespace

void read_cases(const std::vector<std::string>& arguments, const std::function<void(Case)>& take) {
  Reader reader(take);
  for (const std::string& argument : arguments) reader.read(argument);
}

}  // namespace ferry::cli::bench

#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "text.hpp"

namespace ferry::cli::bench {
namespace {

constexpr const char* status_names[] = {
    "PASSED", "FAILED", "SKIPPED", "UNIMPLEMENTED", "INVALID_ARGUMENTS", "LISTED"};

std::string whole_template(const std::string& text) {
  const std::string figures = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%";
  if (text == "def") return "perf,%engine%,%impl%,%name%,%prb%," + figures;
  if (text != "csv") return text;
  return "perf,%engine%,%impl%,%name%,%dir%,%sdt%,%stag%,%wtag%,%dtag%,%alg%,%attr%,%DESC%," +
         figures;
}

/// Every size, as if there were three axes.
std::string sizes_as_csv(const Descriptor& descriptor) {
  std::vector<Axis> axes = descriptor.axes;
  axes.insert(axes.begin(), 3 - axes.size(), Axis{1, 1, 1});
  const auto of = [&](int64_t Axis::*size) {
    return fmt::format("{},{},{}", axes[0].*size, axes[1].*size, axes[2].*size);
  };
  return fmt::format("{},{},{},{},{},{},{},{},{},{}", descriptor.groups, descriptor.batch,
                     descriptor.in_channels, of(&Axis::input), descriptor.out_channels,
                     of(&Axis::output), of(&Axis::kernel), of(&Axis::stride), of(&Axis::pad),
                     of(&Axis::gaps));
}

std::map<std::string, std::string> text_entries(const Case& test, const Result& result) {
  std::map<std::string, std::string> entries = {
      {"engine", test.manner.engine},
      {"driver", test.descriptor.is_deconvolution ? "deconv" : "conv"},
      {"idx", std::to_string(test.number)},
      {"impl", result.implementation},
      {"name", test.descriptor.name},
      {"prb", test.repro(result.implementation)},
      {"desc", to_string(test.descriptor)},
      {"DESC", sizes_as_csv(test.descriptor)},
      {"mb", std::to_string(test.descriptor.batch)},
      {"sdt", test["dt"]},
      {"cfg", test["dt"]},
      {"bia_dt", test["bia-dt"]}};
  entries.insert(test.options.begin(), test.options.end());
  std::string& attributes = entries["attr"];
  for (const std::string& argument : split(test.driver_arguments(), ' ')) {
    if (argument.starts_with("--attr")) attributes += (attributes.empty() ? "" : " ") + argument;
  }
  return entries;
}

/// An entry such as "-Gflops": which timing, a unit, and the quantity.
std::string figure(const std::string& entry, const Case& test, const Result& result) {
  std::string_view name = entry;
  const auto take = [&](std::string_view letters) {
    const size_t place = name.empty() ? letters.npos : letters.find(name[0]);
    if (place == letters.npos) return size_t{0};
    name.remove_prefix(1);
    return place + 1;
  };
  const double ms =
      std::array{result.least_ms, result.least_ms, result.mean_ms, result.most_ms}[take("-0+")];
  const double unit = std::array{1.0, 1e3, 1e6, 1e9}[take("KMG")];
  const double operations = test.descriptor.operations();
  // benchdnn too gives zero for clocks where it cannot count them.
  const std::map<std::string_view, double> figures = {{"time", ms},
                                                      {"ctime", result.create_ms},
                                                      {"cptime", result.create_ms},
                                                      {"ops", operations},
                                                      {"flops", ms > 0 ? 1e3 * operations / ms : 0},
                                                      {"cpdtime", 0},
                                                      {"clocks", 0},
                                                      {"freq", 0}};
  if (!figures.contains(name)) throw UsageError(fmt::format("there is no entry %{}%", entry));
  return fmt::format("{:g}", figures.at(name) / unit);
}

std::string perf_line(const Case& test, const Result& result) {
  const std::map<std::string, std::string> entries = text_entries(test, result);
  const std::vector<std::string> pieces = split(whole_template(test.manner.perf_template), '%');
  if (pieces.size() % 2 == 0) throw UsageError("a % is not closed");
  std::string line;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::string& piece = pieces[i];
    line += i % 2 == 0                ? piece
            : entries.contains(piece) ? entries.at(piece)
                                      : figure(piece, test, result);
  }
  return line;
}

/// Scripts take the line apart at its parentheses.
std::string as_reason(std::string text) {
  std::replace(text.begin(), text.end(), '\n', ' ');
  std::replace(text.begin(), text.end(), '(', '[');
  std::replace(text.begin(), text.end(), ')', ']');
  return text;
}

std::string status_line(const Case& test, const Result& result) {
  std::string line =
      fmt::format("{}:{}", test.number, status_names[static_cast<int>(result.status)]);
  if (!result.reason.empty()) line += fmt::format(" ({})", as_reason(result.reason));
  if (result.verdict.wrong > 0) {
    line += fmt::format(" (errors:{} total:{})", result.verdict.wrong, result.verdict.checked);
  }
  return fmt::format("{} ({:.0f} ms) __REPRO: {}", line, result.total_ms,
                     test.repro(result.implementation));
}

}  // namespace

void check_perf_template(const std::string& text) {
  Case example{.manner = {.perf_template = text}};
  for (const ListOption& option : list_options())
    example.options[option.name] = option.default_value;
  example.descriptor.axes.resize(1);
  perf_line(example, {});
}

void Report::add(const Case& test, const Result& result) {
  ++counts_[static_cast<int>(result.status)];
  is_timed_ = is_timed_ || test.manner.is_timed();
  create_ms_ += result.create_ms;
  total_ms_ += result.total_ms;
  std::fputs(result.notes.c_str(), stderr);
  const bool has_times = test.manner.is_timed() && result.status == Status::passed;
  if (!has_times || test.manner.mode == Mode::check_and_time)
    fmt::print("{}\n", status_line(test, result));
  if (has_times) {
    least_ms_ += result.least_ms;
    mean_ms_ += result.mean_ms;
    fmt::print("{}\n", perf_line(test, result));
  }
  std::fflush(stdout);
}

int64_t Report::failures() const {
  return count(Status::failed) + count(Status::unimplemented) + count(Status::invalid_arguments);
}

void Report::print_totals(double seconds) const {
  fmt::print(
      "tests:{} passed:{} skipped:{} mistrusted:0 unimplemented:{} invalid_arguments:{} failed:{} "
      "listed:{}\n",
      std::accumulate(std::begin(counts_), std::end(counts_), int64_t{0}), count(Status::passed),
      count(Status::skipped), count(Status::unimplemented), count(Status::invalid_arguments),
      failures(), count(Status::listed));
  if (is_timed_) fmt::print("total perf: min(ms):{:g} avg(ms):{:g}\n", least_ms_, mean_ms_);
  fmt::print("total: {:.2f}s; create: {:.2f}s; execute: {:.2f}s;\n", seconds, create_ms_ / 1e3,
             (total_ms_ - create_ms_) / 1e3);
}

}  // namespace ferry::cli::bench

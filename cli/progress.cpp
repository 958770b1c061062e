#include "progress.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/printable.hpp"
#include "platform/process/terminal.hpp"

namespace ferry::cli {
namespace {

constexpr const char* erase_line = "\r\033[K";

std::string bar(double fraction) {
  constexpr int width = 20;
  return fmt::format("[{:{}}]", std::string(static_cast<int>(fraction * width), '='), width);
}

std::string duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

void print(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

Progress::Progress(std::string title, double samples, double done_before, const char* unit)
    : title_(std::move(title)),
      samples_(samples),
      done_before_(done_before),
      unit_(unit),
      on_terminal_(core::stderr_is_terminal()) {}

Progress::~Progress() {
  if (on_terminal_) std::fputs(erase_line, stderr);
}

bool Progress::is_due() const { return since_shown_.seconds() >= (on_terminal_ ? 0.1 : 5); }

void Progress::show(double samples_done, const std::string& remark) {
  const double fraction = samples_done / samples_;
  const double rate = (samples_done - done_before_) / since_start_.seconds();
  const std::string figures =
      fmt::format("{:3.0f}%  {}  {:.0f} {}/s  {} left", 100 * fraction, remark, rate, unit_,
                  duration((samples_ - samples_done) / rate));
  if (on_terminal_) {
    // A line that wraps could not be erased.
    const std::string line = fmt::format("{} {} {}", title_, bar(fraction), figures);
    print(erase_line + line.substr(0, core::terminal_columns() - 1));
  } else {
    print(fmt::format("{} {}\n", title_, figures));
  }
  since_shown_ = {};
}

std::function<void(const FetchProgress&)> fetch_bars() {
  struct Shown {
    std::string file;
    int64_t bytes_before = 0;
    std::optional<Progress> bar;
  };
  return [shown = std::make_shared<Shown>()](const FetchProgress& fetch) {
    if (fetch.bytes >= fetch.total) return shown->bar.reset();
    if (!shown->bar || shown->file != fetch.file) {
      shown->file = fetch.file;
      shown->bytes_before = fetch.bytes;
      shown->bar.emplace(core::printable(fetch.file), fetch.total / 1e6, fetch.bytes / 1e6, "MB");
    }
    if (fetch.bytes > shown->bytes_before && shown->bar->is_due())
      shown->bar->show(fetch.bytes / 1e6, fmt::format("of {:.0f} MB", fetch.total / 1e6));
  };
}

}  // namespace ferry::cli

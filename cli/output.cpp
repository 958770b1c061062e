#include "output.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "ferry/error.hpp"

namespace ferry::cli {
namespace {

/// The errno of the first write to stdout that failed.
int first_failure = 0;

}  // namespace

void print_json(const Json& result) { print_line(to_text(result)); }

void print_line(const std::string& line) { print_text(line + "\n"); }

bool print_text(std::string_view text) {
  const bool is_written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!is_written && first_failure == 0) first_failure = errno;
  return is_written;
}

void print_remark(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

void finish_output() {
  if (std::fflush(stdout) != 0 && first_failure == 0) first_failure = errno;
  if (first_failure == 0 && std::ferror(stdout) == 0) return;
  throw FileError(std::string("Cannot write the result: ") +
                  std::strerror(first_failure != 0 ? first_failure : EIO) + ".");
}

}  // namespace ferry::cli

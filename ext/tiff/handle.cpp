#include "handle.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "platform/limits/memory.hpp"

namespace ferry::core::tiff {
namespace {

std::string formatted(const char* format, va_list arguments) {
  char text[256];
  std::vsnprintf(text, sizeof text, format, arguments);
  return text;
}

bool holds_any(std::string_view text, std::initializer_list<std::string_view> signs) {
  return std::ranges::any_of(signs, [&](auto sign) { return text.find(sign) != text.npos; });
}

/// libtiff goes on without a tag that lies past the file's end, and so reads a palette as grey.
bool tells_of_lost_tag(std::string_view warning) {
  return warning.starts_with("IO error") &&
         holds_any(warning,
                   {"ColorMap", "XMLPacket", "ReferenceBlackWhite", "YCbCr", "JPEGTables"});
}

/// The JPEG and fax codecs only warn when they make pixels up.
bool tells_of_lost_pixels(std::string_view warning) {
  return holds_any(warning, {"remature", "bad Huffman", "instead of RST", "Line length mismatch",
                             "Improper JPEG strip"});
}

int note_error(TIFF* /*tiff*/, void* to, const char* /*module*/, const char* format,
               va_list arguments) {
  std::string& fault = *static_cast<std::string*>(to);
  if (fault.empty()) fault = formatted(format, arguments);
  return 1;
}

int note_warning(TIFF* /*tiff*/, void* to, const char* /*module*/, const char* format,
                 va_list arguments) {
  std::string& fault = *static_cast<std::string*>(to);
  const std::string text = formatted(format, arguments);
  if (tells_of_lost_tag(text) || (fault.empty() && tells_of_lost_pixels(text))) fault = text;
  return 1;
}

Handle& owner(thandle_t handle) { return *static_cast<Handle*>(handle); }

}  // namespace

Handle::Handle(const std::string& source, std::string_view file)
    : source_(source), file_(file), tiff_(nullptr, TIFFClose) {
  const auto read = [](thandle_t handle, void* to, tmsize_t count) -> tmsize_t {
    Handle& self = owner(handle);
    if (self.position_ > self.file_.size()) return 0;
    const size_t copied = self.file_.copy(static_cast<char*>(to), count, self.position_);
    self.position_ += copied;
    return copied;
  };
  const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto seek = [](thandle_t handle, toff_t offset, int from) -> toff_t {
    Handle& self = owner(handle);
    const toff_t base = from == SEEK_SET   ? 0
                        : from == SEEK_CUR ? self.position_
                                           : self.file_.size();
    return self.position_ = base + offset;
  };
  const auto close = [](thandle_t) { return 0; };
  const auto size = [](thandle_t handle) -> toff_t { return owner(handle).file_.size(); };
  // With a mapping, libtiff checks the lengths that a file claims before it allocates them.
  const auto map = [](thandle_t handle, void** start, toff_t* length) {
    *start = const_cast<char*>(owner(handle).file_.data());
    *length = owner(handle).file_.size();
    return 1;
  };
  const auto unmap = [](thandle_t, void*, toff_t) {};

  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (options == nullptr) throw out_of_host_memory();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note_error, &fault_);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note_warning, &fault_);
  tiff_.reset(TIFFClientOpenExt("TIFF", "r", this, read, write, seek, close, size, map, unmap,
                                options.get()));
  // If the page opens, errors were about values that it can do without.
  if (tiff_ != nullptr && !tells_of_lost_tag(fault_)) fault_.clear();
  check(tiff_ != nullptr);
}

FileError Handle::refusal(std::string_view state, std::string_view reason) const {
  return FileError(fmt::format("{} is {}: {}.", source_, state, reason));
}

void Handle::check(bool has_succeeded) const {
  if (has_succeeded && fault_.empty()) return;
  throw refusal("cut short, corrupt or unsupported",
                fault_.empty() ? "libtiff cannot read it" : fault_);
}

}  // namespace ferry::core::tiff

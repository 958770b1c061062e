// A Netpbm file is P and a digit, a header of words, and the samples. P1 and P4 are bitmaps (PBM),
// P2 and P5 grey (PGM), and P3 and P6 colour (PPM); the first of each pair has its samples as text.
// P7 (PAM) names its header's fields, and may have alpha. A sample above 255 takes two bytes, with
// the high one first.

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"

namespace ferry {
namespace {

constexpr std::string_view spaces = " \t\n\v\f\r";

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

class NetpbmDecoder final : public PictureDecoder {
 public:
  NetpbmDecoder(const std::string& source, std::string_view file)
      : source_(source), kind_(file[1] - '0'), rest_(file.substr(2)) {
    if (kind_ == 7) {
      read_named_fields();
    } else {
      width_ = number();
      height_ = number();
      depth_ = kind_ % 3 == 0 ? 3 : 1;
      white_ = is_bitmap() ? 1 : number();
    }
    if (width_ == 0 || height_ == 0 || depth_ == 0 || white_ == 0 || white_ > UINT16_MAX) {
      throw corrupt(fmt::format("its header gives {} x {} pixels of {} samples from 0 to {}",
                                width_, height_, depth_, white_));
    }
    // One space ends the header, and what follows is a sample even if it looks like another.
    if (rest_.starts_with('#')) skip_to_line_end();
    rest_.remove_prefix(rest_.empty() ? 0 : 1);
    // A file that was written in text mode has two bytes there.
    if (!is_text() && file[file.size() - rest_.size() - 1] == '\r' && rest_.starts_with('\n') &&
        (std::ssize(rest_) - 1) / height_ >= row_bytes()) {
      rest_.remove_prefix(1);
    }
    header_bytes_ = std::ssize(file) - std::ssize(rest_);
  }

  PictureSize size() const override { return {height_, width_, depth_ >= 3 ? 3 : 1}; }

  int64_t least_file_bytes() const override { return header_bytes_ + height_ * row_bytes(); }

  Picture decode(const PictureOptions& /*options*/) override {
    // Levels that do not divide 255 keep their proportions better in 16 bits.
    const bool is_deep = UINT8_MAX % white_ != 0;
    return {size(), is_deep ? 2 : 1, is_deep ? samples<uint16_t>() : samples<uint8_t>(),
            depth_ % 2 == 0 ? Alpha::present : Alpha::none};
  }

 private:
  bool is_bitmap() const { return kind_ == 1 || kind_ == 4; }
  bool is_text() const { return kind_ <= 3; }

  /// For text, the least.
  int64_t row_bytes() const {
    if (kind_ == 4) return (width_ + 7) / 8;
    return width_ * depth_ * (white_ > UINT8_MAX && !is_text() ? 2 : 1);
  }

  FileError corrupt(const std::string& reason) const {
    return FileError(fmt::format("{} is corrupt: {}.", source_, reason));
  }

  void skip_to_line_end() {
    rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
  }

  std::string_view word(size_t longest = SIZE_MAX) {
    while (!rest_.empty() && (is_space(rest_[0]) || rest_[0] == '#')) {
      rest_[0] == '#' ? skip_to_line_end() : rest_.remove_prefix(1);
    }
    if (rest_.empty()) throw FileError(source_ + " is cut short: it lacks some of its numbers.");
    size_t length = 0;
    while (length < std::min(rest_.size(), longest) && !is_space(rest_[length]) &&
           rest_[length] != '#') {
      ++length;
    }
    const std::string_view found = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return found;
  }

  int64_t number(size_t longest = SIZE_MAX) {
    const std::string_view text = word(longest);
    int32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && end == text.data() + text.size() && value >= 0) return value;
    throw corrupt(fmt::format("expected a number, found {}", excerpt(text)));
  }

  void read_named_fields() {
    std::string_view type;
    for (std::string_view name = word(); name != "ENDHDR"; name = word()) {
      if (name == "TUPLTYPE") {
        type = word();
        skip_to_line_end();
        continue;
      }
      int64_t* field = name == "WIDTH"    ? &width_
                       : name == "HEIGHT" ? &height_
                       : name == "DEPTH"  ? &depth_
                       : name == "MAXVAL" ? &white_
                                          : nullptr;
      if (field == nullptr) throw corrupt("its header has the unknown field " + excerpt(name));
      *field = number();
    }
    if (depth_ > 4 || (depth_ % 2 == 0) != type.ends_with("_ALPHA")) {
      throw FileError(fmt::format("{} is corrupt or unsupported: it has {} samples of the type {}.",
                                  source_, depth_, excerpt(type)));
    }
  }

  /// Of the sample with that index, which have to be asked for in order. In a bitmap 1 is black.
  uint32_t level(int64_t index) {
    if (kind_ == 1) return 1 - number(1);
    if (is_text()) return number();
    if (kind_ == 4) {
      const int64_t x = index % width_;
      return ~number_at<uint8_t>(rest_, index / width_ * row_bytes() + x / 8) >> (7 - x % 8) & 1;
    }
    if (white_ > UINT8_MAX) return from_big_endian(number_at<uint16_t>(rest_, 2 * index));
    return number_at<uint8_t>(rest_, index);
  }

  template <class Sample>
  Bytes samples() {
    const int64_t count = height_ * width_ * depth_;
    if (!is_text() && white_ == UINT8_MAX) return copy_bytes(source_, rest_.substr(0, count));
    return make_bytes(source_, count * sizeof(Sample), [&](std::span<char> bytes) {
      constexpr uint32_t full = std::numeric_limits<Sample>::max();
      const auto white = static_cast<uint32_t>(white_);
      auto* to = reinterpret_cast<Sample*>(bytes.data());
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t found = level(i);
        if (found > white) throw corrupt(fmt::format("a sample is above its maximum, {}", white));
        to[i] = (found * full + white / 2) / white;
      }
    });
  }

  const std::string& source_;
  int kind_;
  std::string_view rest_;
  int64_t height_ = 0, width_ = 0, depth_ = 0, white_ = 0, header_bytes_ = 0;
};

}  // namespace

bool has_netpbm_mark(std::string_view start) {
  return start.size() >= 3 && start[0] == 'P' && start[1] >= '1' && start[1] <= '7' &&
         (is_space(start[2]) || start[2] == '#');
}

bool has_netpbm_header(std::string_view start) {
  const auto skip = [&](std::string_view characters) {
    const size_t count = std::min(start.find_first_not_of(characters), start.size());
    start.remove_prefix(count);
    return count > 0;
  };
  const bool names_fields = start[1] == '7';
  start.remove_prefix(2);
  skip(spaces);
  if (start.starts_with("# ")) return true;
  if (names_fields) return start.starts_with("WIDTH");
  constexpr std::string_view digits = "0123456789";
  return skip(digits) && skip(" ") && skip(digits);
}

std::unique_ptr<PictureDecoder> netpbm_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<NetpbmDecoder>(source, file);
}

}  // namespace ferry

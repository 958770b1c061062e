#include "io/gzip.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "base/format.hpp"
#include "ferry/error.hpp"
#include "io/bytes.hpp"

namespace ferry {

/// ISA-L's is over twice as fast as zlib's, and unpacking is most of the time to open a dataset.
class FileContents::Inflater {
 public:
  explicit Inflater(const core::InputFile& file) : file_(map_file(file)), path_(file.path()) {
    start_member();
  }

  size_t read(std::span<std::byte> bytes) {
    constexpr size_t most = 1 << 30;
    size_t count = 0;
    while (count < bytes.size()) {
      if (state_.block_state == ISAL_BLOCK_FINISH) {
        if (!rest_.starts_with(gzip_mark)) break;
        start_member();
      }
      state_.next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(rest_.data()));
      state_.next_out = reinterpret_cast<uint8_t*>(bytes.data() + count);
      const size_t offered = state_.avail_in = std::min(rest_.size(), most);
      const size_t room = state_.avail_out = std::min(bytes.size() - count, most);
      const int status = isal_inflate(&state_);
      file_.check();
      if (status != ISAL_DECOMP_OK)
        throw FileError(path_ + " cannot be unpacked: its gzip stream is corrupt.");
      rest_.remove_prefix(offered - state_.avail_in);
      count += room - state_.avail_out;
      if (rest_.empty() && state_.avail_out > 0 && state_.block_state != ISAL_BLOCK_FINISH) {
        throw FileError(fmt::format("{} is cut short: its gzip stream breaks off at byte {}.",
                                    path_, file_.size()));
      }
    }
    return count;
  }

 private:
  void start_member() {
    isal_inflate_init(&state_);
    state_.crc_flag = ISAL_GZIP;
  }

  Bytes file_;
  std::string path_;
  std::string_view rest_ = file_.view;
  inflate_state state_{};
};

FileContents::FileContents(const std::string& path) : file_(path), version_(file_) {
  if (file_.start(gzip_mark.size()) == gzip_mark) inflater_ = std::make_unique<Inflater>(file_);
}

FileContents::~FileContents() = default;

size_t FileContents::read(std::span<std::byte> bytes) {
  const size_t count =
      inflater_ ? inflater_->read(bytes) : std::min<size_t>(bytes.size(), most_left());
  if (!inflater_) file_.read(given_, bytes.first(count));
  version_.check(file_);
  given_ += static_cast<int64_t>(count);
  return count;
}

std::string FileContents::take(size_t most) {
  std::string bytes(most, '\0');
  bytes.resize(read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

int64_t FileContents::most_left() const {
  return (is_plain() ? file_.size() : file_.size() * best_deflate_ratio) - given_;
}

}  // namespace ferry

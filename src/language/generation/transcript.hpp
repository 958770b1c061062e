#pragma once

#include "ferry/tokenizer.hpp"

namespace ferry::language {

/// The text of tokens as they come, up to a stop. What may yet become a stop is held back.
class Transcript {
 public:
  Transcript(const Tokenizer& tokenizer, const std::vector<int64_t>& prompt,
             std::vector<std::string> stops)
      : stream_(tokenizer, prompt), stops_(std::move(stops)) {}

  // These two give the text that has become certain.
  std::string push(int64_t id) { return add(stream_.push(id), false); }
  std::string finish() { return add(stream_.finish(), true); }

  bool has_stopped() const { return has_stopped_; }

 private:
  std::string add(const std::string& piece, bool is_last);

  TextStream stream_;
  std::vector<std::string> stops_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace ferry::language

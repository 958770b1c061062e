#pragma once

#include <functional>
#include <vector>

#include "text/marked_text.hpp"
#include "text/tokenizer/settings.hpp"

namespace ferry::text {

/// Rewrites a text before it is cut. What a marked character becomes is marked too.
class Normalizer {
 public:
  /// `config` is tokenizer_config.json, whose settings for BERT come before tokenizer.json's.
  Normalizer(const Settings& stage, const Settings& config);

  MarkedText operator()(MarkedText text) const;

 private:
  std::vector<std::function<MarkedText(const MarkedText&)>> steps_;
};

}  // namespace ferry::text

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/language_model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Takes whole texts through a model, compiled and in batches of like lengths. Results are f32, on
/// the CPU. A text is cut to the length that the model's files state, with a warning. It shares the
/// model's parameters, and any number of threads may call it.
class TextEncoder {
 public:
  explicit TextEncoder(const LanguageModel& model);

  /// What the model is given for a text.
  std::vector<int64_t> ids(const std::string& text) const;
  /// [texts, features], pooled and normalised as the model's files say.
  Tensor embed(const std::vector<std::string>& texts) const;
  /// A sequence classifier's logits: [texts, labels].
  Tensor classify(const std::vector<std::string>& texts) const;
  /// The same for pairs, such as a query and a passage.
  Tensor classify_pairs(const std::vector<std::pair<std::string, std::string>>& pairs) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// The lines of a file in UTF-8, or in UTF-16 with a byte order mark, without their ends.
std::vector<std::string> read_text_lines(const std::string& path);

}  // namespace ferry
FERRY_EXPORT_END

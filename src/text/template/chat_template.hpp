#pragma once

#include <map>

#include "ferry/tokenizer.hpp"
#include "text/template/syntax.hpp"

namespace ferry::text {

/// A Jinja template that turns a conversation into a prompt, with what Transformers gives one.
class ChatTemplate {
 public:
  /// `source` is the template, from the file at `path`. `tokens` are the variables such as
  /// "bos_token". A fault in the template is thrown only by `render`.
  ChatTemplate(std::string path, std::string_view source,
               const std::map<std::string, std::string>& tokens);

  /// What came from the messages is marked.
  MarkedText render(const std::vector<ChatMessage>& messages, const ChatOptions& options) const;

 private:
  std::string describe(const jinja::Fault& fault) const;

  std::string path_;
  jinja::Variables globals_;
  jinja::Body body_;
  std::string syntax_fault_;
};

}  // namespace ferry::text

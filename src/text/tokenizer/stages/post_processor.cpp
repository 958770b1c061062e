#include "text/tokenizer/stages/post_processor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace ferry::text {
namespace {

/// From ["[SEP]", 102].
TokenId id_in_pair(const Settings& pair) {
  const std::vector<Settings> elements = pair.elements();
  if (elements.size() != 2) throw pair.error("should be a token and its id");
  return elements[1].count();
}

}  // namespace

PostProcessor::PostProcessor(const Settings& stage, const Settings& config, int64_t vocabulary_size)
    : cuts_left_(config["truncation_side"].string("right") == "left") {
  using enum Item::Kind;
  single_ = {{first}};
  pair_ = {{first}, {second, 0, 1}};
  bool has_layout = false;
  for (const Settings& step : steps_of(stage, "processors")) {
    const std::string type = step["type"].string();
    // This one only moves the tokens' offsets in the text, which ferry does not give.
    if (type == "ByteLevel") continue;
    if (type == "TemplateProcessing") {
      single_ = read_layout(step["single"], step["special_tokens"], 1);
      pair_ = read_layout(step["pair"], step["special_tokens"], 2);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      const Item start = {token, id_in_pair(step["cls"])}, end = {token, id_in_pair(step["sep"])};
      single_ = {start, {first}, end};
      pair_ = type == "BertProcessing"
                  ? Layout{start, {first}, end, {second, 0, 1}, {token, end.id, 1}}
                  : Layout{start, {first}, end, end, {second}, end};
    } else {
      throw step["type"].unsupported(
          "BertProcessing, ByteLevel, RobertaProcessing and TemplateProcessing");
    }
    if (std::exchange(has_layout, true)) {
      throw step.error("is a second step that adds tokens, which ferry does not implement");
    }
  }
  for (const Layout* layout : {&single_, &pair_}) {
    for (const Item& item : *layout) {
      if (item.id < vocabulary_size) continue;
      throw stage.error(
          fmt::format("adds the id {}, but the vocabulary has only {}", item.id, vocabulary_size));
    }
  }
}

PostProcessor::Layout PostProcessor::read_layout(const Settings& items, const Settings& tokens,
                                                 int texts) {
  Layout layout;
  bool has_text[2] = {};
  for (const Settings& item : items.elements()) {
    if (const Settings text = item["Sequence"]; !text.is_null()) {
      const std::string name = text["id"].string();
      if (name != "A" && (name != "B" || texts == 1)) throw text["id"].unsupported();
      has_text[name == "B"] = true;
      layout.push_back(
          {name == "A" ? Item::Kind::first : Item::Kind::second, 0, text["type_id"].count(0)});
      continue;
    }
    const Settings token = item["SpecialToken"], ids = tokens[token["id"].string()]["ids"];
    if (!ids.is_list()) throw ids.error("should be a list");
    for (const Settings& id : ids.elements()) {
      layout.push_back({Item::Kind::token, id.count(), token["type_id"].count(0)});
    }
  }
  if (!has_text[0] || has_text[1] != (texts == 2)) throw items.error("leaves out a text");
  return layout;
}

void PostProcessor::cut(Ids& ids, int64_t length) const {
  const int64_t excess = std::max<int64_t>(std::ssize(ids) - length, 0);
  const auto begin = cuts_left_ ? ids.begin() : ids.end() - excess;
  ids.erase(begin, begin + excess);
}

TokenPair PostProcessor::operator()(Ids first, std::optional<Ids> second,
                                    const EncodeOptions& options) const {
  const Layout& layout = second ? pair_ : single_;
  if (!second) second.emplace();
  if (options.max_length) {
    const int64_t added =
        options.add_special_tokens ? std::ranges::count(layout, Item::Kind::token, &Item::kind) : 0;
    if (*options.max_length < added) {
      throw Error(fmt::format(
          "max_length is {}, but must be at least {}, for the special tokens that are added.",
          *options.max_length, added));
    }
    const int64_t room = *options.max_length - added;
    const bool first_is_longer = first.size() > second->size();
    Ids& shorter = first_is_longer ? *second : first;
    cut(shorter, room / 2);
    cut(first_is_longer ? first : *second, room - std::ssize(shorter));
  }
  TokenPair result;
  for (const Item& item : layout) {
    if (item.kind != Item::Kind::token) {
      const Ids& ids = item.kind == Item::Kind::first ? first : *second;
      result.ids.insert(result.ids.end(), ids.begin(), ids.end());
    } else if (options.add_special_tokens) {
      result.ids.push_back(item.id);
    }
    result.type_ids.resize(result.ids.size(), item.type_id);
  }
  return result;
}

}  // namespace ferry::text

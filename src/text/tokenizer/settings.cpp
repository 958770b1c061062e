#include "text/tokenizer/settings.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/printable.hpp"
#include "io/bytes.hpp"
#include "io/wrong_format.hpp"
#include "text/utf8.hpp"

namespace ferry::text {
namespace {

using Json = nlohmann::json;

constexpr size_t deepest_nesting = 32;
constexpr size_t most_steps = 32;

/// Builds a JSON value from the parser's events, apart from the model's tables.
class Reader final : public Json::json_sax_t {
 public:
  Reader(const std::string& source, Json& root, ModelTables* tables)
      : source_(source), root_(root), tables_(tables) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (table_ != Table::vocabulary || value > INT32_MAX) return add(value);
    tables_->tokens.push_back(key_);
    tables_->ids.push_back(static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (table_ == Table::merge) {
      tables_->merges.push_back(value);
    } else if (table_ != Table::merges) {
      add(value);
    } else if (!value.starts_with("#version")) {
      const size_t space = value.find(' ');
      if (space == std::string::npos || space != value.rfind(' ')) refuse_entry();
      tables_->merges.push_back(std::string_view(value).substr(0, space));
      tables_->merges.push_back(std::string_view(value).substr(space + 1));
    }
    return true;
  }

  bool key(std::string& name) override {
    if (open_.size() == 1) is_in_model_ = tables_ != nullptr && name == "model";
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) override {
    return open(Json::object(), is_at("vocab") ? Table::vocabulary : Table::none);
  }

  bool start_array(size_t /*size*/) override {
    if (table_ != Table::merges) {
      return open(Json::array(), is_at("merges") ? Table::merges : Table::none);
    }
    table_ = Table::merge;
    merge_start_ = tables_->merges.size();
    return true;
  }

  bool end_object() override { return close(); }

  bool end_array() override {
    if (table_ != Table::merge) return close();
    if (tables_->merges.size() != merge_start_ + 2) refuse_entry();
    table_ = Table::merges;
    return true;
  }

  bool parse_error(size_t offset, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    throw FileError(fmt::format("{} is cut short or corrupt: it is not valid JSON at byte {}.",
                                source_, offset));
  }

 private:
  enum class Table { none, vocabulary, merges, merge };

  bool is_at(std::string_view member) const {
    return is_in_model_ && open_.size() == 2 && open_.back()->is_object() && key_ == member;
  }

  [[noreturn]] void refuse_entry() const {
    throw FileError(
        table_ == Table::vocabulary
            ? fmt::format("{}: model.vocab has no valid id for the token {}.", source_,
                          excerpt(key_))
            : fmt::format("{}: model.merges has an entry that is not two tokens.", source_));
  }

  Json& place(Json value) {
    if (table_ != Table::none) refuse_entry();
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    return (parent.is_array() ? parent.emplace_back() : parent[key_]) = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json container, Table table) {
    if (open_.size() == deepest_nesting) {
      throw FileError(
          fmt::format("{} is corrupt: it nests more than {} deep.", source_, deepest_nesting));
    }
    open_.push_back(&place(std::move(container)));
    table_ = table;
    return true;
  }

  bool close() {
    open_.pop_back();
    table_ = Table::none;
    return true;
  }

  const std::string& source_;
  Json& root_;
  ModelTables* tables_;
  std::vector<Json*> open_;
  std::string key_;
  bool is_in_model_ = false;
  Table table_ = Table::none;
  size_t merge_start_ = 0;
};

}  // namespace

bool Settings::is_null() const { return !value_ || value_->is_null(); }
bool Settings::is_string() const { return value_ && value_->is_string(); }
bool Settings::is_list() const { return value_ && value_->is_array(); }
bool Settings::is_object() const { return value_ && value_->is_object(); }

Settings Settings::child(const Json* value, std::string place) const {
  return {std::shared_ptr<const Json>(value_, value), source_, std::move(place)};
}

Settings Settings::operator[](const std::string& key) const {
  if (!is_null() && !is_object()) throw expected("an object");
  const bool is_present = is_object() && value_->contains(key);
  return child(is_present ? &value_->at(key) : nullptr, place_.empty() ? key : place_ + "." + key);
}

std::vector<std::string> Settings::keys() const {
  if (is_null()) return {};
  if (!is_object()) throw expected("an object");
  std::vector<std::string> keys;
  for (const auto& item : value_->items()) keys.push_back(item.key());
  return keys;
}

std::vector<Settings> Settings::elements() const {
  if (is_null()) return {};
  if (!is_list()) throw expected("a list");
  std::vector<Settings> elements;
  for (const Json& element : *value_) {
    elements.push_back(child(&element, fmt::format("{}[{}]", place_, elements.size())));
  }
  return elements;
}

std::string Settings::string(std::optional<std::string> otherwise) const {
  if (is_null() && otherwise) return std::move(*otherwise);
  if (!is_string()) throw expected("a string");
  return value_->get<std::string>();
}

std::string Settings::character() const {
  std::string text = string();
  if (count_characters(text) != 1) throw expected("one character");
  return text;
}

bool Settings::flag(std::optional<bool> otherwise) const {
  if (is_null() && otherwise) return *otherwise;
  if (is_null() || !value_->is_boolean()) throw expected("true or false");
  return value_->get<bool>();
}

int32_t Settings::count(std::optional<int32_t> otherwise) const {
  if (is_null() && otherwise) return *otherwise;
  if (is_null() || !value_->is_number_unsigned() || value_->get<uint64_t>() > INT32_MAX) {
    throw expected("a whole number from 0 to 2^31 - 1");
  }
  return value_->get<int32_t>();
}

double Settings::number(double otherwise) const {
  if (is_null()) return otherwise;
  if (!value_->is_number()) throw expected("a number");
  return value_->get<double>();
}

std::string Settings::shown() const {
  if (is_null()) return "missing";
  if (is_string()) return excerpt(value_->get_ref<const std::string&>());
  return is_list() ? "a list" : is_object() ? "an object" : value_->dump();
}

FileError Settings::error(std::string_view fault) const {
  return FileError(fmt::format("{}: {} {}.", source_, core::printable(place_), fault));
}

FileError Settings::expected(std::string_view what) const {
  return error(fmt::format("should be {}, but is {}", what, shown()));
}

FileError Settings::unsupported(std::string_view supported) const {
  return error(fmt::format("is {}, which ferry does not implement{}{}", shown(),
                           supported.empty() ? "" : ". It has ", supported));
}

std::vector<Settings> steps_of(const Settings& stage, const std::string& key) {
  if (stage.is_null()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  if (!stage[key].is_list()) throw stage[key].error("should be a list");
  std::vector<Settings> steps;
  for (const Settings& element : stage[key].elements()) {
    for (Settings& step : steps_of(element, key)) steps.push_back(std::move(step));
    if (steps.size() > most_steps) throw stage.error(fmt::format("has over {} steps", most_steps));
  }
  return steps;
}

Settings parse_settings(const std::string& source, std::string_view text, ModelTables* tables) {
  const size_t first = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (first == std::string_view::npos || text[first] != '{') {
    throw wrong_format(source, "a JSON object", text.substr(0, 512));
  }
  const auto root = std::make_shared<Json>();
  Reader reader(source, *root, tables);
  Json::sax_parse(text, &reader);
  return {root, source};
}

}  // namespace ferry::text

#include "tensor/diagnostics/layer_scope.hpp"

#include <vector>

namespace ferry {

using detail::Fields;

LayerScope::LayerScope(const Fields& model) : model_(&model) {}

LayerScope::LayerScope(const std::string* label) : label_(label) {}

const Fields* LayerScope::fields() const {
  own_path();
  if (fields_of_ != nullptr && !found_->fields) found_->fields = fields_of_(layer_);
  return fields_of_ != nullptr ? &*found_->fields : model_;
}

const std::string& LayerScope::own_path() const {
  if (found_) return *found_->path;
  Found found{.prefix = outer_ != nullptr ? outer_->own_path() : ""};
  std::vector<const LayerScope*> around;
  for (const LayerScope* scope = outer_; scope != nullptr; scope = scope->outer_)
    around.push_back(scope);
  for (auto scope = around.rbegin(); layer_ != nullptr && scope != around.rend(); ++scope) {
    const Fields* model = (*scope)->fields();
    const std::string* within = model != nullptr ? model->path_of(layer_, *type_) : nullptr;
    if (within == nullptr) continue;
    const std::string& start = (*scope)->found_->prefix;
    found.prefix = within->empty() ? start : Fields::child_path(start, *within);
    break;
  }
  found.path =
      name_ != nullptr ? Fields::child_path(found.prefix, name_(layer_, index_)) : found.prefix;
  found_ = std::make_unique<Found>(std::move(found));
  return *found_->path;
}

std::string LayerScope::path() { return innermost != nullptr ? innermost->own_path() : ""; }

std::string LayerScope::label() {
  if (innermost == nullptr) return "";
  if (innermost->label_ != nullptr) return *innermost->label_;
  const std::string& own = innermost->own_path();
  return own.empty() && innermost->describe_ != nullptr ? innermost->describe_(innermost->layer_)
                                                        : own;
}

std::string LayerScope::with_path(const std::string& message) {
  constexpr const char* lead = " The layer's path is ";
  const std::string own = path();
  // A container names its own part.
  const LayerScope* outermost = innermost;
  while (outermost != nullptr && outermost->outer_ != nullptr) outermost = outermost->outer_;
  if (own.empty() || own == outermost->own_path() || message.find(lead) != std::string::npos)
    return message;
  return message + lead + own + ".";
}

}  // namespace ferry

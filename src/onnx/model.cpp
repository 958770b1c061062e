#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "base/format.hpp"
#include "ferry/autocast.hpp"
#include "onnx/graph.hpp"

namespace ferry {
namespace {

std::string listed(const std::vector<OnnxPort>& ports) {
  std::string text;
  for (const OnnxPort& port : ports) text += "\n  " + to_string(port);
  return text;
}

/// Converters write "?" or "None" for open sizes that have nothing to do with each other.
bool is_symbol(const std::string& name) {
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 && name != "None";
}

/// Checks the inputs of one run, and binds the open sizes.
class InputCheck {
 public:
  /// `working` is the dtype of the parameters, which a cast may have changed.
  explicit InputCheck(std::optional<DType> working) : working_(working) {}

  void operator()(const OnnxPort& port, const Tensor& x) {
    const auto refuse = [&](const std::string& reason) {
      throw ShapeError(fmt::format("OnnxModel: expected the input {}, found {} {}{}.",
                                   to_string(port), x.dtype(), x.shape(), reason));
    };
    if (port.dtype && !serves(x.dtype(), *port.dtype)) refuse("");
    if (!port.shape) return;
    if (x.rank() != std::ssize(*port.shape)) refuse("");
    for (int i = 0; i < x.rank(); ++i) {
      const OnnxAxis& axis = (*port.shape)[i];
      if (axis.size >= 0 && axis.size != x.size(i)) refuse("");
      if (!is_symbol(axis.name)) continue;
      const Binding& bound = sizes_.try_emplace(axis.name, x.size(i), port.name).first->second;
      if (bound.first == x.size(i)) continue;
      refuse(fmt::format("; {} is {} in {}", axis.name, bound.first, bound.second));
    }
  }

 private:
  using Binding = std::pair<int64_t, std::string>;

  bool serves(DType given, DType declared) const {
    if (given == declared) return true;
    // `gpu` turns f64 into f32, and under an Autocast the layers before this one give its dtype.
    if (declared == DType::f64 && given == DType::f32) return true;
    if (declared == DType::f32 && given == Autocast::current()) return true;
    return is_floating(declared) && given == working_;
  }

  std::optional<DType> working_;
  std::map<std::string, Binding> sizes_;
};

}  // namespace

std::string to_string(const OnnxPort& port) {
  std::string text = port.name + ": " + (port.dtype ? to_string(*port.dtype) : "any type");
  if (!port.shape) return text + " of any shape";
  std::vector<std::string> sizes;
  for (const OnnxAxis& axis : *port.shape) {
    sizes.push_back(axis.size >= 0      ? std::to_string(axis.size)
                    : axis.name.empty() ? "?"
                                        : axis.name);
  }
  return fmt::format("{} [{}]", text, fmt::join(sizes, ", "));
}

OnnxModel::OnnxModel(detail::OnnxGraph graph) {
  // The graph outlives moves and casts, so it must not keep the first values alive.
  const auto take = [&](int number) { return std::exchange(graph.values[number].tensor, {}); };
  for (const int number : graph.params) params_.emplace_back(take(number));
  for (const int number : graph.statistics) statistics_.emplace_back(take(number));
  graph_ = std::make_shared<onnx::Graph>(std::move(graph));
}

const std::vector<OnnxPort>& OnnxModel::inputs() const { return graph_->input_ports; }
const std::vector<OnnxPort>& OnnxModel::outputs() const { return graph_->output_ports; }
bool OnnxModel::can_compile() const { return graph_->can_compile; }

std::vector<Tensor> OnnxModel::run(const std::vector<Tensor>& given) const {
  if (given.size() != inputs().size()) {
    throw ShapeError(fmt::format("OnnxModel: found {} input(s), but expected {}:{}", given.size(),
                                 inputs().size(), listed(inputs())));
  }
  Device device = given.empty() ? Device() : given[0].device();
  if (!params_.empty()) device = params_[0].device();

  std::vector<Tensor> values(graph_->values.size());
  InputCheck check(params_.empty() ? std::nullopt : std::optional(params_[0].dtype()));
  for (size_t i = 0; i < given.size(); ++i) {
    check(inputs()[i], given[i]);
    if (given[i].device() != device) {
      throw DeviceError(fmt::format(
          "OnnxModel: expected the input {} on {}, found it on {}. Move the model and its data to "
          "the same device, with gpu(), cpu() or to().",
          inputs()[i].name, device.name(), given[i].device().name()));
    }
    values[graph_->inputs[i]] = given[i];
  }
  for (size_t i = 0; i < params_.size(); ++i) values[graph_->params[i]] = params_[i];
  for (size_t i = 0; i < statistics_.size(); ++i) values[graph_->statistics[i]] = statistics_[i];
  return onnx::execute(*graph_, std::move(values), device);
}

NamedTensors OnnxModel::run_named(const NamedTensors& given) const {
  for (const auto& [name, tensor] : given) {
    if (std::ranges::count(inputs(), name, &OnnxPort::name) > 0) continue;
    throw ShapeError(
        fmt::format("OnnxModel: there is no input {}. Expected:{}", name, listed(inputs())));
  }
  std::vector<Tensor> ordered;
  for (const OnnxPort& port : inputs()) {
    if (!given.contains(port.name)) {
      throw ShapeError(fmt::format("OnnxModel: the input {} is missing. Expected:{}", port.name,
                                   listed(inputs())));
    }
    ordered.push_back(given.at(port.name));
  }
  const std::vector<Tensor> results = run(ordered);
  NamedTensors named;
  for (size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = results[i];
  return named;
}

Param OnnxModel::param(const std::string& name) const {
  for (size_t i = 0; i < params_.size(); ++i) {
    if (graph_->values[graph_->params[i]].name == name) return params_[i];
  }
  throw Error(
      fmt::format("OnnxModel: there is no parameter {}. state(model) has all the names.", name));
}

std::string OnnxModel::description() const {
  return fmt::format("OnnxModel({} nodes, opset {})", graph_->nodes.size(), graph_->opset);
}

void OnnxModel::ferry_fields(detail::Fields& fields, const std::string& path) {
  const auto add = [&](auto& cells, const std::vector<int>& numbers) {
    for (size_t i = 0; i < cells.size(); ++i) {
      fields.add(detail::Fields::child_path(path, graph_->values[numbers[i]].name), cells[i]);
    }
  };
  add(params_, graph_->params);
  add(statistics_, graph_->statistics);
}

}  // namespace ferry

#pragma once

// Models from other frameworks, as layers made of ferry's own operations.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/model.hpp"
#include "ferry/saving.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// One axis of an input or output.
struct OnnxAxis {
  int64_t size = -1;      ///< -1 if each run decides it.
  std::string name = {};  ///< As "batch". Open axes of one name have one size.
};

/// An input or output, as far as the file describes it.
struct OnnxPort {
  std::string name = {};
  std::optional<DType> dtype = {};
  std::optional<std::vector<OnnxAxis>> shape = {};
};

/// "x: f32 [batch, 3, 224, 224]"
std::string to_string(const OnnxPort& port);

/// What `load_onnx` gives. Its parameters have the names that they have in the file.
class OnnxModel {
 public:
  const std::vector<OnnxPort>& inputs() const;
  const std::vector<OnnxPort>& outputs() const;
  /// Inputs for which the file stores a default. Only `run_named` takes them.
  const std::vector<OnnxPort>& optional_inputs() const;

  /// The first output, from the inputs in their order.
  template <class... More>
  Tensor operator()(const Tensor& first, const More&... more) const {
    return run({first, Tensor(more)...})[0];
  }
  /// Every output, in order.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  NamedTensors run_named(const NamedTensors& inputs) const;
  /// Makes the runs of this model and its copies that are under way throw, at the next step of a
  /// Loop. Any thread may call it, and so may a signal handler.
  void interrupt() const;

  /// Throws if there is none of this name.
  Param param(const std::string& name) const;
  /// False if a size or a branch depends on an input's values, which `compile` cannot see. Such a
  /// model compiles the pieces in between by itself.
  bool can_compile() const;

  std::string description() const;
  void ferry_fields(detail::Fields& fields, const std::string& path);

 private:
  friend detail::OnnxGraph;
  explicit OnnxModel(detail::OnnxGraph graph);
  std::vector<Tensor> run_with(const std::vector<Tensor>& inputs,
                               const NamedTensors& optional) const;

  std::shared_ptr<const detail::OnnxGraph> graph_;
  std::vector<Param> params_;
  std::vector<State> states_;
};

struct OnnxOptions {
  /// The values to give instead of the file's outputs, such as the features before a classifier.
  /// What they do not depend on is left out, and need not be supported.
  std::vector<std::string> outputs = {};
};

/// On the CPU. Throws FileError if the file is damaged, or with a list of all that it needs and
/// ferry lacks. External data must be in the file's folder, or below it.
OnnxModel load_onnx(const std::string& path, const OnnxOptions& options = {});
/// From a file's bytes, which are copied. It cannot have external data.
OnnxModel load_onnx(std::span<const std::byte> bytes, const OnnxOptions& options = {});

/// Reads a TensorProto, which is what the .pb files of ONNX's test data hold.
Tensor read_onnx_tensor(const std::string& path);

}  // namespace ferry
FERRY_EXPORT_END

#pragma once

// An operator is a row in a table. When a model is loaded, the row's `prepare` reads a node's
// attributes and gives a lowering, which does the node's work with ordinary operations on each run.

#include <functional>

#include "onnx/file/attributes.hpp"
#include "onnx/sequence.hpp"

namespace ferry::onnx {

constexpr int64_t newest_opset = 29;

/// One run of one node. An input that is `fixed` follows from constants and sizes alone, and so is
/// on the host and has a value even inside `compile`.
class Call {
 public:
  struct Input {
    Tensor tensor;  ///< Holds nothing if the input is left out.
    bool is_fixed;
    /// In half precision the tensor's dtype is not always the file's. This is that, if it is a
    /// half.
    std::optional<DType> declared_half = {};
    Tensor on_device = {};                  ///< A copy that a fixed one may already have there.
    std::optional<Sequence> sequence = {};  ///< In place of the tensor.
  };

  Call(std::vector<Input> inputs, size_t outputs, const Device& device, bool is_rounded = false)
      : inputs_(std::move(inputs)), outputs_(outputs), device_(device), is_rounded_(is_rounded) {}

  /// The same call with other inputs, for an operator that is made of another.
  Call with(const std::vector<Tensor>& inputs) const;

  size_t size() const { return inputs_.size(); }
  size_t outputs() const { return outputs_; }
  bool has(size_t i) const { return i < size() && inputs_[i].tensor.has_value(); }
  bool is_fixed(size_t i) const { return inputs_[i].is_fixed; }
  const Shape& shape(size_t i) const { return inputs_[i].tensor.shape(); }
  DType dtype(size_t i) const { return inputs_[i].tensor.dtype(); }
  /// The dtype that the file gives an input, or what a cast of the model to f32 or f64 made of
  /// that.
  DType declared_dtype(size_t i) const;
  /// Will the first output be kept as a half? If not, a product of halves gives its accumulator.
  bool is_rounded() const { return is_rounded_; }

  /// An input on the node's device. It holds nothing if it is left out.
  /// A fixed real number takes the dtype of the other inputs, as a literal would, unless that
  /// is a half which would round it.
  Tensor operator[](size_t i) const;
  /// The same in its own dtype, for an operator whose inputs may have several.
  Tensor exactly(size_t i) const;
  bool is_sequence(size_t i) const { return inputs_[i].sequence.has_value(); }
  const Sequence& sequence(size_t i) const;
  /// The value of an input, if it is a single fixed number.
  std::optional<double> number(size_t i) const;

  // The values of an input whose role is `h`. The lists are empty if it is left out.

  Tensor on_host(size_t i) const;
  Integers integers(size_t i) const;
  std::vector<double> reals(size_t i) const;
  int64_t integer(size_t i) const;
  double real(size_t i) const;

  const Device& device() const { return device_; }
  /// Moves what a lowering worked out on the host to the node's device.
  Tensor placed(const Tensor& x) const { return x.to(device_); }
  /// 0, 1, ... along the first of `rank` axes, on that device.
  Tensor positions(int64_t count, int rank = 1) const;

 private:
  DType dtype_for_number(size_t i, double value) const;
  Tensor placed_input(size_t i) const;
  Tensor placed_number(size_t i, double value, DType dtype) const;

  std::vector<Input> inputs_;
  size_t outputs_;
  Device device_;
  bool is_rounded_;
};

struct Results {
  Results(Tensor only) : tensors{std::move(only)} {}
  Results(std::initializer_list<Tensor> all) : tensors(all) {}
  Results(std::vector<Tensor> all) : tensors(std::move(all)) {}
  Results(Sequence only) : sequence(std::move(only)) {}

  std::vector<Tensor> tensors;
  std::optional<Sequence> sequence;
};

using Lowering = std::function<Results(const Call&)>;

/// What an operator does with an input.
enum class Role : char {
  data = 'x',
  weight = 'w',     ///< A stored tensor is trained, even if it has one element.
  statistic = 's',  ///< A stored tensor is not trained.
  quantised = 'q',  ///< Stored integers are weights, which move with the model.
  host = 'h',       ///< Its values decide sizes or branches.
  outline = 'o',    ///< Only its shape and dtype matter.
};

struct Operator {
  std::string_view name;  ///< After its domain and a dot, unless that is the default one.
  int since;              ///< The first opset in which it has a meaning that ferry knows.
  /// A Role for each input, in capitals if it may be left out. A final * repeats the last.
  std::string_view inputs;
  Lowering (*prepare)(Attributes&);
  size_t most_outputs = 1;
  /// It gives a sequence or random numbers, neither of which can be worked out ahead.
  bool is_never_fixed = false;
};

Role role_of(std::string_view inputs, size_t i);

using Operators = std::vector<Operator>;

/// Sorted by name.
const Operators& operators();
/// Null if there is none.
const Operator* find_operator(std::string_view name);

// The families, each in a file in operators/.

Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators convolution_operators();
Operators detection_operators();
Operators indexing_operators();
Operators loss_operators();
Operators normalisation_operators();
Operators product_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators value_operators();
Operators quantising_operators();
Operators quantised_product_operators();
Operators quantised_layer_operators();
Operators microsoft_attention_operators();
Operators microsoft_layer_operators();

}  // namespace ferry::onnx

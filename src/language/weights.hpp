#pragma once

#include <set>

#include "ferry/embedding.hpp"
#include "ferry/language_model.hpp"
#include "io/weights/safetensors.hpp"

namespace ferry::language {

/// Makes layers from a file's tensors, each on its device and in its final form, so that no other
/// copy of the model is ever held. A tensor that is missing or has another shape is a FileError.
class Weights {
 public:
  Weights(const std::string& path, const LanguageModelOptions& options);
  /// Random ones, which stand for a file in that dtype.
  Weights(DType stored, const LanguageModelOptions& options);

  /// Random weights have every name.
  bool has(const std::string& name) const;
  /// Is any tensor's name of this start?
  bool has_prefix(const std::string& prefix) const;
  const Device& device() const { return device_; }

  Dense dense(const std::string& name, int64_t in, int64_t out, bool bias);
  /// One whose weight is stored as [in, out], with a bias.
  Dense transposed_dense(const std::string& name, int64_t in, int64_t out);
  /// With `is_tied`, the file may hold the table as its head's alone.
  Embedding tokens(const std::string& name, int64_t vocabulary, int64_t features, bool is_tied);
  /// The layer "lm_head", which a file may leave out if it is tied to the tokens.
  Dense head(const Embedding& tokens, const std::string& tokens_name, bool is_tied);
  /// A small one, which is never quantized.
  Embedding table(const std::string& name, int64_t rows, int64_t features);
  RMSNorm rms_norm(const std::string& name, int64_t features, double eps);
  LayerNorm layer_norm(const std::string& name, int64_t features, double eps);

  /// Throws if a tensor was not taken, unless its name has one of these in it.
  void require_all_taken(std::initializer_list<std::string_view> unneeded) const;

 private:
  Tensor take(const std::string& name, const Shape& shape);
  Param param(const Tensor& stored) const;
  template <class Layer>
  Layer with_matrix(const Tensor& stored, std::optional<Quantization> kind) const;
  std::optional<Quantization> finest() const;

  std::string path_;  ///< Empty for random weights.
  MappedTensors file_;
  std::set<std::string> taken_;
  Device device_;
  DType dtype_;
  std::optional<Quantization> quantize_;
};

}  // namespace ferry::language

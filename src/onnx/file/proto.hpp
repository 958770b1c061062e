#pragma once

// The parts of onnx.proto that ferry reads. The views point into the file's bytes.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/onnx.hpp"

namespace ferry::onnx {

/// A fault in a file. Whoever knows the file's name turns it into a FileError.
struct Malformed : Error {
  using Error::Error;
};

struct TensorProto {
  std::string_view name;
  int type = 0;
  std::vector<int64_t> sizes;
  std::vector<std::string_view> bytes;    ///< Little-endian elements, in pieces.
  std::vector<std::string_view> varints;  ///< Or one varint for each, in pieces.
  bool is_external = false;
  std::string_view location, offset, length;
};

struct GraphProto;

enum class AttributeType { none, real, integer, text, tensor, graph, reals, integers, texts };

/// A single value is a list of one.
struct AttributeProto {
  std::string_view name;
  AttributeType type = AttributeType::none;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::vector<std::string_view> texts;
  std::vector<TensorProto> tensors;
  std::vector<GraphProto> graphs;
  std::string_view reference;  ///< In a function, the caller's attribute that it stands for.
};

struct NodeProto {
  std::string_view name, type, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;

  /// Null if it has none of that name.
  const AttributeProto* attribute(std::string_view wanted) const;
  bool is_standard() const { return domain.empty() || domain == "ai.onnx"; }
};

struct ValueInfoProto {
  std::string_view name;
  int type = 0;
  std::optional<std::vector<OnnxAxis>> shape;
  std::string_view container;  ///< "sequence" or the like, if it is no tensor.
  // PyTorch's newer exporter says what a stored tensor was, as "PARAMETER" or "BUFFER"; or lists,
  // in quotes, the values that it was worked out from.
  std::string_view pytorch_kind, folded_from;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initialisers;
  std::vector<ValueInfoProto> inputs, outputs, inner_values;
  bool has_sparse_initialisers = false;
  std::string_view pytorch_signature;  ///< With "PARAMETER target='fc.weight'" for each parameter.
};

struct FunctionProto {
  std::string_view name, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  int64_t opset = 0;
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  int64_t version = 0;  ///< Of the format.
  std::string_view producer;
  int64_t opset = 0;  ///< Of the default domain; 0 if it uses only others.
};

// These throw Malformed.

ModelProto decode_model(std::string_view bytes);
TensorProto decode_tensor(std::string_view bytes);

/// Nothing if ferry has no dtype for this one of ONNX's element types.
std::optional<DType> dtype_for(int64_t type);
/// "uint16", "string"
std::string type_name(int64_t type);

}  // namespace ferry::onnx

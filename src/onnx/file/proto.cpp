// The numbers are onnx.proto's. A field with another number or wire type is passed over.

#include "onnx/file/proto.hpp"

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "onnx/file/wire.hpp"

namespace ferry::onnx {
namespace {

constexpr int deepest_nesting = 32;

void read_external_entry(std::string_view message, TensorProto& tensor) {
  std::string_view key, value;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): key = field.bytes(); break;
      case delimited(2): value = field.bytes(); break;
    }
  }
  if (key == "location") tensor.location = value;
  if (key == "offset") tensor.offset = value;
  if (key == "length") tensor.length = value;
}

TensorProto tensor_from(std::string_view message) {
  TensorProto tensor;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case varint(1):
      case delimited(1): field.append_to(tensor.sizes); break;
      case varint(2): tensor.type = static_cast<int32_t>(field.integer()); break;
      case fixed32(4):
      case delimited(4):
      case delimited(9):
      case fixed64(10):
      case delimited(10): tensor.bytes.push_back(field.bytes()); break;
      case varint(5):
      case delimited(5):
      case varint(7):
      case delimited(7): tensor.varints.push_back(field.bytes()); break;
      case delimited(8): tensor.name = field.bytes(); break;
      case delimited(13): read_external_entry(field.bytes(), tensor); break;
      case varint(14): tensor.is_external = field.integer() == 1; break;
    }
  }
  return tensor;
}

OnnxAxis axis_from(std::string_view message) {
  OnnxAxis axis;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case varint(1): axis.size = std::max<int64_t>(field.integer(), -1); break;
      case delimited(2): axis.name = field.bytes(); break;
    }
  }
  return axis;
}

std::vector<OnnxAxis> declared_axes(std::string_view message) {
  std::vector<OnnxAxis> axes;
  for (FieldReader field(message); field.next();) {
    if (field.key() == delimited(1)) axes.push_back(axis_from(field.bytes()));
  }
  return axes;
}

void read_tensor_type(std::string_view message, ValueInfoProto& info) {
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case varint(1): info.type = static_cast<int32_t>(field.integer()); break;
      case delimited(2): info.shape = declared_axes(field.bytes()); break;
    }
  }
}

void read_type(std::string_view message, ValueInfoProto& info) {
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): read_tensor_type(field.bytes(), info); break;
      case delimited(4): info.container = "sequence"; break;
      case delimited(5): info.container = "map"; break;
      case delimited(7): info.container = "opaque"; break;
      case delimited(8): info.container = "sparse tensor"; break;
      case delimited(9): info.container = "optional"; break;
    }
  }
}

/// Sets `found` to the value of an entry of metadata, if that has this key.
void read_metadata(std::string_view message, std::string_view wanted, std::string_view& found) {
  std::string_view key, value;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): key = field.bytes(); break;
      case delimited(2): value = field.bytes(); break;
    }
  }
  if (key == wanted) found = value;
}

ValueInfoProto value_info_from(std::string_view message) {
  ValueInfoProto info;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): info.name = field.bytes(); break;
      case delimited(2): read_type(field.bytes(), info); break;
      case delimited(4): {
        const std::string_view entry = field.bytes();
        read_metadata(entry, "pkg.torch.export.graph_signature.InputSpec.kind", info.pytorch_kind);
        read_metadata(entry, "pkg.onnxscript.optimizer.folded_from", info.folded_from);
        break;
      }
    }
  }
  return info;
}

GraphProto graph_from(std::string_view message, int depth);

AttributeProto attribute_from(std::string_view message, int depth) {
  AttributeProto attribute;
  auto& [name, type, reals, integers, texts, tensors, graphs, reference] = attribute;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): name = field.bytes(); break;
      case fixed32(2):
      case fixed32(7):
      case delimited(7): field.append_to(reals); break;
      case varint(3):
      case varint(8):
      case delimited(8): field.append_to(integers); break;
      case delimited(4):
      case delimited(9): texts.push_back(field.bytes()); break;
      case delimited(5): tensors.push_back(tensor_from(field.bytes())); break;
      case delimited(6): graphs.push_back(graph_from(field.bytes(), depth + 1)); break;
      case delimited(21): reference = field.bytes(); break;
      case varint(20): type = static_cast<AttributeType>(field.integer()); break;
    }
  }
  // A writer that follows proto3 leaves out a value that is zero or empty.
  if (type == AttributeType::real) reals.resize(1);
  if (type == AttributeType::integer) integers.resize(1);
  if (type == AttributeType::text) texts.resize(1);
  if (type == AttributeType::tensor) tensors.resize(1);
  if (type == AttributeType::graph) graphs.resize(1);
  return attribute;
}

NodeProto node_from(std::string_view message, int depth) {
  NodeProto node;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): node.inputs.push_back(field.bytes()); break;
      case delimited(2): node.outputs.push_back(field.bytes()); break;
      case delimited(3): node.name = field.bytes(); break;
      case delimited(4): node.type = field.bytes(); break;
      case delimited(5): node.attributes.push_back(attribute_from(field.bytes(), depth)); break;
      case delimited(7): node.domain = field.bytes(); break;
      case delimited(8): node.overload = field.bytes(); break;
    }
  }
  if (node.type.empty()) throw Malformed("a node names no operator");
  return node;
}

GraphProto graph_from(std::string_view message, int depth) {
  if (depth > deepest_nesting) {
    throw Malformed(fmt::format("its graphs are nested more than {} deep", deepest_nesting));
  }
  GraphProto graph;
  auto& [nodes, initialisers, inputs, outputs, inner_values, has_sparse_initialisers, signature] =
      graph;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): nodes.push_back(node_from(field.bytes(), depth)); break;
      case delimited(5): initialisers.push_back(tensor_from(field.bytes())); break;
      case delimited(11): inputs.push_back(value_info_from(field.bytes())); break;
      case delimited(12): outputs.push_back(value_info_from(field.bytes())); break;
      case delimited(13): inner_values.push_back(value_info_from(field.bytes())); break;
      case delimited(15): has_sparse_initialisers = true; break;
      case delimited(16):
        read_metadata(field.bytes(), "pkg.torch.export.ExportedProgram.graph_signature", signature);
        break;
    }
  }
  return graph;
}

void read_opset(std::string_view message, int64_t& opset) {
  NodeProto member;
  int64_t version = 0;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): member.domain = field.bytes(); break;
      case varint(2): version = field.integer(); break;
    }
  }
  if (member.is_standard()) opset = version;
}

FunctionProto function_from(std::string_view message) {
  FunctionProto function;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case delimited(1): function.name = field.bytes(); break;
      case delimited(4): function.inputs.push_back(field.bytes()); break;
      case delimited(5): function.outputs.push_back(field.bytes()); break;
      case delimited(7): function.nodes.push_back(node_from(field.bytes(), 0)); break;
      case delimited(9): read_opset(field.bytes(), function.opset); break;
      case delimited(10): function.domain = field.bytes(); break;
      case delimited(11): function.defaults.push_back(attribute_from(field.bytes(), 0)); break;
      case delimited(13): function.overload = field.bytes(); break;
    }
  }
  return function;
}

ModelProto model_from(std::string_view message) {
  ModelProto model;
  bool has_opsets = false;
  for (FieldReader field(message); field.next();) {
    switch (field.key()) {
      case varint(1): model.version = field.integer(); break;
      case delimited(25): model.functions.push_back(function_from(field.bytes())); break;
      case delimited(2): model.producer = field.bytes(); break;
      case delimited(7): model.graph = graph_from(field.bytes(), 0); break;
      case delimited(8):
        read_opset(field.bytes(), model.opset);
        has_opsets = true;
        break;
    }
  }
  if (model.graph.outputs.empty()) {
    throw Malformed("it has no graph with outputs, so it is cut short or is not an ONNX model");
  }
  for (const FunctionProto& function : model.functions) {
    if (model.opset == 0) model.opset = function.opset;
  }
  if (!has_opsets) throw Malformed("it names no opset, so it is cut short or older than ONNX 1.0");
  return model;
}

}  // namespace

const AttributeProto* NodeProto::attribute(std::string_view wanted) const {
  for (const AttributeProto& candidate : attributes) {
    if (candidate.name == wanted) return &candidate;
  }
  return nullptr;
}

ModelProto decode_model(std::string_view bytes) { return model_from(bytes); }
TensorProto decode_tensor(std::string_view bytes) { return tensor_from(bytes); }

std::optional<DType> dtype_for(int64_t type) {
  for (const core::DTypeRow& row : core::dtype_rows) {
    if (row.onnx == type) return row.dtype;
  }
  return std::nullopt;
}

std::string type_name(int64_t type) {
  constexpr const char* names[] = {
      "undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "double",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  return type >= 0 && type < std::ssize(names) ? names[type] : fmt::format("number {}", type);
}

}  // namespace ferry::onnx

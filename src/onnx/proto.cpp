// The numbers are onnx.proto's. A field is taken only with the right wire type, since protozero
// leaves that check to its caller.

#include "onnx/proto.hpp"

#include <protozero/pbf_reader.hpp>

#include "base/format.hpp"

namespace ferry::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr int deepest_nesting = 32;

constexpr uint32_t varint(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::varint);
}
constexpr uint32_t delimited(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::length_delimited);
}
constexpr uint32_t fixed32(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::fixed32);
}
constexpr uint32_t fixed64(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::fixed64);
}

std::string_view view_of(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// The encoding of one element of a repeated field that is not packed.
std::string_view element_of(pbf_reader& message) {
  const char* start = message.data().data();
  message.skip();
  return {start, message.data().data()};
}

template <class T, class Range>
void append(std::vector<T>& list, const Range& range) {
  for (const auto value : range) list.push_back(value);
}

void read_external_entry(pbf_reader message, TensorProto& tensor) {
  std::string_view key, value;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): key = view_of(message); break;
      case delimited(2): value = view_of(message); break;
      default: message.skip();
    }
  }
  if (key == "location") tensor.location = value;
  if (key == "offset") tensor.offset = value;
  if (key == "length") tensor.length = value;
}

TensorProto tensor_from(pbf_reader message) {
  TensorProto tensor;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1): tensor.sizes.push_back(message.get_int64()); break;
      case delimited(1): append(tensor.sizes, message.get_packed_int64()); break;
      case varint(2): tensor.type = message.get_int32(); break;
      case delimited(4):
      case delimited(9):
      case delimited(10): tensor.bytes.push_back(view_of(message)); break;
      case fixed32(4):
      case fixed64(10): tensor.bytes.push_back(element_of(message)); break;
      case delimited(5):
      case delimited(7): tensor.varints.push_back(view_of(message)); break;
      case varint(5):
      case varint(7): tensor.varints.push_back(element_of(message)); break;
      case delimited(8): tensor.name = view_of(message); break;
      case delimited(13): read_external_entry(message.get_message(), tensor); break;
      case varint(14): tensor.is_external = message.get_enum() == 1; break;
      default: message.skip();
    }
  }
  return tensor;
}

OnnxAxis axis_from(pbf_reader message) {
  OnnxAxis axis;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1): axis.size = std::max<int64_t>(message.get_int64(), -1); break;
      case delimited(2): axis.name = view_of(message); break;
      default: message.skip();
    }
  }
  return axis;
}

void read_tensor_type(pbf_reader message, ValueInfoProto& info) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1): info.type = message.get_int32(); break;
      case delimited(2): {
        std::vector<OnnxAxis>& axes = info.shape.emplace();
        for (pbf_reader shape = message.get_message();
             shape.next(1, pbf_wire_type::length_delimited);) {
          axes.push_back(axis_from(shape.get_message()));
        }
        break;
      }
      default: message.skip();
    }
  }
}

void read_type(pbf_reader message, ValueInfoProto& info) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): read_tensor_type(message.get_message(), info); continue;
      case delimited(4): info.container = "sequence"; break;
      case delimited(5): info.container = "map"; break;
      case delimited(7): info.container = "opaque"; break;
      case delimited(8): info.container = "sparse tensor"; break;
      case delimited(9): info.container = "optional"; break;
      default: break;
    }
    message.skip();
  }
}

ValueInfoProto value_info_from(pbf_reader message) {
  ValueInfoProto info;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): info.name = view_of(message); break;
      case delimited(2): read_type(message.get_message(), info); break;
      default: message.skip();
    }
  }
  return info;
}

GraphProto graph_from(pbf_reader message, int depth);

AttributeProto attribute_from(pbf_reader message, int depth) {
  AttributeProto attribute;
  auto& [name, type, reals, integers, texts, tensors, graphs] = attribute;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): name = view_of(message); break;
      case fixed32(2):
      case fixed32(7): reals.push_back(message.get_float()); break;
      case delimited(7): append(reals, message.get_packed_float()); break;
      case varint(3):
      case varint(8): integers.push_back(message.get_int64()); break;
      case delimited(8): append(integers, message.get_packed_int64()); break;
      case delimited(4):
      case delimited(9): texts.push_back(view_of(message)); break;
      case delimited(5): tensors.push_back(tensor_from(message.get_message())); break;
      case delimited(6): graphs.push_back(graph_from(message.get_message(), depth + 1)); break;
      case varint(20): type = static_cast<AttributeType>(message.get_enum()); break;
      default: message.skip();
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

NodeProto node_from(pbf_reader message, int depth) {
  NodeProto node;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): node.inputs.push_back(view_of(message)); break;
      case delimited(2): node.outputs.push_back(view_of(message)); break;
      case delimited(3): node.name = view_of(message); break;
      case delimited(4): node.type = view_of(message); break;
      case delimited(5):
        node.attributes.push_back(attribute_from(message.get_message(), depth));
        break;
      case delimited(7): node.domain = view_of(message); break;
      default: message.skip();
    }
  }
  if (node.type.empty()) throw Malformed("a node names no operator");
  return node;
}

GraphProto graph_from(pbf_reader message, int depth) {
  if (depth > deepest_nesting) {
    throw Malformed(fmt::format("its graphs are nested more than {} deep", deepest_nesting));
  }
  GraphProto graph;
  auto& [nodes, initialisers, inputs, outputs, inner_values, has_sparse_initialisers] = graph;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): nodes.push_back(node_from(message.get_message(), depth)); break;
      case delimited(5): initialisers.push_back(tensor_from(message.get_message())); break;
      case delimited(11): inputs.push_back(value_info_from(message.get_message())); break;
      case delimited(12): outputs.push_back(value_info_from(message.get_message())); break;
      case delimited(13): inner_values.push_back(value_info_from(message.get_message())); break;
      case delimited(15): has_sparse_initialisers = true; [[fallthrough]];
      default: message.skip();
    }
  }
  return graph;
}

void read_opset(pbf_reader message, ModelProto& model) {
  NodeProto member;
  int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): member.domain = view_of(message); break;
      case varint(2): version = message.get_int64(); break;
      default: message.skip();
    }
  }
  if (member.is_standard()) model.opset = version;
}

ModelProto model_from(pbf_reader message) {
  ModelProto model;
  bool has_opsets = false;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(7): model.graph = graph_from(message.get_message(), 0); break;
      case delimited(8):
        read_opset(message.get_message(), model);
        has_opsets = true;
        break;
      default: message.skip();
    }
  }
  if (model.graph.outputs.empty()) {
    throw Malformed("it has no graph with outputs, so it is cut short or is not an ONNX model");
  }
  if (!has_opsets) throw Malformed("it names no opset, so it is cut short or older than ONNX 1.0");
  return model;
}

template <class Proto>
Proto decoded(std::string_view bytes, Proto (*decode)(pbf_reader)) {
  try {
    return decode(pbf_reader(bytes.data(), bytes.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    throw Malformed("a field runs past the end, so it is cut short or is not in ONNX's format");
  } catch (const protozero::exception& error) {
    throw Malformed(fmt::format("it is damaged or is not in ONNX's format ({})", error.what()));
  }
}

}  // namespace

const AttributeProto* NodeProto::attribute(std::string_view wanted) const {
  for (const AttributeProto& candidate : attributes) {
    if (candidate.name == wanted) return &candidate;
  }
  return nullptr;
}

ModelProto decode_model(std::string_view bytes) { return decoded(bytes, model_from); }
TensorProto decode_tensor(std::string_view bytes) { return decoded(bytes, tensor_from); }

std::optional<DType> dtype_for(int64_t type) {
  switch (type) {
    case 1: return DType::f32;
    case 2: return DType::u8;
    case 3: return DType::i8;
    case 5: return DType::i16;
    case 6: return DType::i32;
    case 7: return DType::i64;
    case 9: return DType::boolean;
    case 10: return DType::f16;
    case 11: return DType::f64;
    case 16: return DType::bf16;
    default: return std::nullopt;
  }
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

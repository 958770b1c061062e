#pragma once

// Small ONNX files for tests. The numbers are onnx.proto's.

#include "io/bytes.hpp"
#include "onnx/file/wire.hpp"
#include "support/comparing.hpp"
#include "tensor/host.hpp"

namespace ferry::testing {

using Words = std::vector<std::string>;

/// An encoded message, to which fields can be added.
struct Message {
  std::string bytes;

  Message& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    bytes += static_cast<char>(value);
    return *this;
  }
  Message& text(int field, const std::string& value) {
    varint(onnx::delimited(field)).varint(value.size()).bytes += value;
    return *this;
  }
  Message& part(int field, const Message& value) { return text(field, value.bytes); }
  Message& number(int field, int64_t value) { return varint(onnx::varint(field)).varint(value); }
  Message& real(int field, float value) {
    append_number<float>(varint(onnx::fixed32(field)).bytes, value);
    return *this;
  }
};

constexpr int onnx_float = 1, onnx_int64 = 7, onnx_string = 8, onnx_bool = 9, onnx_uint32 = 12;

inline int onnx_type(DType dtype) {
  constexpr int types[] = {11, onnx_float, 10, 16, onnx_int64, 6, 5, 3, 2, onnx_bool};
  return types[static_cast<int>(dtype)];
}

inline Message tensor_header(const std::string& name, int type, const std::vector<int64_t>& sizes) {
  Message tensor;
  for (const int64_t size : sizes) tensor.number(1, size);
  return tensor.number(2, type).text(8, name);
}

inline Message tensor_message(const std::string& name, const Tensor& x) {
  const HostBytes host(x);
  return tensor_header(name, onnx_type(x.dtype()), {x.shape().begin(), x.shape().end()})
      .text(9, {reinterpret_cast<const char*>(host.bytes().data()), host.bytes().size()});
}

inline Message integer_attribute(const std::string& name, int64_t value) {
  return Message().text(1, name).number(3, value).number(20, 2);
}

inline Message real_attribute(const std::string& name, float value) {
  return Message().text(1, name).real(2, value).number(20, 1);
}

inline Message text_attribute(const std::string& name, const std::string& value) {
  return Message().text(1, name).text(4, value).number(20, 3);
}

inline Message list_attribute(const std::string& name, const std::vector<int64_t>& values) {
  Message attribute = Message().text(1, name).number(20, 7);
  for (const int64_t value : values) attribute.number(8, value);
  return attribute;
}

inline Message node_message(const std::string& domain, const std::string& type, const Words& inputs,
                            const Words& outputs, const std::vector<Message>& attributes = {}) {
  Message node;
  for (const std::string& name : inputs) node.text(1, name);
  for (const Message& attribute : attributes) node.part(5, attribute);
  for (const std::string& name : outputs) node.text(2, name);
  if (!domain.empty()) node.text(7, domain);
  return node.text(4, type);
}

class GraphWriter {
 public:
  /// Each axis is a number or a name.
  GraphWriter& input(const std::string& name, const Words& axes, int type = onnx_float) {
    Message shape;
    for (const std::string& axis : axes) {
      shape.part(1, std::isdigit(axis[0]) != 0 ? Message().number(1, std::stoll(axis))
                                               : Message().text(2, axis));
    }
    const Message tensor = Message().number(1, type).part(2, shape);
    graph_.part(11, Message().text(1, name).part(2, Message().part(1, tensor)));
    return *this;
  }
  GraphWriter& output(const std::string& name) {
    graph_.part(12, Message().text(1, name));
    return *this;
  }
  GraphWriter& stored(const Message& tensor) {
    graph_.part(5, tensor);
    return *this;
  }
  GraphWriter& stored(const std::string& name, const Tensor& x) {
    return stored(tensor_message(name, x));
  }
  GraphWriter& node(const std::string& type, const Words& inputs, const std::string& output,
                    const std::vector<Message>& attributes = {}) {
    return node_of("", type, inputs, {output}, attributes);
  }

  /// One with several outputs, or of another domain.
  GraphWriter& node_of(const std::string& domain, const std::string& type, const Words& inputs,
                       const Words& outputs, const std::vector<Message>& attributes = {}) {
    graph_.part(1, node_message(domain, type, inputs, outputs, attributes));
    return *this;
  }
  /// One of no declared type, as a loop's body may have.
  GraphWriter& formals(const Words& names) {
    for (const std::string& name : names) graph_.part(11, Message().text(1, name));
    return *this;
  }
  GraphWriter& outputs(const Words& names) {
    for (const std::string& name : names) output(name);
    return *this;
  }

  /// Any other field of the graph.
  GraphWriter& part(int field, const Message& value) {
    graph_.part(field, value);
    return *this;
  }

  Message as_attribute(const std::string& name) const {
    return Message().text(1, name).part(6, graph_).number(20, 5);
  }
  std::string file(int opset = 17) const {
    return Message().number(1, 8).part(7, graph_).part(8, Message().number(2, opset)).bytes;
  }
  OnnxModel load(int opset = 17, const OnnxOptions& options = {}) const {
    const std::string bytes = file(opset);
    return load_onnx(std::as_bytes(std::span(bytes)), options);
  }

 private:
  Message graph_;
};

inline Tensor integers(const std::vector<int64_t>& values) { return {values, {values.size()}}; }

}  // namespace ferry::testing

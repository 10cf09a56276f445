// From plain data to ONNX's messages.
#include <algorithm>
#include <climits>

#include "formats/file.h"
#include "formats/onnx/protos.h"
#include "kerf/base/config.h"

namespace kerf::formats {
namespace {

void SetData(TensorProto& tensor, std::string_view bytes) {
  tensor.set_raw_data(bytes);
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_int32_data();
  tensor.clear_int64_data();
  tensor.clear_uint64_data();
  tensor.clear_external_data();
  tensor.clear_data_location();
}

void TakeIn(TensorProto& tensor, ExternalData& external) {
  if (tensor.data_location() == TensorProto::EXTERNAL) SetData(tensor, external.Of(tensor));
}

void TakeIn(google::protobuf::RepeatedPtrField<NodeProto>& nodes, ExternalData& external) {
  for (NodeProto& node : nodes) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) TakeIn(*attribute.mutable_t(), external);
      if (!attribute.has_g()) continue;
      for (TensorProto& tensor : *attribute.mutable_g()->mutable_initializer())
        TakeIn(tensor, external);
      TakeIn(*attribute.mutable_g()->mutable_node(), external);
    }
  }
}

void Fill(GraphProto& proto, const OnnxGraph& graph, const std::string& name);

void Fill(TensorProto& tensor, const Array& value) {
  tensor.set_data_type(static_cast<int>(OnnxCode(value.dtype())));
  tensor.mutable_dims()->Add(value.shape().begin(), value.shape().end());
  tensor.set_raw_data(AsText(value));
}

void Fill(::onnx::ValueInfoProto& info, const OnnxPort& port) {
  info.set_name(port.name);
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(OnnxCode(port.dtype.value())));
  auto& shape = *type.mutable_shape();
  for (size_t axis = 0; const int64_t number : port.shape.value()) {
    auto& size = *shape.add_dim();
    if (number != kNone) size.set_dim_value(number);
    if (axis < port.size_names.size() && !port.size_names[axis].empty())
      size.set_dim_param(port.size_names[axis]);
    ++axis;
  }
}

// Each sets an attribute's value, and gives its type.
struct AttributeWriter {
  AttributeProto& proto;

  auto operator()(int64_t x) const { return proto.set_i(x), AttributeProto::INT; }
  auto operator()(double x) const {
    return proto.set_f(static_cast<float>(x)), AttributeProto::FLOAT;
  }
  auto operator()(const std::string& x) const { return proto.set_s(x), AttributeProto::STRING; }
  auto operator()(const std::vector<int64_t>& x) const {
    return proto.mutable_ints()->Add(x.begin(), x.end()), AttributeProto::INTS;
  }
  auto operator()(const std::vector<double>& x) const {
    return proto.mutable_floats()->Add(x.begin(), x.end()), AttributeProto::FLOATS;
  }
  auto operator()(const std::vector<std::string>& x) const {
    return proto.mutable_strings()->Add(x.begin(), x.end()), AttributeProto::STRINGS;
  }
  auto operator()(const Array& x) const {
    return Fill(*proto.mutable_t(), x), AttributeProto::TENSOR;
  }
  auto operator()(const std::shared_ptr<const OnnxGraph>& x) const {
    return Fill(*proto.mutable_g(), *x, proto.name()), AttributeProto::GRAPH;
  }
  auto operator()(const OnnxReference& x) const {
    return proto.set_ref_attr_name(x.name), AttributeProto::UNDEFINED;
  }
};

void Fill(GraphProto& proto, const OnnxGraph& graph, const std::string& name) {
  proto.set_name(name);
  for (const OnnxPort& input : graph.inputs) Fill(*proto.add_input(), input);
  for (const OnnxPort& output : graph.outputs) Fill(*proto.add_output(), output);
  for (const auto& [key, value] : graph.initializers) {
    TensorProto& tensor = *proto.add_initializer();
    tensor.set_name(key);
    Fill(tensor, value);
    if (const auto nibbles = graph.nibbles.find(key); nibbles != graph.nibbles.end()) {
      const auto& [shape, are_signed] = nibbles->second;
      tensor.set_data_type(are_signed ? TensorProto::INT4 : TensorProto::UINT4);
      tensor.mutable_dims()->Assign(shape.begin(), shape.end());
    }
  }
  for (const OnnxNode& node : graph.nodes) {
    NodeProto& made = *proto.add_node();
    made.set_name(node.name);
    made.set_op_type(node.op);
    made.mutable_input()->Add(node.inputs.begin(), node.inputs.end());
    made.mutable_output()->Add(node.outputs.begin(), node.outputs.end());
    for (const auto& [key, value] : node.attributes) {
      AttributeProto& attribute = *made.add_attribute();
      attribute.set_name(key);
      attribute.set_type(std::visit(AttributeWriter{attribute}, value));
    }
  }
}

std::string Serialize(const ModelProto& model) {
  if (model.ByteSizeLong() <= INT_MAX) return model.SerializeAsString();
  throw Error("It has over 2 GiB, and Kerf writes no external data. Save its weights alone.");
}

void SetSchema(ModelProto& model, const std::string& schema) {
  if (schema.empty()) return;
  auto& all = *model.mutable_metadata_props();
  const auto own =
      std::ranges::find_if(all, [](const auto& entry) { return entry.key() == kSchemaKey; });
  auto& entry = own != all.end() ? *own : *all.Add();
  entry.set_key(kSchemaKey);
  entry.set_value(schema);
}

}  // namespace

std::string EncodeOnnx(const OnnxFile& file) {
  ModelProto model;
  // The oldest that has the opset, since a runtime refuses a newer one than it knows.
  model.set_ir_version(file.opset <= 20 ? 9 : file.opset <= 22 ? 10 : file.opset <= 23 ? 11 : 13);
  model.set_producer_name("Kerf");
  model.add_opset_import()->set_version(file.opset);
  Fill(*model.mutable_graph(), file.graph, file.name);
  SetSchema(model, file.schema);
  if (!file.frozen.empty()) {
    auto& entry = *model.add_metadata_props();
    entry.set_key(kFrozenKey);
    entry.set_value(Config(Config::List(file.frozen.begin(), file.frozen.end())).ToJson());
  }
  return Serialize(model);
}

std::string WithInitializers(const Array& bytes, const std::optional<std::string>& path,
                             const std::map<std::string, Array>& values,
                             const std::string& schema) {
  ModelProto model = ParseModel(bytes);
  SetSchema(model, schema);
  ExternalData external(path);
  const auto replace = [&](TensorProto& tensor, const std::string& name) {
    const auto value = values.find(name);
    value != values.end() ? SetData(tensor, AsText(value->second)) : TakeIn(tensor, external);
  };
  for (TensorProto& tensor : *model.mutable_graph()->mutable_initializer())
    replace(tensor, tensor.name());
  for (NodeProto& node : *model.mutable_graph()->mutable_node()) {
    if (node.op_type() == "Constant" && node.output_size() == 1 && node.attribute_size() == 1 &&
        node.attribute(0).has_t())
      replace(*node.mutable_attribute(0)->mutable_t(), node.output(0));
  }
  TakeIn(*model.mutable_graph()->mutable_node(), external);
  for (::onnx::FunctionProto& function : *model.mutable_functions())
    TakeIn(*function.mutable_node(), external);
  return Serialize(model);
}

}  // namespace kerf::formats

// From ONNX's messages to plain data.
#include <fmt/format.h>

#include <algorithm>

#include "base/limits.h"
#include "formats/onnx/protos.h"
#include "kerf/base/config.h"

namespace kerf::formats {
namespace {

// Puts the name of a part of the file before any error about it.
template <typename Read>
auto Within(std::string_view kind, const std::string& name, Read read) {
  try {
    return read();
  } catch (const Error& cause) {
    throw Error(fmt::format("In the {} {:?}: {}", kind, name, cause.what()));
  }
}

std::string Qualified(const std::string& domain, const std::string& name) {
  return domain.empty() || domain == "ai.onnx" ? name : domain + '.' + name;
}

int64_t OpsetOf(const auto& imports, int64_t fallback) {
  for (const ::onnx::OperatorSetIdProto& set : imports) {
    if (Qualified(set.domain(), "").empty()) return set.version();
  }
  return fallback;
}

class Decoder {
 public:
  explicit Decoder(const std::optional<std::string>& path) : external_(path) {}

  OnnxGraph Graph(const GraphProto& proto) {
    if (proto.sparse_initializer_size() > 0)
      throw Error("It has sparse initializers, which Kerf lacks.");
    OnnxGraph graph;
    for (const TensorProto& tensor : proto.initializer()) {
      graph.initializers[tensor.name()] =
          Within("initializer", tensor.name(), [&] { return Tensor(tensor); });
      graph.nibbles.erase(tensor.name());
      if (HasNibbles(tensor))
        graph.nibbles[tensor.name()] = {ShapeOf(tensor), tensor.data_type() == TensorProto::INT4};
    }
    for (const ::onnx::ValueInfoProto& input : proto.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(Port("input", input));
    }
    for (const ::onnx::ValueInfoProto& output : proto.output())
      graph.outputs.push_back(Port("output", output));
    for (const ::onnx::NodeProto& node : proto.node()) graph.nodes.push_back(Node(node));
    return graph;
  }

  OnnxFunction Function(const ::onnx::FunctionProto& proto, int64_t opset) {
    OnnxFunction function = {.defaults = Attributes(proto.attribute_proto()),
                             .opset = OpsetOf(proto.opset_import(), opset)};
    for (const std::string& input : proto.input()) function.body.inputs.push_back({input});
    for (const std::string& output : proto.output()) function.body.outputs.push_back({output});
    for (const ::onnx::NodeProto& node : proto.node()) function.body.nodes.push_back(Node(node));
    return function;
  }

 private:
  static OnnxPort Port(std::string_view role, const ::onnx::ValueInfoProto& info) {
    return Within(role, info.name(), [&] {
      OnnxPort port = {info.name()};
      if (info.type().value_case() == ::onnx::TypeProto::VALUE_NOT_SET) return port;
      if (!info.type().has_tensor_type())
        throw Error("It is a sequence, a map, an optional or a sparse tensor, and Kerf has none.");
      const auto& type = info.type().tensor_type();
      if (type.elem_type() != TensorProto::UNDEFINED) port.dtype = OnnxType(type.elem_type());
      if (!type.has_shape()) return port;
      Shape& shape = port.shape.emplace();
      limits::CheckCount("axes", type.shape().dim_size(), limits::kAxes);
      for (const auto& size : type.shape().dim()) {
        shape.push_back(size.has_dim_value() ? std::max(size.dim_value(), kNone) : kNone);
        port.size_names.push_back(size.dim_param());
      }
      return port;
    });
  }

  // A node without a name has that of its first output.
  OnnxNode Node(const ::onnx::NodeProto& proto) {
    const std::string& name =
        proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name();
    const std::string op = Qualified(proto.domain(), proto.op_type());
    return {name,
            proto.overload().empty() ? op : op + ':' + proto.overload(),
            {proto.input().begin(), proto.input().end()},
            {proto.output().begin(), proto.output().end()},
            Within("node", name, [&] { return Attributes(proto.attribute()); })};
  }

  OnnxAttributes Attributes(const google::protobuf::RepeatedPtrField<AttributeProto>& protos) {
    OnnxAttributes attributes;
    for (const AttributeProto& proto : protos) attributes[proto.name()] = Attribute(proto);
    return attributes;
  }

  OnnxAttribute Attribute(const AttributeProto& proto) {
    if (!proto.ref_attr_name().empty()) return OnnxReference{proto.ref_attr_name()};
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::INTS:
        return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOAT:
        return double{proto.f()};
      case AttributeProto::FLOATS:
        return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case AttributeProto::TENSOR:
        OnnxType(proto.t().data_type());  // It refuses what only an initializer may be.
        return Tensor(proto.t());
      case AttributeProto::GRAPH:
        return std::make_shared<const OnnxGraph>(Graph(proto.g()));
      default:
        throw Error(fmt::format("Its attribute {:?} is a {}, which Kerf lacks.", proto.name(),
                                AttributeProto::AttributeType_Name(proto.type())));
    }
  }

  Array Tensor(const TensorProto& proto) {
    const DType dtype = StoredType(proto);
    const Shape shape = StoredShape(proto);
    // Each item holds an element in its lowest bytes.
    const auto from = [&](std::string_view items, size_t item_bytes) {
      if (std::cmp_not_equal(items.size() / item_bytes, ElementCount(shape)))
        throw Error(fmt::format("Its data does not fit its shape, {}. Export the model again.",
                                ShapeToString(shape)));
      Array array = Array::Uninitialized(shape, dtype == DType::kBool ? DType::kUInt8 : dtype);
      const size_t width = ByteSize(dtype), run = width == item_bytes ? array.byte_size() : width;
      for (size_t done = 0; done < array.byte_size(); done += run)
        items.copy(reinterpret_cast<char*>(array.bytes()) + done, run, done / width * item_bytes);
      return array.AsType(dtype);
    };
    const auto from_list = [&](const auto& list) {
      constexpr size_t kItemBytes = sizeof *list.data();
      return from({reinterpret_cast<const char*>(list.data()), list.size() * kItemBytes},
                  kItemBytes);
    };
    if (proto.data_location() == TensorProto::EXTERNAL)
      return from(external_.Of(proto), ByteSize(dtype));
    if (proto.has_raw_data()) return from(proto.raw_data(), ByteSize(dtype));
    if (dtype == DType::kFloat32) return from_list(proto.float_data());
    if (dtype == DType::kFloat64) return from_list(proto.double_data());
    if (dtype == DType::kInt64) return from_list(proto.int64_data());
    if (dtype == DType::kUInt32 || dtype == DType::kUInt64) return from_list(proto.uint64_data());
    return from_list(proto.int32_data());
  }

  ExternalData external_;
};

}  // namespace

OnnxFile DecodeOnnx(const Array& bytes, const std::optional<std::string>& path) {
  const ModelProto model = ParseModel(bytes);
  Decoder decoder(path);
  OnnxFile file = {model.graph().name(), OpsetOf(model.opset_import(), 0),
                   decoder.Graph(model.graph())};
  for (const ::onnx::FunctionProto& function : model.functions()) {
    const std::string op = Qualified(function.domain(), function.name());
    file.functions[function.overload().empty() ? op : op + ':' + function.overload()] =
        Within("function", op, [&] { return decoder.Function(function, file.opset); });
  }
  for (const auto& entry : model.metadata_props()) {
    if (entry.key() == kSchemaKey) file.schema = entry.value();
    if (entry.key() != kFrozenKey) continue;
    const auto names = Config::FromJson(entry.value()).As<std::vector<std::string>>();
    file.frozen.insert(names.begin(), names.end());
  }
  return file;
}

}  // namespace kerf::formats

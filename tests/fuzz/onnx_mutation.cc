#include <algorithm>

#include "tests/fuzz/choices.h"
#include "tests/fuzz/mutation.h"
#include "third_party/onnx/onnx-ml.pb.h"

namespace kerf::fuzz {
namespace {

using Random = std::minstd_rand;

bool Parse(std::string_view bytes, ::onnx::ModelProto& model) {
  return model.ParseFromString(bytes) && model.graph().node_size() > 0 &&
         model.graph().input_size() > 0 && model.opset_import_size() > 0;
}

void Change(::onnx::AttributeProto& attribute, Random& random) {
  const int64_t number = OneOf(kAwkwardNumbers, random);
  if (attribute.ints().empty()) {
    attribute.set_i(number);
    attribute.set_f(static_cast<float>(number));
  } else if (random() % 2 == 0) {
    OneOf(*attribute.mutable_ints(), random) = number;
  } else {
    Rearrange(*attribute.mutable_ints(), random);
  }
}

void Change(::onnx::TypeProto::Tensor& type, Random& random) {
  auto& sizes = *type.mutable_shape()->mutable_dim();
  if (sizes.empty() || random() % 4 == 0) {
    type.set_elem_type(static_cast<int>(random() % (::onnx::TensorProto::DataType_MAX + 1)));
  } else if (random() % 2 == 0) {
    OneOf(sizes, random).set_dim_value(static_cast<int64_t>(random() % 5));
  } else {
    Rearrange(sizes, random);
  }
}

// Axes, sizes and the like are inputs, which an importer looks into where they are constant.
void MakeConstant(const ::onnx::ValueInfoProto& input, ::onnx::GraphProto& graph, Random& random) {
  ::onnx::TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(input.name());
  const auto& type = input.type().tensor_type();
  const bool is_float = type.elem_type() == ::onnx::TensorProto::FLOAT;
  tensor.set_data_type(is_float ? type.elem_type() : ::onnx::TensorProto::INT64);
  constexpr int64_t kMost = 64;
  int64_t count = 1;
  for (const auto& size : type.shape().dim()) {
    tensor.add_dims(size.dim_value());
    count = std::min(count * std::clamp<int64_t>(size.dim_value(), 0, kMost), kMost);
  }
  for (; count > 0; --count) {
    const int64_t number = random() % 2 == 0 ? 1 : OneOf(kAwkwardNumbers, random);
    is_float ? tensor.add_float_data(static_cast<float>(number)) : tensor.add_int64_data(number);
  }
}

}  // namespace

std::string MutateOnnx(std::string_view bytes, std::string_view donor, Random& random) {
  ::onnx::ModelProto model, other;
  if (!Parse(bytes, model) || !Parse(donor, other)) return "";
  ::onnx::GraphProto& graph = *model.mutable_graph();
  ::onnx::NodeProto& node = OneOf(*graph.mutable_node(), random);
  ::onnx::ValueInfoProto& input = OneOf(*graph.mutable_input(), random);
  const ::onnx::NodeProto& donated = OneOf(other.graph().node(), random);
  switch (random() % 8) {
    case 0:
      node.set_op_type(donated.op_type());
      break;
    case 1:
      Rearrange(*(random() % 2 == 0 ? node.mutable_input() : node.mutable_output()), random);
      break;
    case 2:
      model.mutable_opset_import(0)->set_version(static_cast<int64_t>(6 + random() % 22));
      break;
    case 3:
      if (donated.attribute_size() > 0) *node.add_attribute() = OneOf(donated.attribute(), random);
      break;
    case 4:
      MakeConstant(input, graph, random);
      break;
    case 5:
      Change(*input.mutable_type()->mutable_tensor_type(), random);
      break;
    default:
      if (node.attribute_size() == 0) return "";
      Change(OneOf(*node.mutable_attribute(), random), random);
  }
  return model.SerializeAsString();
}

}  // namespace kerf::fuzz

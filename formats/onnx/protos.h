// What reading and writing share: parsing, and the data of tensors.
#pragma once

#include <filesystem>

#include "formats/onnx/onnx_file.h"
#include "third_party/onnx/onnx-ml.pb.h"

namespace kerf::formats {

using ::onnx::AttributeProto, ::onnx::GraphProto, ::onnx::ModelProto, ::onnx::NodeProto,
    ::onnx::TensorProto;

ModelProto ParseModel(const Array& bytes);
Shape ShapeOf(const TensorProto& tensor);

inline bool HasNibbles(const TensorProto& tensor) {
  return tensor.data_type() == TensorProto::INT4 || tensor.data_type() == TensorProto::UINT4;
}
// Of the Array that holds it. These throw Error.
DType StoredType(const TensorProto& tensor);
Shape StoredShape(const TensorProto& tensor);

// The bytes of tensors that lie in other files.
class ExternalData {
 public:
  explicit ExternalData(std::optional<std::string> model) : model_(std::move(model)) {}

  std::string_view Of(const TensorProto& tensor);

 private:
  struct File {
    Array content;
    size_t taken = 0;
  };
  File& Open(const std::string& location);

  std::optional<std::string> model_;  // Its path.
  std::map<std::filesystem::path, File> files_;
};

}  // namespace kerf::formats

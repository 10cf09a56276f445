#include "formats/onnx/protos.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <fstream>

#include "base/limits.h"
#include "formats/file.h"

namespace kerf::formats {
namespace {

namespace fs = std::filesystem;

constexpr std::pair<TensorProto::DataType, DType> kTypes[] = {
    {TensorProto::BOOL, DType::kBool},         {TensorProto::INT8, DType::kInt8},
    {TensorProto::INT16, DType::kInt16},       {TensorProto::INT32, DType::kInt32},
    {TensorProto::INT64, DType::kInt64},       {TensorProto::UINT8, DType::kUInt8},
    {TensorProto::UINT16, DType::kUInt16},     {TensorProto::UINT32, DType::kUInt32},
    {TensorProto::UINT64, DType::kUInt64},     {TensorProto::FLOAT16, DType::kFloat16},
    {TensorProto::BFLOAT16, DType::kBFloat16}, {TensorProto::FLOAT, DType::kFloat32},
    {TensorProto::DOUBLE, DType::kFloat64},
};

}  // namespace

DType OnnxType(int64_t code) {
  for (const auto& [known, dtype] : kTypes) {
    if (known == code) return dtype;
  }
  const bool has_name =
      code == static_cast<int>(code) && TensorProto::DataType_IsValid(static_cast<int>(code));
  throw Error(fmt::format(
      "Kerf has no tensors of the type {}. Use a boolean, an integer of 8 to 64 bits or a float of "
      "16 to 64.",
      has_name ? TensorProto::DataType_Name(static_cast<int>(code)) : std::to_string(code)));
}

int64_t OnnxCode(DType dtype) {
  return std::ranges::find(kTypes, dtype, [](const auto& row) { return row.second; })->first;
}

bool HasOnnxEnding(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".onnx"); }

// It begins with its version, where a SavedModel has 1, and then with the tag of another field.
bool IsOnnxFile(const std::string& path) {
  std::error_code unreadable;
  std::string start(3, '\0');
  if (fs::is_regular_file(path, unreadable))
    std::ifstream(path).read(start.data(), std::ssize(start));
  if (HasOnnxEnding(path))
    return !start.starts_with("PK") && start != "\x89HD" && start[0] != '{' &&
           !fs::is_directory(path, unreadable);
  return start[0] == '\x08' && start[1] > 1 && start[1] < 32 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(start[2]) != std::string_view::npos;
}

ModelProto ParseModel(const Array& bytes) {
  if (bytes.size() > INT_MAX)
    throw Error("It has over 2 GiB, which no ONNX file can. Save its weights as external data.");
  if (AsText(bytes).starts_with("version https://git-lfs"))
    throw Error("It is a Git LFS pointer, not the file itself. Fetch it with \"git lfs pull\".");
  ModelProto model;
  if (!model.ParseFromString(AsText(bytes)) || !model.has_graph()) {
    throw Error(
        "It is no ONNX model, or is truncated, or nests over 30 graphs deep. Copy, download or "
        "export it again.");
  }
  return model;
}

Shape ShapeOf(const TensorProto& tensor) {
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    throw Error("It has a negative size.");
  limits::CheckCount("axes", std::ssize(shape), limits::kAxes);
  return shape;
}

DType StoredType(const TensorProto& tensor) {
  return HasNibbles(tensor) ? DType::kUInt8 : OnnxType(tensor.data_type());
}

Shape StoredShape(const TensorProto& tensor) {
  return HasNibbles(tensor) ? Shape{(ElementCount(ShapeOf(tensor)) + 1) / 2} : ShapeOf(tensor);
}

std::string_view ExternalData::Of(const TensorProto& tensor) {
  const size_t bytes = ElementCount(StoredShape(tensor)) * ByteSize(StoredType(tensor));
  std::map<std::string, std::string> keys = {{"offset", "0"}};
  for (const auto& entry : tensor.external_data()) keys[entry.key()] = entry.value();
  File& file = Open(keys["location"]);
  size_t offset = 0;
  const std::string_view all = AsText(file.content);
  if (!absl::SimpleAtoi(keys["offset"], &offset) || offset > all.size() ||
      bytes > all.size() - offset)
    throw Error(fmt::format("Its data lies beyond the end of {:?}. Copy that file again.",
                            keys["location"]));
  // Tensors may share bytes, but a small file is not to fill memory by that.
  constexpr size_t kMostShares = 4;
  if ((file.taken += bytes) > kMostShares * all.size())
    throw Error(fmt::format("Too many tensors share the bytes of {:?}.", keys["location"]));
  return all.substr(offset, bytes);
}

ExternalData::File& ExternalData::Open(const std::string& location) {
  if (!model_) throw Error("Its data is in another file. Load the model by its path.");
  const fs::path model = *model_;
  const auto is_beside = [](const fs::path& file, const fs::path& other) {
    const fs::path folder = other.parent_path();
    return std::ranges::mismatch(folder, file).in1 == folder.end();
  };
  std::error_code missing;
  const fs::path named = (model.parent_path() / location).lexically_normal();
  const fs::path path = fs::canonical(named, missing);
  // In a hub's cache the model and its data are both links into one other folder.
  const auto stays_in = [&] {
    return is_beside(path, fs::weakly_canonical(model.parent_path()) / "model") ||
           is_beside(path, fs::weakly_canonical(model));
  };
  if (!is_beside(named, model) || (!missing && !stays_in())) {
    throw Error(
        fmt::format("Its data is in {:?}, which leads out of the model's folder. Copy the file "
                    "into that folder.",
                    location));
  }
  if (missing)
    throw Error(fmt::format(
        "Its data is in {:?}, which is missing. Put that file beside the model.", location));
  if (!files_.contains(path)) files_[path] = {ReadPlainFile(path)};
  return files_[path];
}

}  // namespace kerf::formats

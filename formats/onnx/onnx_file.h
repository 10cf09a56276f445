// An ONNX file as plain data. Nothing outside this folder includes protobuf.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "kerf/base/array.h"

namespace kerf::formats {

struct OnnxGraph;

// In a function's body: whatever its caller gives to the attribute of this name.
struct OnnxReference {
  std::string name;
};

using OnnxAttribute =
    std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                 std::vector<std::string>, Array, std::shared_ptr<const OnnxGraph>, OnnxReference>;
using OnnxAttributes = std::map<std::string, OnnxAttribute, std::less<>>;

struct OnnxNode {
  std::string name;
  std::string op;  // After its domain, if it has one: "com.microsoft.Gelu".
  std::vector<std::string> inputs, outputs;  // One that is left out is "".
  OnnxAttributes attributes;
};

// An input or an output, of which a file need tell nothing but the name.
struct OnnxPort {
  std::string name;
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};           // A size that is named, or not given, is kNone.
  std::vector<std::string> size_names{};  // For each axis: its name, or "".
};

// A tensor of 4-bit integers. Its Array is a vector of bytes, with the earlier of two in the low
// bits.
struct OnnxNibbles {
  Shape shape;
  bool are_signed;
};

struct OnnxGraph {
  std::vector<OnnxPort> inputs, outputs;  // An input that has an initializer is left out.
  std::map<std::string, Array> initializers;
  std::vector<OnnxNode> nodes;
  std::map<std::string, OnnxNibbles> nibbles{};  // For the initializers that are such.
};

struct OnnxFunction {
  OnnxGraph body;
  OnnxAttributes defaults;
  int64_t opset;
};

struct OnnxFile {
  std::string name;
  int64_t opset;  // Of the default domain.
  OnnxGraph graph;
  std::map<std::string, OnnxFunction> functions;  // By OnnxNode::op.
  std::string schema{};  // JSON, in the metadata under kSchemaKey: see data/schema.h.
  // The initializers that are not to train, as a JSON list under kFrozenKey.
  std::set<std::string> frozen{};
};

inline constexpr char kSchemaKey[] = "kerf.schema", kFrozenKey[] = "kerf.frozen";

// The values that it takes, and that its subgraphs use.
void AddReads(const OnnxNode& node, std::set<std::string>& names);
// Drops the nodes and the initializers that no output needs.
void RemoveUnused(OnnxGraph& graph);
// The values or the nodes of these names become its outputs. Throws Error if there is none.
void CutAt(OnnxGraph& graph, const std::vector<std::string>& outputs);

// For a value of TensorProto.DataType. Throws Error if Kerf has no such type.
DType OnnxType(int64_t code);
int64_t OnnxCode(DType dtype);

// Whether it begins as ONNX files do, or has their ending and does not begin as one of Keras's.
bool IsOnnxFile(const std::string& path);
bool HasOnnxEnding(std::string_view path);

// External data is read from the folder of the model's `path` or below it, and without a path is
// refused. Throws Error.
OnnxFile DecodeOnnx(const Array& bytes, const std::optional<std::string>& path);

// For a file without functions. Throws Error if it would be too large.
std::string EncodeOnnx(const OnnxFile& file);

// The same model with other values for some of its graph's initializers and Constant nodes, and no
// external data. A schema that is not empty replaces its own.
std::string WithInitializers(const Array& bytes, const std::optional<std::string>& path,
                             const std::map<std::string, Array>& values, const std::string& schema);

}  // namespace kerf::formats

// Makes an ONNX graph node by node: its names, its constants, and its sizes as tensors.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx/onnx_file.h"
#include "ir/type.h"
#include "kerf/base/error.h"

namespace kerf::onnx {

// Runtimes lag behind the standard, so a file has a later one only for an operator that needs it.
inline constexpr int64_t kUsualOpset = 20;

using Name = std::string;  // Of a tensor.
using Names = std::vector<Name>;

class GraphBuilder {
 public:
  // `frozen` names the weights that do not train.
  GraphBuilder(formats::OnnxFile& file, const std::set<std::string>& frozen)
      : shared_(std::make_shared<Shared>(file, frozen)) {}
  // For a loop's body or a branch, which sees all that this graph has by now.
  GraphBuilder Nested() const;

  // The name, or one like it that is not taken.
  Name Reserve(const std::string& name);
  // It gives the symbols that are whole sizes of it.
  Name AddInput(const std::string& name, const ir::Type& type);
  void AddOutput(const Name& reserved, const Name& value, const ir::Type& type);
  // Without the nodes that no output needs.
  formats::OnnxGraph Finish();

  // Nodes are named after it.
  void set_scope(const std::string& scope) { shared_->scope = scope; }
  void RequireOpset(int64_t opset) { shared_->file.opset = std::max(shared_->file.opset, opset); }

  Names Add(size_t count, const std::string& op, const Names& inputs,
            const formats::OnnxAttributes& attributes = {});
  Name Add(const std::string& op, const Names& inputs,
           const formats::OnnxAttributes& attributes = {}) {
    return Add(1, op, inputs, attributes)[0];
  }

  bool Trains(const std::string& weight) const {
    return !weight.empty() && !shared_->frozen.contains(weight);
  }
  // Equal small ones without a name are shared. The file lists those that are not to train.
  Name Constant(const Array& value, const std::string& name, bool trains);
  Name Constant(const Array& value, const std::string& name = "") {
    return Constant(value, name, Trains(name));
  }
  Name Nibbles(const Array& bytes, const formats::OnnxNibbles& nibbles, const std::string& name);
  Name Number(double value, DType dtype) { return Constant(Array::Full({}, value, dtype)); }
  // As int64.
  Name List(const Shape& numbers) { return Constant(Array({std::ssize(numbers)}, numbers)); }
  Name SizeList(const ir::Sizes& sizes);
  Name Scalar(const ir::Dim& size);
  // `list` holds the symbol's number.
  void Define(const ir::Dim& symbol, const Name& list) { sizes_[ToString(symbol)] = list; }

  Name Cast(const Name& x, DType dtype) {
    return Add("Cast", {x}, {{"to", formats::OnnxCode(dtype)}});
  }
  Name Reshape(const Name& x, const ir::Sizes& sizes);
  // 0, 1, 2... as int64.
  Name Range(const ir::Dim& count) { return Add("Range", {Scalar(0), Scalar(count), Scalar(1)}); }

 private:
  struct Shared {
    formats::OnnxFile& file;
    const std::set<std::string>& frozen;
    std::string scope{};
    std::map<std::string, int64_t> uses{};  // Of each name.
    std::map<std::string, Name> small_constants{};
    std::map<std::string, Array> initializers{};  // They are all the outermost graph's.
    std::map<std::string, formats::OnnxNibbles> nibbles{};
  };
  explicit GraphBuilder(std::shared_ptr<Shared> shared)
      : shared_(std::move(shared)), is_nested_(true) {}

  Name ListOfOne(const ir::Dim& size);

  std::shared_ptr<Shared> shared_;
  bool is_nested_ = false;
  formats::OnnxGraph graph_;
  std::map<std::string, Name> sizes_;  // Each as a list of one, by its text.
};

}  // namespace kerf::onnx

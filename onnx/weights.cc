#include "onnx/weights.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

#include "formats/file.h"
#include "ir/widening.h"
#include "kerf/tensor/name_scope.h"
#include "onnx/known_values.h"

namespace kerf::onnx {
namespace {

using formats::OnnxGraph, formats::OnnxNode;

// A smaller float initializer is a weight only where it is used as one. It may be a scale for
// Resize, say, which has to be known.
constexpr int64_t kFewestSureWeights = 9;

// Of a tensor's uses, the later role wins. What is fixed is a variable that never trains.
enum class Role : uint8_t { kConstant, kWeight, kFixed };

Role RoleBySize(const Array& value) {
  if (IsFloat(value.dtype()))
    return value.size() >= kFewestSureWeights ? Role::kWeight : Role::kConstant;
  const bool is_zero_point = value.rank() == 1 && ir::IsByte(value.dtype()) &&
                             std::ranges::count(formats::AsText(value), 0) == value.size();
  return value.size() > KnownValues::kMostElements && !is_zero_point ? Role::kFixed
                                                                     : Role::kConstant;
}

bool Quantizes(std::string_view op) {
  return std::ranges::any_of(
      std::array{"uantize", "QLinear", "QGemm", "Integer", "NBits"},
      [&](const char* part) { return op.find(part) != std::string_view::npos; });
}

Role RoleIn(const OnnxNode& node, size_t input, const Array& value) {
  static const std::set<std::string_view> kWeighted = {
      "Add", "Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "Mul", "PRelu", "RNN"};
  // Codes and scales never train. Zero points stay constants, since most are known to be zero.
  if (Quantizes(node.op))
    return value.size() > 1 && (value.rank() > 1 || IsFloat(value.dtype())) ? Role::kFixed
                                                                            : Role::kConstant;
  if (!IsFloat(value.dtype()) || value.rank() == 0) return Role::kConstant;
  if (node.op == "BatchNormalization" && input > 2) return Role::kFixed;
  return kWeighted.contains(node.op) || node.op.ends_with("Normalization") ? Role::kWeight
                                                                           : Role::kConstant;
}

// Constants are compiled into the code, where a large table does not belong.
std::map<std::string, Role> TakeLargeConstants(OnnxGraph& graph) {
  std::map<std::string, Role> roles;
  std::erase_if(graph.nodes, [&](const OnnxNode& node) {
    const bool is_plain =
        node.op == "Constant" && node.outputs.size() == 1 && node.attributes.size() == 1;
    const Array* value = is_plain ? std::get_if<Array>(&node.attributes.begin()->second) : nullptr;
    if (value == nullptr || value->size() <= KnownValues::kMostElements) return false;
    graph.initializers[node.outputs[0]] = *value;
    roles[node.outputs[0]] = Role::kFixed;
    return true;
  });
  return roles;
}

struct Use {
  std::string initializer;
  const OnnxNode* node;
  size_t input;
};

// Sees through copies, transposes and functions. `sources` has the initializer behind each name.
void FindUses(const formats::OnnxFile& file, const OnnxGraph& graph,
              std::map<std::string, std::string> sources, std::vector<Use>& uses) {
  for (const OnnxNode& node : graph.nodes) {
    const auto function = file.functions.find(node.op);
    const OnnxGraph* body = function != file.functions.end() ? &function->second.body : nullptr;
    std::map<std::string, std::string> passed;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto source = sources.find(node.inputs[i]);
      if (source == sources.end()) continue;
      uses.push_back({source->second, &node, i});
      if (body != nullptr && i < body->inputs.size()) passed[body->inputs[i].name] = source->second;
      if ((node.op == "Identity" || node.op == "Transpose") && node.outputs.size() == 1)
        sources[node.outputs[0]] = source->second;
    }
    if (!passed.empty()) FindUses(file, *body, std::move(passed), uses);
  }
}

void Freeze(const OnnxGraph& graph, const std::vector<Use>& uses, const std::string& pattern,
            std::map<std::string, Role>& roles) {
  bool has_matched = false;
  const auto offer = [&](const std::string& name, const std::string& tensor) {
    const auto role = roles.find(tensor);
    if (role == roles.end() || role->second == Role::kConstant ||
        fnmatch(pattern.c_str(), name.c_str(), 0) != 0)
      return;
    role->second = Role::kFixed;
    has_matched = true;
  };
  for (const auto& [name, value] : graph.initializers) offer(name, name);
  for (const Use& use : uses) offer(use.node->name, use.initializer);
  if (has_matched) return;
  throw Error(
      fmt::format("{:?} is to be frozen, but matches no weight, and no node that reads one. `kerf "
                  "summary` lists them.",
                  pattern));
}

}  // namespace

Initializers TakeInitializers(formats::OnnxFile& file, const std::vector<std::string>& freeze) {
  OnnxGraph& graph = file.graph;
  std::map<std::string, Role> roles = TakeLargeConstants(graph);
  std::map<std::string, std::string> sources;
  for (const auto& [name, value] : graph.initializers) {
    roles.emplace(name, RoleBySize(value));
    sources[name] = name;
  }
  std::vector<Use> uses;
  FindUses(file, graph, std::move(sources), uses);
  for (const auto& [name, node, input] : uses)
    roles[name] = std::max(roles[name], RoleIn(*node, input, graph.initializers.at(name)));
  for (auto& [name, role] : roles) {
    if (role == Role::kWeight && file.frozen.contains(name)) role = Role::kFixed;
  }
  for (const std::string& pattern : freeze) Freeze(graph, uses, pattern, roles);

  const NameScope unscoped("", "");
  Initializers taken;
  while (!graph.initializers.empty()) {
    const auto entry = graph.initializers.extract(graph.initializers.begin());
    const Role role = roles.at(entry.key());
    taken.by_name[entry.key()] =
        role == Role::kConstant
            ? Tensor(entry.mapped())
            : taken.weights.emplace_back(entry.key(), entry.mapped(),
                                         VariableOptions{.trainable = role == Role::kWeight});
  }
  return taken;
}

}  // namespace kerf::onnx

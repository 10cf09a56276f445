#include "formats/keras/upgrade/tensorflow_call.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace kerf::formats {
namespace {

// Other versions of TensorFlow, and its raw ops, have other names for the same arguments.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"axis", "reduction_indices dim dimension squeeze_dims"},
    {"keepdims", "keep_dims"},
    {"transpose_a", "adj_x"},
    {"transpose_b", "adj_y"},
    {"dtype", "DstT"},
    {"filters", "filter"},
    {"sizes", "ksizes"},
};

// Names, hints, and the types of a raw op's inputs.
constexpr std::string_view kIdleArguments =
    "name T N SrcT TI Tidx Tindices Tparams Taxis Tperm Tshape Tdim Tlen Tmultiples Tpaddings "
    "Tshift Index Truncate grad_a grad_b grad_x grad_y a_is_sparse b_is_sparse validate_indices "
    "incompatible_shape_error use_cudnn_on_gpu _cloned _output_shapes";

int64_t ReadInteger(const Config& value) {
  int64_t number = 0;
  if (!value.is_string()) return value.As<int64_t>();
  if (!absl::SimpleAtoi(value.As<std::string>(), &number)) return value.As<int64_t>();
  return number;
}

// In protobuf's JSON an integer is a string, and a string is in base64.
Config ReadAttribute(const Config& attribute) {
  if (attribute.Has("i")) return ReadInteger(attribute["i"]);
  if (std::string text; attribute.Has("s")) {
    if (absl::Base64Unescape(attribute.Get<std::string>("s"), &text)) return text;
  }
  if (attribute["list"].Has("i")) {
    Config::List numbers;
    for (const Config& item : attribute["list"]["i"].items())
      numbers.emplace_back(ReadInteger(item));
    return numbers;
  }
  if (attribute.Has("type")) {
    const std::string type = attribute.Get<std::string>("type");
    if (type == "DT_HALF") return "float16";
    if (type == "DT_FLOAT") return "float32";
    if (type == "DT_DOUBLE") return "float64";
    return absl::AsciiStrToLower(type.substr(type.find('_') + 1));
  }
  if (attribute.Has("list") && attribute["list"].size() == 0) return nullptr;
  return attribute.Has("f") ? attribute["f"] : attribute.Has("b") ? attribute["b"] : attribute;
}

bool HoldsTensors(Config value) {
  bool found = false;
  ForEachTensor(value, [&](Config& /*tensor*/) { found = true; });
  return found;
}

std::string_view ElementType(const Config& lists) {
  if (!lists.is_list()) return lists.is_bool() ? "bool" : lists.is_integer() ? "int32" : "float32";
  std::string_view type = "int32";
  for (const Config& item : lists.items()) {
    if (type != "float32") type = ElementType(item);
  }
  return type;
}

Config AsOperand(std::string_view name, Config value) {
  if (IsTensor(value) || value.is_number() || value.is_bool()) return value;
  if (!value.is_list() || HoldsTensors(value)) {
    throw Error(fmt::format("Its argument \"{}\" is neither a tensor nor a constant.", name));
  }
  return {{"class_name", "__numpy__"},
          {"config", {{"dtype", ElementType(value)}, {"value", value}}}};
}

}  // namespace

std::string TensorFlowCall::FunctionOf(const Config& layer) {
  const Config& options = layer["config"];
  return options.Has("node_def") ? options["node_def"].Get<std::string>("op")
                                 : options.Get<std::string>("function");
}

TensorFlowCall::TensorFlowCall(const Config& layer, std::string_view parameters,
                               const std::function<std::string()>& fresh_name, Config::List& layers)
    : parameters_(parameters), fresh_name_(fresh_name), layers_(layers) {
  if (layer["inbound_nodes"].size() != 1) throw Error("It is called more than once.");
  const Config& node = layer["inbound_nodes"][size_t{0}];
  const Config& first = node["args"][size_t{0}];
  if (layer["config"].Has("node_def")) {
    ReadRawOp(layer["config"], AsList(first));
  } else {
    const std::string_view name = Words(parameters)[0];
    arguments_ = node["kwargs"];
    arguments_.Set(name.substr(0, name.find('*')), first);
  }
  DropKeys(arguments_, kIdleArguments);
  std::erase_if(arguments_.members(), [](const auto& member) { return member.second.is_null(); });
  for (const auto& [name, synonyms] : kSynonyms) {
    for (const std::string_view synonym : Words(synonyms)) RenameKey(arguments_, synonym, name);
  }
}

void TensorFlowCall::ReadRawOp(const Config& options, Config::List inputs) {
  std::map<int64_t, Config> constants;
  const Config stored = options.Get<Config>("constants", Config::Object());
  for (const auto& [position, value] : stored.members()) constants[ReadInteger(position)] = value;
  for (auto& [position, value] : constants) {
    inputs.insert(inputs.begin() + std::clamp<int64_t>(position, 0, std::ssize(inputs)), value);
  }
  const std::vector<std::string_view> names = Words(parameters_);
  auto next = inputs.begin();
  for (size_t i = 0; i < names.size() && next != inputs.end(); ++i) {
    if (!names[i].ends_with('*')) {
      arguments_.Set(names[i], *next++);
      continue;
    }
    const auto after = static_cast<ptrdiff_t>(names.size() - i - 1);
    const auto end = inputs.end() - std::min(after, inputs.end() - next);
    arguments_.Set(names[i].substr(0, names[i].size() - 1), Config::List(next, end));
    next = end;
  }
  if (next != inputs.end()) throw Error("It has more inputs than the op takes.");
  const Config attributes = options["node_def"].Get<Config>("attr", Config::Object());
  for (const auto& [name, value] : attributes.members()) arguments_.Set(name, ReadAttribute(value));
}

Config TensorFlowCall::Operand(std::string_view name) { return AsOperand(name, Take(name)); }

Config::List TensorFlowCall::Operands(std::string_view name) {
  Config::List operands = AsList(Take(name));
  for (Config& operand : operands) operand = AsOperand(name, operand);
  return operands;
}

Config::List TensorFlowCall::PositionalOperands() {
  Config::List operands;
  for (const std::string_view name : Words(parameters_)) operands.push_back(Operand(name));
  return operands;
}

Config TensorFlowCall::Constant(std::string_view name) {
  if (!arguments_.Has(name)) throw Error(fmt::format("Its argument \"{}\" is missing.", name));
  if (HoldsTensors(arguments_[name])) {
    throw Error(fmt::format("Its argument \"{}\" is computed, and must be a constant.", name));
  }
  return Take(name);
}

Config TensorFlowCall::Constant(std::string_view name, Config fallback) {
  return arguments_.Has(name) ? Constant(name) : std::move(fallback);
}

void TensorFlowCall::Only(std::string_view name, const Config& neutral) {
  if (arguments_[name] == neutral) Take(name);
}

Config TensorFlowCall::Emit(std::string_view operation, Config::List operands, Config options) {
  layers_.push_back(
      CalledOperation(operation, fresh_name_(), std::move(options), std::move(operands)));
  return FirstOutputOf(NameOf(layers_.back()));
}

Config TensorFlowCall::Apply(std::string_view operation, const Config& operand, Config options) {
  return Emit(operation, Config::List(1, operand), std::move(options));
}

Config TensorFlowCall::ApplyLayer(std::string_view class_name, const Config& input,
                                  Config options) {
  layers_.push_back(CalledLayer(class_name, fresh_name_(), std::move(options), AsList(input)));
  return FirstOutputOf(NameOf(layers_.back()));
}

const Config* TensorFlowCall::ProducerOf(const Config& tensor) const {
  if (!IsTensor(tensor)) return nullptr;
  const auto found =
      std::ranges::find(layers_, ReferenceOf(tensor)[size_t{0}].As<std::string>(), NameOf);
  return found == layers_.end() ? nullptr : &*found;
}

void TensorFlowCall::CheckAllUsed() const {
  if (arguments_.size() == 0) return;
  const auto& [name, value] = arguments_.members()[0];
  throw Error(fmt::format("Kerf does not translate its argument \"{}\"{}.", name,
                          HoldsTensors(value) ? "" : " = " + value.ToJson()));
}

void SameOperands(TensorFlowCall& call, std::string_view operation) {
  call.Emit(operation, call.PositionalOperands());
}

}  // namespace kerf::formats

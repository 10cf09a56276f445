#include "graph/operation.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "graph/operations/row.h"
#include "kerf/graph/keras_op.h"
#include "tensor/lazy.h"

namespace kerf::graph {

Given::Given(const Tensors& operands, Config parameters, const Arguments& arguments)
    : operands_(operands),
      arguments_(arguments),
      parameters_(std::move(parameters)),
      options_(&parameters_, nullptr) {
  // A tensor has a stand-in here, so that it too is refused unless it is asked for.
  for (const std::string& name : arguments.names()) {
    parameters_.Set(name, is_computed(name) ? "a tensor" : arguments.values[name]);
  }
}

int64_t Given::integer(std::string_view key, int64_t fallback) {
  return limits::CheckedSize(key, Get(key, fallback));
}
double Given::number(std::string_view key, double fallback) { return Get(key, fallback); }
bool Given::flag(std::string_view key, bool fallback) { return Get(key, fallback); }

bool Given::lists_no_axes(std::string_view key) {
  const Config axes = Untupled(Get<Config>(key));
  return axes.is_list() && axes.size() == 0;
}

Ints Given::ints(std::string_view key, Ints fallback) {
  if (key == "axis" && lists_no_axes())
    throw Error("Its \"axis\" is an empty list, which Kerf does not implement. Leave the op out.");
  return Get(key, std::move(fallback));
}

std::optional<int64_t> Given::axis() { return Get<std::optional<int64_t>>("axis"); }

std::string Given::text(std::string_view key, const char* fallback) {
  return Get<std::string>(key, fallback);
}

std::optional<DType> Given::dtype() {
  const std::string name = text("dtype");
  return name.empty() ? std::nullopt : std::optional(DTypeFromName(name));
}

Tensor Given::tensor(const std::string& key) {
  options_.Ignore(key);
  return is_computed(key) ? arguments_.tensor(key) : ConstantFromConfig(Untupled(parameters_[key]));
}

Tensor Given::typed() { return Cast(operands_[0], dtype().value_or(operands_[0].dtype())); }

Tensor Given::flat_unless_axis() { return axis() ? operands_[0] : Reshape(operands_[0], {-1}); }

void Given::RequireConstant(std::string_view key) const {
  if (!is_computed(std::string(key))) return;
  throw Error(
      fmt::format("Its argument \"{}\" is a tensor, and Kerf takes only a constant there.", key));
}

namespace {

const OperationRow* FindRow(std::string_view class_name) {
  for (const std::span rows :
       {ArithmeticRows(), FunctionRows(), LinalgRows(), MovementRows(), NeuralRows()}) {
    const auto row = std::ranges::find(rows, class_name, &OperationRow::class_name);
    if (row != rows.end()) return &*row;
  }
  return nullptr;
}

}  // namespace

Tensors Operation::Record(std::string_view class_name, const Tensors& operands, Config settings) {
  Arguments arguments;
  for (const std::string_view name :
       absl::StrSplit(FindRow(class_name)->arguments, ' ', absl::SkipEmpty())) {
    if (settings.Has(name)) arguments.values.Set(name, settings.Take(name));
  }
  return Make<Operation>(class_name, std::move(settings))
      ->Apply(operands, {.arguments = arguments});
}

bool Operation::Exists(std::string_view class_name) { return FindRow(class_name) != nullptr; }

Operation::Operation(std::string_view class_name, Config parameters)
    : row_(*FindRow(class_name)), parameters_(std::move(parameters)) {
  if (parameters_.Has("name")) set_name(parameters_.Take("name").As<std::string>());
  set_autocast(false);
}

std::string Operation::module_name() const { return fmt::format("keras.src.ops.{}", row_.module); }
size_t Operation::operand_count() const { return row_.operand_count; }
std::string Operation::class_name() const { return std::string(row_.class_name); }

Config Operation::GetConfig() const {
  Config config = parameters_;
  config.Set("name", name());
  return config;
}

std::vector<std::string> Operation::argument_names() const {
  return absl::StrSplit(row_.arguments, ' ', absl::SkipEmpty());
}

void Operation::TakeParameters(Arguments& arguments) {
  const std::vector<std::string> own = argument_names();
  for (const std::string& name : arguments.names()) {
    if (arguments.values.Has(name) && std::ranges::count(own, name) == 0) {
      parameters_.Set(name, arguments.values.Take(name));
    }
  }
}

Tensors Operation::Call(const Tensors& inputs, const Arguments& arguments) {
  Given given(inputs, parameters_, arguments);
  const Tensors results = row_.call(given);
  given.options().RefuseOthers();
  // No op passes on a mask, not even one that has nothing to do.
  return results.Map(
      [](const Tensor& result) { return result.mask() ? result.WithMask({}) : result; });
}

}  // namespace kerf::graph

kerf::Tensors kerf::front_end::CallKerasOp(std::string_view class_name, const Tensors& operands,
                                           const Arguments& arguments) {
  const graph::OperationRow* row = graph::FindRow(class_name);
  if (row == nullptr) throw Error(fmt::format("Kerf has no op {}.", class_name));
  return tensor::InTrace([&] {
    graph::Given given(operands, Config::Object(), arguments);
    Tensors results = row->call(given);
    given.options().RefuseOthers();
    return results;
  });
}

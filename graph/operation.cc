#include "graph/operation.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "graph/program.h"
#include "graph/tensor_impl.h"
#include "kerf/graph/nn.h"
#include "kerf/graph/ops.h"

namespace kerf::graph {
namespace {

// One call's operands and parameters. A parameter that is never asked for is refused.
class Given {
 public:
  Given(const Tensors& operands, const Config& parameters)
      : operands_(operands), options_(&parameters, nullptr) {}

  const Tensor& operator[](size_t position) const { return operands_[position]; }
  std::vector<Tensor> all() const { return operands_.Flatten(); }
  OptionList& options() { return options_; }

  template <typename T>
  T Get(std::string_view key, T value = {}) {
    options_(key, value);
    return value;
  }
  int64_t integer(std::string_view key, int64_t fallback = 0) { return Get(key, fallback); }
  double number(std::string_view key, double fallback) { return Get(key, fallback); }
  bool flag(std::string_view key, bool fallback = false) { return Get(key, fallback); }
  Ints ints(std::string_view key) { return Get<Ints>(key); }
  std::optional<int64_t> axis() { return Get<std::optional<int64_t>>("axis"); }

  // A list that Kerf takes only one item in.
  int64_t only(std::string_view key) {
    const Ints items = ints(key);
    options_.Require(items.size() == 1, fmt::format("{} must be a single axis", key));
    return items[0];
  }

  std::optional<DType> dtype() {
    const auto name = Get<std::string>("dtype");
    return name.empty() ? std::nullopt : std::optional(DTypeFromName(name));
  }

  WindowOptions window() {
    return {ints("strides"), Get<std::string>("padding", "valid"),
            Get<std::string>("data_format", "channels_last"), Get<Ints>("dilation_rate", 1)};
  }

  // With no axis, numpy works on the flattened operand.
  Tensor flat_unless_axis() { return axis() ? operands_[0] : Reshape(operands_[0], {-1}); }

 private:
  const Tensors& operands_;
  OptionList options_;
};

template <Tensor (*kOp)(const Tensor&)>
Tensors Unary(Given& x) {
  return kOp(x[0]);
}

template <Tensor (*kOp)(const Tensor&, const Tensor&)>
Tensors Binary(Given& x) {
  return kOp(x[0], x[1]);
}

template <Tensor (*kOp)(const Tensor&, const Ints&, bool)>
Tensors Reduction(Given& x) {
  const std::optional<DType> dtype = x.dtype();
  return kOp(dtype ? Cast(x[0], *dtype) : x[0], x.ints("axis"), x.flag("keepdims"));
}

Tensors CallPad(Given& x) {
  x.options().Only("mode", "constant");
  const auto given = x.Get<Config>("pad_width");
  const Config::List pairs =
      given.is_list() && given[size_t{0}].is_list() ? given.items() : Config::List{given};
  PadWidths widths;
  for (const Config& pair : pairs) {
    const Ints both = pair.is_list() ? Ints(pair.As<Shape>()) : Ints(pair.As<int64_t>());
    widths.emplace_back(both.at(0), both.back());
  }
  if (widths.size() == 1) widths.resize(x[0].rank(), widths[0]);
  return Pad(x[0], widths, x.number("constant_values", 0));
}

Tensors CallSplit(Given& x) {
  const auto where = x.Get<Config>("indices_or_sections");
  return where.is_list() ? SplitAt(x[0], where.As<Shape>(), x.integer("axis"))
                         : Split(x[0], where.As<int64_t>(), x.integer("axis"));
}

Tensors CallExpandDims(Given& x) {
  Ints axes = x.ints("axis");
  for (int64_t& axis : axes) axis += axis < 0 ? x[0].rank() + std::ssize(axes) : 0;
  std::ranges::sort(axes);
  Tensor y = x[0];
  for (const int64_t axis : axes) y = ExpandDims(y, axis);
  return y;
}

Tensors CallClip(Given& x) {
  const Tensor low = ConstantFromConfig(x.Get<Config>("x_min"));
  const Tensor high = ConstantFromConfig(x.Get<Config>("x_max"));
  const Tensor raised = low ? Maximum(x[0], low) : x[0];
  return high ? Minimum(raised, high) : raised;
}

Tensors CallOneHot(Given& x) {
  x.options().Only("sparse", false);
  const Tensor y = OneHot(x[0], x.integer("num_classes"), x.dtype().value_or(DType::kFloat32));
  return MoveAxis(y, -1, x.integer("axis", -1));
}

Tensors CallNormalize(Given& x) {
  x.options().Only("order", 2);
  return Normalize(x[0], x.Get<Ints>("axis", -1), x.number("epsilon", 1e-7));
}

Tensors CallUnstack(Given& x) {
  x.options().Ignore("num");
  const Tensor stacked = MoveAxis(x[0], x.integer("axis"), 0);
  x.options().Require(stacked.shape()[0] != kNone, "the axis must have a known size");
  std::vector<Tensor> slices;
  for (int64_t i = 0; i < stacked.shape()[0]; ++i) slices.push_back(GetItem(stacked, {i}));
  return slices;
}

// Trades each square block of an image's pixels for channels, or the reverse.
template <bool kToSpace>
Tensors MoveBlocks(Given& x) {
  x.options().Only("data_format", "channels_last");
  const int64_t block = x.integer("block_size");
  x.options().Require(x[0].rank() == 4 && block > 0, "it takes images and a positive block_size");
  const auto times = [](int64_t size, int64_t n) { return size == kNone ? kNone : size * n; };
  const auto over = [](int64_t size, int64_t n) { return size == kNone ? kNone : size / n; };
  const Shape& in = x[0].shape();
  const Shape split =
      kToSpace ? Shape{in[0], in[1], in[2], block, block, over(in[3], block * block)}
               : Shape{in[0], over(in[1], block), block, over(in[2], block), block, in[3]};
  const Shape joined = kToSpace ? Shape{in[0], times(in[1], block), times(in[2], block), split[5]}
                                : Shape{in[0], split[1], split[3], times(in[3], block * block)};
  return Reshape(SwapAxes(Reshape(x[0], split), 2, 3), joined);
}

constexpr size_t kAny = std::numeric_limits<size_t>::max();

}  // namespace

struct OperationRow {
  std::string_view module, class_name;
  size_t operand_count;
  Tensors (*call)(Given&);
  std::string_view argument = "";
};

namespace {

// clang-format off
#define KERF_CALL(...) [](Given& x) -> Tensors { return __VA_ARGS__; }
constexpr OperationRow kRows[] = {
  {"core",  "Cast",          1, KERF_CALL(Cast(x[0], x.dtype().value_or(x[0].dtype())))},
  {"core",  "StopGradient",  1, Unary<StopGradient>},
  {"numpy", "ZerosLike",     1, KERF_CALL(ZerosLike(x[0], x.dtype()))},
  {"numpy", "OnesLike",      1, KERF_CALL(OnesLike(x[0], x.dtype()))},

  {"numpy", "Abs",           1, Unary<Abs>},
  {"numpy", "Absolute",      1, Unary<Abs>},
  {"numpy", "Negative",      1, Unary<(operator-)>},
  {"numpy", "Sign",          1, Unary<Sign>},
  {"numpy", "Floor",         1, Unary<Floor>},
  {"numpy", "Ceil",          1, Unary<Ceil>},
  {"numpy", "Round",         1, KERF_CALL(x.options().Only("decimals", 0), Round(x[0]))},
  {"numpy", "Square",        1, Unary<Square>},
  {"numpy", "Sqrt",          1, Unary<Sqrt>},
  {"math",  "Rsqrt",         1, Unary<Rsqrt>},
  {"numpy", "Reciprocal",    1, KERF_CALL(1 / x[0])},
  {"numpy", "Exp",           1, Unary<Exp>},
  {"numpy", "Expm1",         1, Unary<Expm1>},
  {"numpy", "Log",           1, Unary<Log>},
  {"numpy", "Log1p",         1, Unary<Log1p>},
  {"numpy", "Sin",           1, Unary<Sin>},
  {"numpy", "Cos",           1, Unary<Cos>},
  {"numpy", "Tanh",          1, Unary<Tanh>},
  {"math",  "Erf",           1, Unary<Erf>},
  {"numpy", "Isnan",         1, Unary<IsNan>},
  {"numpy", "Isfinite",      1, Unary<IsFinite>},
  {"numpy", "LogicalNot",    1, Unary<LogicalNot>},
  {"numpy", "Clip",          1, CallClip},

  {"numpy", "Add",           2, Binary<(operator+)>},
  {"numpy", "Subtract",      2, Binary<(operator-)>},
  {"numpy", "Multiply",      2, Binary<(operator*)>},
  {"numpy", "Divide",        2, Binary<(operator/)>},
  {"numpy", "TrueDivide",    2, Binary<(operator/)>},
  {"numpy", "FloorDivide",   2, Binary<FloorDivide>},
  {"numpy", "DivideNoNan",   2, Binary<DivideNoNan>},
  {"numpy", "Mod",           2, Binary<Mod>},
  {"numpy", "Power",         2, Binary<Power>},
  {"numpy", "Maximum",       2, Binary<Maximum>},
  {"numpy", "Minimum",       2, Binary<Minimum>},
  {"numpy", "Equal",         2, Binary<Equal>},
  {"numpy", "NotEqual",      2, Binary<NotEqual>},
  {"numpy", "Less",          2, Binary<(operator<)>},
  {"numpy", "LessEqual",     2, Binary<(operator<=)>},
  {"numpy", "Greater",       2, Binary<(operator>)>},
  {"numpy", "GreaterEqual",  2, Binary<(operator>=)>},
  {"numpy", "LogicalAnd",    2, Binary<LogicalAnd>},
  {"numpy", "LogicalOr",     2, Binary<LogicalOr>},
  {"numpy", "LogicalXor",    2, Binary<LogicalXor>},
  {"numpy", "Where",         3, KERF_CALL(Where(x[0], x[1], x[2]))},

  {"numpy", "Sum",           1, Reduction<Sum>},
  {"numpy", "Prod",          1, Reduction<Prod>},
  {"numpy", "Mean",          1, Reduction<Mean>},
  {"numpy", "Var",           1, Reduction<Var>},
  {"numpy", "Std",           1, Reduction<Std>},
  {"numpy", "Max",           1, Reduction<Max>},
  {"numpy", "Amax",          1, Reduction<Max>},
  {"numpy", "Min",           1, Reduction<Min>},
  {"numpy", "Amin",          1, Reduction<Min>},
  {"numpy", "Any",           1, Reduction<Any>},
  {"numpy", "All",           1, Reduction<All>},
  {"math",  "Logsumexp",     1, Reduction<LogSumExp>},
  {"numpy", "Argmax",        1, KERF_CALL(ArgMax(x[0], x.axis(), x.flag("keepdims")))},
  {"numpy", "Argmin",        1, KERF_CALL(ArgMin(x[0], x.axis(), x.flag("keepdims")))},
  {"numpy", "Cumsum",        1, KERF_CALL(Cumsum(Cast(x[0], x.dtype().value_or(x[0].dtype())), x.axis()))},

  {"numpy", "Reshape",       1, KERF_CALL(Reshape(x[0], x.ints("newshape")))},
  {"numpy", "ExpandDims",    1, CallExpandDims},
  {"numpy", "Squeeze",       1, KERF_CALL(Squeeze(x[0], x.ints("axis")))},
  {"numpy", "Transpose",     1, KERF_CALL(Transpose(x[0], x.ints("axes")))},
  {"numpy", "Moveaxis",      1, KERF_CALL(MoveAxis(x[0], x.only("source"), x.only("destination")))},
  {"numpy", "Swapaxes",      1, KERF_CALL(SwapAxes(x[0], x.integer("axis1"), x.integer("axis2")))},
  {"numpy", "BroadcastTo",   1, KERF_CALL(BroadcastTo(x[0], x.ints("shape")))},
  {"numpy", "Flip",          1, KERF_CALL(Flip(x[0], x.ints("axis")))},
  {"numpy", "Repeat",        1, KERF_CALL(Repeat(x.flat_unless_axis(), x.integer("repeats"), x.axis().value_or(0)))},
  {"numpy", "Tile",          1, KERF_CALL(Tile(x[0], x.ints("repeats")))},
  {"numpy", "Concatenate",   1, KERF_CALL(Concatenate(x.all(), x.integer("axis")))},
  {"numpy", "Stack",         1, KERF_CALL(Stack(x.all(), x.integer("axis")))},
  {"numpy", "Split",         1, CallSplit},
  {"core",  "Unstack",       1, CallUnstack},
  {"nn",    "DepthToSpace",  1, MoveBlocks<true>},
  {"nn",    "SpaceToDepth",  1, MoveBlocks<false>},
  {"numpy", "Pad",           1, CallPad, "constant_values"},
  {"numpy", "GetItem",       1, KERF_CALL(GetItem(x[0], IndicesFromConfig(x.Get<Config>("key")))), "key"},
  {"numpy", "Take",          2, KERF_CALL(Take(x.flat_unless_axis(), x[1], x.axis().value_or(0)))},
  {"numpy", "TakeAlongAxis", 2, KERF_CALL(TakeAlongAxis(x.flat_unless_axis(), x[1], x.axis().value_or(0)))},
  {"nn",    "OneHot",        1, CallOneHot},
  {"numpy", "Matmul",        2, Binary<Matmul>},
  {"numpy", "Einsum",     kAny, KERF_CALL(Einsum(x.Get<std::string>("subscripts"), x.all()))},

  {"nn",    "Relu",          1, Unary<Relu>},
  {"nn",    "Relu6",         1, Unary<Relu6>},
  {"nn",    "LeakyRelu",     1, KERF_CALL(LeakyRelu(x[0], x.number("negative_slope", 0.2)))},
  {"nn",    "Elu",           1, KERF_CALL(Elu(x[0], x.number("alpha", 1)))},
  {"nn",    "Selu",          1, Unary<Selu>},
  {"nn",    "Celu",          1, KERF_CALL(Celu(x[0], x.number("alpha", 1)))},
  {"nn",    "Gelu",          1, KERF_CALL(Gelu(x[0], x.flag("approximate", true)))},
  {"nn",    "Silu",          1, Unary<Silu>},
  {"nn",    "HardSilu",      1, Unary<HardSilu>},
  {"nn",    "Sigmoid",       1, Unary<Sigmoid>},
  {"nn",    "HardSigmoid",   1, Unary<HardSigmoid>},
  {"nn",    "LogSigmoid",    1, Unary<LogSigmoid>},
  {"nn",    "Softplus",      1, Unary<Softplus>},
  {"nn",    "Softsign",      1, Unary<Softsign>},
  {"nn",    "Glu",           1, KERF_CALL(Glu(x[0], x.integer("axis", -1)))},
  {"nn",    "Threshold",     1, KERF_CALL(Where(x[0] > x.number("threshold", 0), x[0], x.number("default_value", 0)))},
  {"nn",    "Softmax",       1, KERF_CALL(Softmax(x[0], x.Get<Ints>("axis", -1)))},
  {"nn",    "LogSoftmax",    1, KERF_CALL(LogSoftmax(x[0], x.Get<Ints>("axis", -1)))},
  {"nn",    "Normalize",     1, CallNormalize},
  {"nn",    "Conv",          2, KERF_CALL(Conv(x[0], x[1], x.window()))},
  {"nn",    "DepthwiseConv", 2, KERF_CALL(DepthwiseConv(x[0], x[1], x.window()))},
  {"nn",    "ConvTranspose", 2, KERF_CALL(ConvTranspose(x[0], x[1], x.window(), x.ints("output_padding")))},
  {"nn",    "MaxPool",       1, KERF_CALL(MaxPool(x[0], x.ints("pool_size"), x.window()))},
  {"nn",    "AveragePool",   1, KERF_CALL(AveragePool(x[0], x.ints("pool_size"), x.window()))},
};
#undef KERF_CALL
// clang-format on

const OperationRow* FindRow(std::string_view class_name) {
  const auto* row = std::ranges::find(kRows, class_name, &OperationRow::class_name);
  return row == std::end(kRows) ? nullptr : row;
}

Tensors CallRow(const OperationRow& row, const Tensors& operands, Config parameters,
                const Arguments& arguments) {
  if (!arguments.tensors.empty()) {
    throw Error(
        fmt::format("Its argument \"{}\" is a tensor, and Kerf takes only a constant there.",
                    arguments.tensors.begin()->first));
  }
  for (const std::string& name : arguments.names()) parameters.Set(name, arguments.values[name]);
  Given given(operands, parameters);
  Tensors results = row.call(given);
  given.options().RefuseOthers();
  return results;
}

}  // namespace

Tensors RecordAll(std::string_view class_name, const Tensors& operands, Config parameters,
                  const Arguments& arguments) {
  if (std::ranges::any_of(operands.Flatten(), As<Symbolic>)) {
    return Make<Operation>(class_name, std::move(parameters))
        ->Apply(operands, {.arguments = arguments});
  }
  return RunAtOnce([&] { return CallRow(*FindRow(class_name), operands, parameters, arguments); });
}

Tensor Record(std::string_view class_name, const Tensors& operands, Config parameters,
              const Arguments& arguments) {
  return RecordAll(class_name, operands, std::move(parameters), arguments).leaf();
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
  if (row_.argument.empty()) return {};
  return {std::string(row_.argument)};
}

Tensors Operation::Call(const Tensors& inputs, const Arguments& arguments) {
  // No op passes on a mask, not even one that has nothing to do.
  return CallRow(row_, inputs, parameters_, arguments).Map([](const Tensor& result) {
    return result.WithMask({});
  });
}

}  // namespace kerf::graph

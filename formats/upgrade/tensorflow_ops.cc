#include "formats/upgrade/tensorflow_ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "formats/upgrade/tensorflow_call.h"

namespace kerf::formats {
namespace {

using Call = TensorFlowCall;
using List = Config::List;
using Integers = std::vector<int64_t>;
// The operation that a row names, for the rules that serve several.
using Name = std::string_view;

constexpr std::string_view kUntranslatedPrefix = "tf.";

Config Slice(const Config& start, const Config& stop, const Config& step = nullptr) {
  return {{"class_name", "__slice__"},
          {"config", {{"start", start}, {"stop", stop}, {"step", step}}}};
}

Config Ellipsis() { return {{"class_name", "__ellipsis__"}, {"config", Config::Object()}}; }

// Arithmetic.

void Same(Call& call, Name name) { call.Emit(name, call.PositionalOperands()); }

void Identity(Call& call, Name /*name*/) {
  call.Take("shape");  // Of tf.ensure_shape.
  const Config dtype = call.Constant("dtype", nullptr);
  if (dtype.is_null()) {
    call.Emit("GetItem", {call.Operand("x"), Ellipsis()});
  } else {
    call.Apply("Cast", call.Operand("x"), {{"dtype", dtype}});
  }
}

void Typed(Call& call, Name name) {
  call.Only("optimize", true);
  call.Apply(name, call.Operand("x"), {{"dtype", call.Constant("dtype", nullptr)}});
}

void SquaredDifference(Call& call, Name /*name*/) {
  call.Apply("Square", call.Emit("Subtract", call.PositionalOperands()));
}

void AddN(Call& call, Name /*name*/) {
  const List terms = call.Operands("inputs");
  Config sum = terms.empty() ? Config(0) : terms[0];
  if (terms.size() < 2) call.Emit("Add", {sum, 0});
  for (size_t i = 1; i < terms.size(); ++i) sum = call.Emit("Add", {sum, terms[i]});
}

void BiasAdd(Call& call, Name name) {
  call.Only("data_format", "NHWC");
  Same(call, name);
}

void ClipByValue(Call& call, Name /*name*/) {
  const List x = call.PositionalOperands();
  call.Emit("Maximum", {call.Emit("Minimum", {x[0], x[2]}), x[1]});
}

void LeakyRelu(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"negative_slope", call.Constant("alpha", 0.2)}});
}

void Gelu(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"approximate", call.Flag("approximate")}});
}

void Silu(Call& call, Name name) {
  call.Only("beta", 1);
  Same(call, name);
}

void Softmax(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"axis", call.Constant("axis", -1)}});
}

void Matmul(Call& call, Name name) {
  const auto operand = [&](const std::string& side) {
    const Config x = call.Operand(side);
    const bool adjoint = call.Flag("adjoint_" + side);
    const bool swapped = call.Flag("transpose_" + side) || adjoint;
    return swapped ? call.Apply("Swapaxes", x, {{"axis1", -1}, {"axis2", -2}}) : x;
  };
  call.Emit(name, {operand("a"), operand("b")});
}

void Tensordot(Call& call, Name name) {
  call.Emit(name, call.PositionalOperands(), {{"axes", call.Constant("axes")}});
}

void Einsum(Call& call, Name name) {
  call.Emit(name, call.Operands("inputs"), {{"subscripts", call.Constant("equation")}});
}

// Reductions.

Config Extent(Call& call) {
  return {{"axis", call.Constant("axis", nullptr)}, {"keepdims", call.Flag("keepdims")}};
}

void Reduce(Call& call, Name name) { call.Apply(name, call.Operand("x"), Extent(call)); }

void Norm(Call& call, Name /*name*/) {
  const Config order = call.Constant("ord", "euclidean");
  const Config x = call.Operand("x");
  const Config extent = Extent(call);
  const bool is_vector = !extent["axis"].is_list();
  if (order == "euclidean" || order == "fro" || (order == 2 && is_vector)) {
    call.Apply("Sqrt", call.Apply("Sum", call.Apply("Square", x), extent));
  } else if (order == 1 && is_vector) {
    call.Apply("Sum", call.Apply("Absolute", x), extent);
  } else {
    throw Error(fmt::format("Kerf does not translate its argument \"ord\" = {}.", order.ToJson()));
  }
}

void L2Normalize(Call& call, Name /*name*/) {
  const Config x = call.Operand("x");
  const Config squares = call.Apply("Sum", call.Apply("Square", x),
                                    {{"axis", call.Constant("axis", nullptr)}, {"keepdims", true}});
  const Config bounded = call.Emit("Maximum", {squares, call.Constant("epsilon", 1e-12)});
  call.Emit("Multiply", {x, call.Apply("Rsqrt", bounded)});
}

void ArgExtreme(Call& call, Name name) {
  call.Take("output_type");  // Keras's indices are int32.
  call.Apply(name, call.Operand("x"), {{"axis", call.Constant("axis", 0)}});
}

void TopK(Call& call, Name name) {
  for (const Name idle : Words("sorted index_type Tk")) call.Take(idle);
  call.Apply(name, call.Operand("x"), {{"k", call.Constant("k", 1)}});
}

void Cumsum(Call& call, Name name) {
  const Config axis = {{"axis", call.Constant("axis", 0)}};
  const bool reverse = call.Flag("reverse");
  const Config x = call.Operand("x");
  Config sums = call.Apply(name, reverse ? call.Apply("Flip", x, axis) : x, axis);
  if (reverse) sums = call.Apply("Flip", sums, axis);
  if (call.Flag("exclusive")) call.Emit("Subtract", {sums, x});
}

// Shapes.

const Config& FirstInputOf(const Config& layer) {
  static const Config none;
  const Config& nodes = layer["inbound_nodes"];
  return nodes.size() == 1 ? nodes[size_t{0}]["args"][size_t{0}] : none;
}

// Whether `size` is tf.shape(y)[0], for a y from which layers alone, which keep the batch, lead to
// x.
bool IsBatchSizeOf(const Call& call, const Config& size, const Config& x) {
  const Config* item = call.ProducerOf(size);
  if (item == nullptr || ClassOf(*item) != "GetItem" ||
      AsList((*item)["inbound_nodes"][size_t{0}]["args"][1]) != List(1, 0)) {
    return false;
  }
  const Config* shape = call.ProducerOf(FirstInputOf(*item));
  if (shape == nullptr || !IsOneOf(ClassOf(*shape), "tf.shape tf.compat.v1.shape tf.Shape")) {
    return false;
  }
  const Config* later = nullptr;
  for (const Config* tensor = &x; *tensor != FirstInputOf(*shape); tensor = &FirstInputOf(*later)) {
    const Config* producer = call.ProducerOf(*tensor);
    if (producer == nullptr || (later != nullptr && producer >= later) || IsOperation(*producer) ||
        IsUntranslated(*producer) || ClassOf(*producer) == "Lambda") {
      return false;
    }
    later = producer;
  }
  return true;
}

// Keras 3 cannot compute a size, but it can infer one.
void Reshape(Call& call, Name name) {
  const Config x = call.Operand("x");
  Config shape = call.Take("shape");
  if (const Config* stack = call.ProducerOf(shape);
      stack != nullptr && ClassOf(*stack) == "Stack") {
    shape = FirstInputOf(*stack);
  }
  List sizes = AsList(shape);
  const auto is_free = [](const Config& size) { return !size.is_integer() || size == -1; };
  const auto free_count = std::ranges::count_if(sizes, is_free);
  if (free_count == 2 && IsBatchSizeOf(call, sizes[0], x)) {
    std::ranges::replace_if(sizes, is_free, Config(-1));
    call.ApplyLayer(name, x, {{"target_shape", List(sizes.begin() + 1, sizes.end())}});
  } else if (free_count <= 1 && !IsTensor(shape)) {
    std::ranges::replace_if(sizes, is_free, Config(-1));
    call.Apply(name, x, {{"newshape", sizes}});
  } else {
    throw Error("Its argument \"shape\" is computed, and must be a constant but for one size.");
  }
}

void AlongAxis(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"axis", call.Constant("axis", nullptr)}});
}

void Transpose(Call& call, Name name) {
  call.Take("conjugate");
  call.Apply(name, call.Operand("x"), {{"axes", call.Constant("perm", nullptr)}});
}

void MatrixTranspose(Call& call, Name name) {
  call.Take("conjugate");
  call.Apply(name, call.Operand("x"), {{"axis1", -1}, {"axis2", -2}});
}

void Join(Call& call, Name name) {
  call.Apply(name, call.Operands("values"), {{"axis", call.Constant("axis", 0)}});
}

void Split(Call& call, Name name) {
  const Config count = call.Constant("num_split", nullptr);
  Config parts = call.Constant("num_or_size_splits", count);
  call.Take("num");
  if (parts.is_list()) {
    Integers ends = parts.As<Integers>();
    if (!ends.empty()) ends.pop_back();
    if (std::ranges::count(ends, -1) > 0) throw Error("Only the last of its sizes may be -1.");
    for (size_t i = 1; i < ends.size(); ++i) ends[i] += ends[i - 1];
    parts = ends;
  }
  call.Apply(name, call.Operand("x"),
             {{"indices_or_sections", parts}, {"axis", call.Constant("axis", 0)}});
}

void Unstack(Call& call, Name name) {
  call.Apply(name, call.Operand("x"),
             {{"num", call.Constant("num", nullptr)}, {"axis", call.Constant("axis", 0)}});
}

void Tile(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"repeats", call.Constant("multiples")}});
}

void Repeat(Call& call, Name name) {
  call.Apply(name, call.Operand("x"),
             {{"repeats", call.Constant("repeats")}, {"axis", call.Constant("axis", nullptr)}});
}

void Roll(Call& call, Name name) {
  call.Apply(name, call.Operand("x"),
             {{"shift", call.Constant("shift")}, {"axis", call.Constant("axis")}});
}

void BroadcastTo(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"shape", call.Constant("shape")}});
}

std::string Lowered(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return text;
}

void Pad(Call& call, Name name) {
  const std::string mode = Lowered(call.Constant("mode", "constant").As<std::string>());
  List operands(1, call.Operand("x"));
  const Config value = call.Constant("constant_values", 0);
  if (mode == "constant") operands.push_back(value);
  call.Emit(name, operands, {{"pad_width", call.Constant("paddings")}, {"mode", mode}});
}

// Indexing.

Config Index(const Config& index) {
  if (index["class_name"] == "__ellipsis__") return Ellipsis();
  if (index.is_list()) throw Error("Its argument \"slice_spec\" has a list for an index.");
  const Config& range = index["class_name"] == "__slice__" ? index["config"] : index;
  return range.is_object() ? Slice(range["start"], range["stop"], range["step"]) : index;
}

void GetItem(Call& call, Name name) {
  List key = AsList(call.Constant("slice_spec", nullptr));
  for (Config& index : key) index = Index(index);
  call.Emit(name, {call.Operand("x"), key});
}

void SliceBySize(Call& call, Name name) {
  const Integers begin = call.Constant("begin").As<Integers>();
  const Config size = call.Constant("size");
  List key;
  for (size_t i = 0; i < begin.size(); ++i) {
    key.push_back(Slice(begin[i], size[i] == -1 ? Config() : begin[i] + size[i].As<int>()));
  }
  call.Emit(name, {call.Operand("x"), key});
}

void StridedSlice(Call& call, Name name) {
  const Config begin = call.Constant("begin");
  const Config end = call.Constant("end");
  const Config strides = call.Constant("strides", List(begin.size(), 1));
  Config masks;
  for (const std::string_view kind : Words("begin end ellipsis new_axis shrink_axis")) {
    masks.Set(kind, call.Constant(fmt::format("{}_mask", kind), 0));
  }
  List key;
  for (size_t i = 0; i < begin.size(); ++i) {
    const auto has = [&](Name mask) { return i < 63 && (masks.Get<int64_t>(mask) >> i & 1) != 0; };
    if (has("ellipsis")) {
      key.push_back(Ellipsis());
    } else if (has("new_axis") || has("shrink_axis")) {
      key.push_back(has("new_axis") ? Config() : begin[i]);
    } else {
      key.push_back(
          Slice(has("begin") ? Config() : begin[i], has("end") ? Config() : end[i], strides[i]));
    }
  }
  call.Emit(name, {call.Operand("x"), key});
}

void Gather(Call& call, Name name) {
  call.Only("batch_dims", 0);
  call.Emit(name, {call.Operand("x"), call.Operand("indices")},
            {{"axis", call.Constant("axis", 0)}});
}

void OneHot(Call& call, Name name) {
  const Config on = call.Constant("on_value", 1.0);
  const Config off = call.Constant("off_value", 0.0);
  const Config dtype = call.Constant("dtype", on.is_integer() ? "int32" : "float32");
  const bool is_plain = on == 1 && off == 0;
  const Config hot = call.Apply(name, call.Operand("x"),
                                {{"num_classes", call.Constant("depth")},
                                 {"axis", call.Constant("axis", -1)},
                                 {"dtype", is_plain ? dtype : "bool"}});
  if (!is_plain) call.Apply("Cast", call.Emit("Where", {hot, on, off}), {{"dtype", dtype}});
}

// Images.

std::string DataFormat(Call& call) {
  const Config format = call.Constant("data_format", "NHWC");
  return format.As<std::string>().starts_with("NC") ? "channels_first" : "channels_last";
}

// Keras and TensorFlow order the channels alike only when they come last.
void MoveBlocks(Call& call, Name name) {
  const bool first = DataFormat(call) == "channels_first";
  Config x = call.Operand("x");
  if (first) x = call.Apply("Transpose", x, {{"axes", List{0, 2, 3, 1}}});
  x = call.Apply(name, x, {{"block_size", call.Constant("block_size")}});
  if (first) call.Apply("Transpose", x, {{"axes", List{0, 3, 1, 2}}});
}

// A window is given for one axis, for the two of an image, or for all four.
void Pool(Call& call, Name name) {
  call.Only("data_format", "NHWC");
  const auto window = [&](Name argument) {
    const List sizes = AsList(call.Constant(argument));
    if (sizes.size() == 1) return List(2, sizes[0]);
    if (sizes.size() == 2) return sizes;
    if (sizes.size() == 4 && sizes[0] == 1 && sizes[3] == 1) return List{sizes[1], sizes[2]};
    throw Error(fmt::format("Its argument \"{}\" is not a window on an image.", argument));
  };
  call.ApplyLayer(name, call.Operand("x"),
                  {{"pool_size", window("ksize")},
                   {"strides", window("strides")},
                   {"padding", Lowered(call.Constant("padding").As<std::string>())}});
}

void ResizeBy(Call& call, const Config& method) {
  const Config size = call.Constant("size");
  call.ApplyLayer("Resizing", call.Operand("x"),
                  {{"height", size[size_t{0}]}, {"width", size[1]}, {"interpolation", method}});
}

void Resize(Call& call, Name /*name*/) {
  call.Only("antialias", false);
  call.Only("preserve_aspect_ratio", false);
  ResizeBy(call, call.Constant("method", "bilinear"));
}

void RawResize(Call& call, Name method) {
  call.Only("align_corners", false);
  if (!call.Flag("half_pixel_centers")) throw Error("Its \"half_pixel_centers\" is false.");
  ResizeBy(call, method);
}

struct Row {
  // Functions by their last name. One with a capital is a raw op.
  std::string_view functions;
  std::string_view operation;
  // As the raw op orders its inputs. A function's first is the same, and others come by keyword.
  std::string_view parameters = "x";
  void (*rule)(Call&, Name) = Same;
};

// clang-format off
constexpr Row kRows[] = {
  {"identity convert_to_tensor ensure_shape Identity", "", "x", Identity},
  {"cast Cast",                          "Cast",         "x", Typed},
  {"zeros_like ZerosLike",               "ZerosLike",    "x", Typed},
  {"ones_like OnesLike",                 "OnesLike",     "x", Typed},
  {"stop_gradient StopGradient",         "StopGradient"},

  {"abs Abs",                            "Absolute"},
  {"negative Neg",                       "Negative"},
  {"sign Sign",                          "Sign"},
  {"floor Floor",                        "Floor"},
  {"ceil Ceil",                          "Ceil"},
  {"round rint Round Rint",              "Round"},
  {"square Square",                      "Square"},
  {"sqrt Sqrt",                          "Sqrt"},
  {"rsqrt Rsqrt",                        "Rsqrt"},
  {"reciprocal Reciprocal",              "Reciprocal"},
  {"exp Exp",                            "Exp"},
  {"expm1 Expm1",                        "Expm1"},
  {"log Log",                            "Log"},
  {"log1p Log1p",                        "Log1p"},
  {"sin Sin",                            "Sin"},
  {"cos Cos",                            "Cos"},
  {"tan Tan",                            "Tan"},
  {"sinh Sinh",                          "Sinh"},
  {"cosh Cosh",                          "Cosh"},
  {"tanh Tanh",                          "Tanh"},
  {"erf Erf",                            "Erf"},
  {"is_nan IsNan",                       "Isnan"},
  {"is_inf IsInf",                       "Isinf"},
  {"is_finite IsFinite",                 "Isfinite"},
  {"logical_not LogicalNot",             "LogicalNot"},

  {"add Add AddV2",                      "Add",          "x y"},
  {"subtract Sub",                       "Subtract",     "x y"},
  {"multiply Mul",                       "Multiply",     "x y"},
  {"scalar_mul",                         "Multiply",     "scalar x"},
  {"divide truediv realdiv RealDiv",     "TrueDivide",   "x y"},
  {"floordiv floor_div FloorDiv",        "FloorDivide",  "x y"},
  {"divide_no_nan div_no_nan DivNoNan",  "DivideNoNan",  "x y"},
  {"floormod mod FloorMod",              "Mod",          "x y"},
  {"pow Pow",                            "Power",        "x y"},
  {"atan2 Atan2",                        "Arctan2",      "y x"},
  {"maximum Maximum",                    "Maximum",      "x y"},
  {"minimum Minimum",                    "Minimum",      "x y"},
  {"equal Equal",                        "Equal",        "x y"},
  {"eq",                                 "Equal",        "self other"},
  {"not_equal NotEqual",                 "NotEqual",     "x y"},
  {"ne",                                 "NotEqual",     "self other"},
  {"less Less",                          "Less",         "x y"},
  {"less_equal LessEqual",               "LessEqual",    "x y"},
  {"greater Greater",                    "Greater",      "x y"},
  {"greater_equal GreaterEqual",         "GreaterEqual", "x y"},
  {"logical_and LogicalAnd",             "LogicalAnd",   "x y"},
  {"logical_or LogicalOr",               "LogicalOr",    "x y"},
  {"logical_xor",                        "LogicalXor",   "x y"},
  {"where where_v2 SelectV2",            "Where",        "condition x y"},
  {"bias_add BiasAdd",                   "Add",          "value bias", BiasAdd},
  {"add_n AddN",                         "",             "inputs*", AddN},
  {"squared_difference SquaredDifference", "",           "x y", SquaredDifference},
  {"clip_by_value ClipByValue",          "",             "t clip_value_min clip_value_max", ClipByValue},
  {"matmul MatMul BatchMatMul BatchMatMulV2", "Matmul",  "a b", Matmul},
  {"tensordot",                          "Tensordot",    "a b", Tensordot},
  {"Einsum",                             "Einsum",       "inputs*", Einsum},

  {"relu Relu",                          "Relu"},
  {"relu6 Relu6",                        "Relu6"},
  {"elu Elu",                            "Elu"},
  {"selu Selu",                          "Selu"},
  {"sigmoid Sigmoid",                    "Sigmoid"},
  {"log_sigmoid",                        "LogSigmoid"},
  {"softplus Softplus",                  "Softplus"},
  {"softsign Softsign",                  "Softsign"},
  {"leaky_relu LeakyRelu",               "LeakyRelu",    "x", LeakyRelu},
  {"gelu",                               "Gelu",         "x", Gelu},
  {"silu swish",                         "Silu",         "x", Silu},
  {"softmax Softmax",                    "Softmax",      "x", Softmax},
  {"log_softmax LogSoftmax",             "LogSoftmax",   "x", Softmax},

  {"reduce_sum Sum",                     "Sum",          "x axis", Reduce},
  {"reduce_prod Prod",                   "Prod",         "x axis", Reduce},
  {"reduce_mean Mean",                   "Mean",         "x axis", Reduce},
  {"reduce_max Max",                     "Max",          "x axis", Reduce},
  {"reduce_min Min",                     "Min",          "x axis", Reduce},
  {"reduce_any Any",                     "Any",          "x axis", Reduce},
  {"reduce_all All",                     "All",          "x axis", Reduce},
  {"reduce_variance",                    "Var",          "x", Reduce},
  {"reduce_std",                         "Std",          "x", Reduce},
  {"reduce_logsumexp",                   "Logsumexp",    "x", Reduce},
  {"norm reduce_euclidean_norm",         "",             "x", Norm},
  {"l2_normalize",                       "",             "x", L2Normalize},
  {"argmax ArgMax",                      "Argmax",       "x axis", ArgExtreme},
  {"argmin ArgMin",                      "Argmin",       "x axis", ArgExtreme},
  {"top_k TopKV2",                       "TopK",         "x k", TopK},
  {"cumsum Cumsum",                      "Cumsum",       "x axis", Cumsum},

  {"reshape Reshape",                    "Reshape",      "x shape", Reshape},
  {"expand_dims ExpandDims",             "ExpandDims",   "x axis", AlongAxis},
  {"squeeze Squeeze",                    "Squeeze",      "x", AlongAxis},
  {"reverse ReverseV2",                  "Flip",         "x axis", AlongAxis},
  {"transpose Transpose",                "Transpose",    "x perm", Transpose},
  {"matrix_transpose",                   "Swapaxes",     "x", MatrixTranspose},
  {"concat ConcatV2",                    "Concatenate",  "values* axis", Join},
  {"stack Pack",                         "Stack",        "values*", Join},
  {"split SplitV",                       "Split",        "x num_or_size_splits axis", Split},
  {"Split",                              "Split",        "axis x", Split},
  {"unstack Unpack",                     "Unstack",      "x", Unstack},
  {"tile Tile",                          "Tile",         "x multiples", Tile},
  {"repeat",                             "Repeat",       "x", Repeat},
  {"roll Roll",                          "Roll",         "x shift axis", Roll},
  {"broadcast_to BroadcastTo",           "BroadcastTo",  "x shape", BroadcastTo},
  {"pad Pad PadV2 MirrorPad",            "Pad",          "x paddings constant_values", Pad},

  {"getitem",                            "GetItem",      "x", GetItem},
  {"slice Slice",                        "GetItem",      "x begin size", SliceBySize},
  {"strided_slice StridedSlice",         "GetItem",      "x begin end strides", StridedSlice},
  {"gather GatherV2",                    "Take",         "x indices axis", Gather},
  {"one_hot OneHot",                     "OneHot",       "x depth on_value off_value", OneHot},

  {"depth_to_space DepthToSpace",        "DepthToSpace", "x", MoveBlocks},
  {"space_to_depth SpaceToDepth",        "SpaceToDepth", "x", MoveBlocks},
  {"max_pool max_pool2d MaxPool",        "MaxPooling2D", "x", Pool},
  {"avg_pool avg_pool2d AvgPool",        "AveragePooling2D", "x", Pool},
  {"image.resize",                       "",             "x", Resize},
  {"ResizeBilinear",                     "bilinear",     "x size", RawResize},
  {"ResizeNearestNeighbor",              "nearest",      "x size", RawResize},
};
// clang-format on

const Row* FindRow(std::string_view function) {
  // These two mean something else than their namesakes of TensorFlow 2.
  if (IsOneOf(function, "compat.v1.where compat.v1.image.resize")) return nullptr;
  for (const std::string_view prefix : Words("compat.v1. math. nn. linalg. __operators__.")) {
    if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
  }
  for (const Row& row : kRows) {
    if (IsOneOf(function, row.functions)) return &row;
  }
  return nullptr;
}

}  // namespace

bool IsTensorFlowOp(const Config& layer) {
  return IsOneOf(ClassOf(layer), "TFOpLambda SlicingOpLambda TensorFlowOpLayer");
}

bool IsUntranslated(const Config& layer) { return ClassOf(layer).starts_with(kUntranslatedPrefix); }

void TranslateTensorFlowOp(const Config& layer, const std::function<std::string()>& fresh_name,
                           Config::List& layers, Warnings& warnings) {
  const std::string name = NameOf(layer);
  const std::string function = Call::FunctionOf(layer);
  if (const Row* row = FindRow(function)) {
    const size_t count = layers.size();
    try {
      Call call(layer, row->parameters, fresh_name, layers);
      row->rule(call, row->operation);
      call.CheckAllUsed();
      layers.back().Set("name", name);
      OptionsOf(layers.back()).Set("name", name);
      return;
    } catch (const Error& cause) {
      layers.resize(count);
      warnings.push_back(fmt::format("Layer \"{}\" (tf.{}) has no equal in Keras 3. {}", name,
                                     function, cause.what()));
    }
  }
  layers.push_back({{"class_name", fmt::format("{}{}", kUntranslatedPrefix, function)},
                    {"config", {{"name", name}}},
                    {"name", name},
                    {"inbound_nodes", layer["inbound_nodes"]}});
}

}  // namespace kerf::formats

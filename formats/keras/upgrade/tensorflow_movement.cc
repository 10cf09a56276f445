// The rules for TensorFlow's ops on shapes, indices and images.
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "formats/keras/upgrade/tensorflow_call.h"
#include "formats/keras/upgrade/tensorflow_ops.h"

namespace kerf::formats {
namespace {

using Call = TensorFlowCall;
using List = Config::List;
using Integers = std::vector<int64_t>;
using Name = std::string_view;

Config Slice(const Config& start, const Config& stop, const Config& step = nullptr) {
  return {{"class_name", "__slice__"},
          {"config", {{"start", start}, {"stop", stop}, {"step", step}}}};
}

Config Ellipsis() { return {{"class_name", "__ellipsis__"}, {"config", Config::Object()}}; }

// Of 32 bits each, as in TensorFlow, so that their sums cannot overflow.
Integers AsSizes(const Config& list) {
  const auto sizes = list.As<std::vector<int32_t>>();
  return {sizes.begin(), sizes.end()};
}

// Shapes.

void Identity(Call& call, Name name) {
  call.Take("shape");  // Of tf.ensure_shape.
  call.Apply(name, call.Operand("x"), {{"dtype", call.Constant("dtype", nullptr)}});
}

const Config& FirstInputOf(const Config& layer) {
  static const Config none;
  const Config& nodes = layer["inbound_nodes"];
  return nodes.size() == 1 ? nodes[size_t{0}]["args"][size_t{0}] : none;
}

// The y of a `size` that is tf.shape(y)[index], or else null.
const Config* MeasuredBy(const Call& call, const Config& size, const Config& index) {
  const Config* item = call.ProducerOf(size);
  if (item == nullptr || ClassOf(*item) != "GetItem" ||
      AsList((*item)["inbound_nodes"][size_t{0}]["args"][1]) != List(1, index)) {
    return nullptr;
  }
  const Config* shape = call.ProducerOf(FirstInputOf(*item));
  const bool is_shape =
      shape != nullptr && IsOneOf(ClassOf(*shape), "tf.shape tf.compat.v1.shape tf.Shape");
  return is_shape ? &FirstInputOf(*shape) : nullptr;
}

// The sizes one by one, if tf.stack has made a tensor of them.
Config Unstacked(const Call& call, const Config& sizes) {
  const Config* stack = call.ProducerOf(sizes);
  return stack != nullptr && ClassOf(*stack) == "Stack" ? FirstInputOf(*stack) : sizes;
}

// Whether `size` is tf.shape(y)[0], for a y from which layers alone, which keep the batch, lead to
// x.
bool IsBatchSizeOf(const Call& call, const Config& size, const Config& x) {
  const Config* measured = MeasuredBy(call, size, 0);
  if (measured == nullptr) return false;
  const Config* later = nullptr;
  for (const Config* tensor = &x; *tensor != *measured; tensor = &FirstInputOf(*later)) {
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
  const Config shape = Unstacked(call, call.Take("shape"));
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
    Integers ends = AsSizes(parts);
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

void Pad(Call& call, Name name) {
  const std::string mode =
      absl::AsciiStrToLower(call.Constant("mode", "constant").As<std::string>());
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
  const Integers begin = AsSizes(call.Constant("begin"));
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
List Window(Call& call, Name argument) {
  List sizes = AsList(call.Constant(argument, 1));
  if (sizes.size() == 1) return List(2, sizes[0]);
  if (sizes.size() == 2) return sizes;
  if (sizes.size() == 4 && sizes[0] == 1 && sizes[3] == 1) return {sizes[1], sizes[2]};
  throw Error(fmt::format("Its argument \"{}\" is not a window on an image.", argument));
}

std::string Padding(Call& call) {
  return absl::AsciiStrToLower(call.Constant("padding", "VALID").As<std::string>());
}

void Pool(Call& call, Name name) {
  call.Only("data_format", "NHWC");
  call.ApplyLayer(name, call.Operand("x"),
                  {{"pool_size", Window(call, "ksize")},
                   {"strides", Window(call, "strides")},
                   {"padding", Padding(call)}});
}

void Convolve(Call& call, Name name) {
  call.Only("data_format", "NHWC");
  call.Emit(name, call.PositionalOperands(),
            {{"strides", Window(call, "strides")},
             {"padding", Padding(call)},
             {"dilation_rate", Window(call, "dilations")}});
}

void ExtractPatches(Call& call, Name name) {
  call.Apply(name, call.Operand("x"),
             {{"size", Window(call, "sizes")},
              {"strides", Window(call, "strides")},
              {"padding", Padding(call)},
              {"dilation_rate", Window(call, "rates")}});
}

template <int kAxis>
void FlipImages(Call& call, Name name) {
  call.Apply(name, call.Operand("x"), {{"axis", kAxis}});
}

// The images whose height and width `size` is, or else null.
Config ImagesOfSize(const Call& call, const Config& size) {
  if (const Config* images = MeasuredBy(call, size, Slice(1, 3))) return *images;
  const List sides = AsList(Unstacked(call, size));
  if (sides.size() != 2) return {};
  const Config *tall = MeasuredBy(call, sides[0], 1), *wide = MeasuredBy(call, sides[1], 2);
  return tall != nullptr && wide != nullptr && *tall == *wide ? *tall : Config();
}

void ResizeBy(Call& call, const Config& method) {
  const Config size = call.Take("size");
  if (const Config images = ImagesOfSize(call, size); !images.is_null()) {
    call.Emit("ResizeLike", {call.Operand("x"), images},
              {{"interpolation", method}, {"antialias", call.Flag("antialias")}});
    return;
  }
  if (const List sides = AsList(size);
      sides.size() != 2 || !std::ranges::all_of(sides, &Config::is_integer))
    throw Error("Its argument \"size\" must be a constant, or the height and width of a tensor.");
  // TensorFlow interpolates integers to floats, which the layer would round.
  Config x = call.Operand("x");
  if (method != "nearest") x = call.ApplyLayer("Rescaling", x, UnitScale());
  call.ApplyLayer("Resizing", x,
                  {{"height", size[size_t{0}]},
                   {"width", size[1]},
                   {"interpolation", method},
                   {"antialias", call.Flag("antialias")}});
}

void Resize(Call& call, Name /*name*/) {
  call.Only("preserve_aspect_ratio", false);
  ResizeBy(call, call.Constant("method", "bilinear"));
}

void RawResize(Call& call, Name method) {
  call.Only("align_corners", false);
  if (!call.Flag("half_pixel_centers")) throw Error("Its \"half_pixel_centers\" is false.");
  ResizeBy(call, method);
}

// clang-format off
constexpr TensorFlowRule kRules[] = {
  {"identity convert_to_tensor ensure_shape Identity", "Array", "x", Identity},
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
  {"convolution conv2d Conv2D",          "Conv",         "x filters", Convolve},
  {"depthwise_conv2d DepthwiseConv2dNative", "DepthwiseConv", "x filters", Convolve},
  {"image.extract_patches ExtractImagePatches", "ExtractPatches", "x", ExtractPatches},
  {"image.rgb_to_grayscale",             "RGBToGrayscale"},
  {"image.flip_up_down",                 "Flip",         "x", FlipImages<-3>},
  {"image.flip_left_right",              "Flip",         "x", FlipImages<-2>},
};
// clang-format on

}  // namespace

std::span<const TensorFlowRule> MovementRules() { return kRules; }

}  // namespace kerf::formats

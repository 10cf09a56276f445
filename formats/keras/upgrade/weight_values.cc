#include "formats/keras/upgrade/weight_values.h"

#include <cstring>
#include <functional>

#include "formats/keras/upgrade/layer_options.h"

namespace kerf::formats {
namespace {

// The old hard_sigmoid is Keras 3's of this many times its argument: 0.2x is 1.2x / 6.
constexpr double kHardSigmoidGain = 1.2;

// An array of this shape, each of whose elements is the one of `source` at the sum of `start` and
// the index times `strides`.
Array Gather(const Array& source, const Shape& shape, const Shape& strides, int64_t start = 0) {
  Array result = Array::Uninitialized(shape, source.dtype());
  const size_t size = ByteSize(source.dtype());
  Shape index(shape.size(), 0);
  for (int64_t to = 0, from = start; to < result.size(); ++to) {
    std::memcpy(result.bytes() + to * size, source.bytes() + from * size, size);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
  return result;
}

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Array Transpose(const Array& array, const std::vector<int>& axes) {
  const Shape old_strides = StridesOf(array.shape());
  Shape shape, strides;
  for (const int axis : axes) {
    shape.push_back(array.shape()[axis]);
    strides.push_back(old_strides[axis]);
  }
  return Gather(array, shape, strides);
}

Array FlipSpatialAxes(const Array& kernel) {
  Shape strides = StridesOf(kernel.shape());
  int64_t start = 0;
  for (int axis = 0; axis + 2 < kernel.rank(); ++axis) {
    start += (kernel.shape()[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  return Gather(kernel, kernel.shape(), strides, start);
}

// Replaces each element by update(its position, its value).
Array Map(const Array& array, const std::function<double(int64_t, double)>& update) {
  std::vector<double> values = array.ToVector<double>();
  for (int64_t i = 0; i < array.size(); ++i) values[i] = update(i, values[i]);
  return Array(array.shape(), values).AsType(ComputedAs(array.dtype()));
}

int GateCount(const LayerTree& layer) {
  if (IsOneOf(layer.class_name, "LSTMCell ConvLSTMCell")) return 4;
  return layer.class_name == "GRUCell" ? 3 : 1;
}

// Keras 1 has (kernel, recurrent kernel, bias) for each gate, and orders an LSTM's i, c, f, o.
bool JoinGates(int gates, std::vector<Array>& arrays) {
  if (gates == 1 || std::ssize(arrays) != 3 * int64_t{gates}) return false;
  const std::vector<int> order = gates == 4 ? std::vector{0, 2, 1, 3} : std::vector{0, 1, 2};
  std::vector<Array> joined;
  for (size_t kind = 0; kind < 3; ++kind) {
    Shape shape = arrays[kind].shape();
    for (size_t i = kind; i < arrays.size(); i += 3) {
      if (shape.empty() || arrays[i].shape() != shape) return false;
    }
    const int64_t width = shape.back();
    shape.back() *= gates;
    joined.push_back(Map(Array::Zeros(shape, arrays[kind].dtype()), [&](int64_t i, double) {
      const size_t gate = order[i / width % gates];
      return arrays[3 * gate + kind].At(i / shape.back() * width + i % width);
    }));
  }
  arrays = std::move(joined);
  return true;
}

// cuDNN has two biases for each gate, and stores each gate's block of a kernel as (units, inputs).
bool ConvertCuDnn(int gates, int64_t units, std::vector<Array>& arrays) {
  const int64_t width = gates * units;
  const auto is_kernel = [&](const Array& x) { return x.rank() == 2 && x.shape()[1] == width; };
  if (gates == 1 || arrays.size() != 3 || !is_kernel(arrays[0]) || !is_kernel(arrays[1]) ||
      arrays[2].shape() != Shape{2 * width}) {
    return false;
  }
  for (size_t kind = 0; kind < 2; ++kind) {
    const Array stored = arrays[kind];
    arrays[kind] = Map(stored, [&](int64_t i, double) {
      const int64_t gate_start = i % width / units * units;
      const int64_t in_block = i % units * stored.shape()[0] + i / width;
      return stored.At(in_block / units * width + gate_start + in_block % units);
    });
  }
  const Array biases = arrays[2];
  arrays[2] = gates == 3 ? biases.Reshape({2, width})
                         : Map(biases.Rows(0, width), [&](int64_t i, double first) {
                             return first + biases.At(width + i);
                           });
  return true;
}

bool ConvertKeras1Kernel(const LayerTree& layer, Array& kernel) {
  const Config& options = *layer.options;
  const Shape shape = kernel.shape();
  if (layer.class_name == "Conv1D" && shape.size() == 4) {
    // It is (length, 1, in, out), or at first (out, in, length, 1).
    const bool is_late = shape[1] == 1 && options["filters"] == shape[3] &&
                         AsList(options["kernel_size"]) == Config::List(1, shape[0]);
    if (!is_late) kernel = Transpose(kernel, {2, 3, 1, 0});
    if (kernel.shape()[1] != 1) return false;
    kernel = kernel.Reshape({kernel.shape()[0], kernel.shape()[2], kernel.shape()[3]});
    return true;
  }
  const bool first = options["data_format"] == "channels_first";
  if (layer.class_name == "Conv2DTranspose" && shape.size() == 4) {
    kernel = first ? Transpose(kernel, {2, 3, 0, 1}) : Transpose(kernel, {0, 1, 3, 2});
    return true;
  }
  if (!first || shape.size() < 4 || options["filters"] != shape[0]) return false;
  if (layer.class_name == "Conv2D" && shape.size() == 4) {
    kernel = Transpose(kernel, {2, 3, 1, 0});
  } else if (layer.class_name == "Conv3D" && shape.size() == 5) {
    kernel = Transpose(kernel, {2, 3, 4, 1, 0});
  }
  return true;
}

// Multiplies the parts of a layer's arrays that make the argument of such an activation.
void ScaleWhatFeeds(const LayerTree& layer, bool (*is_meant)(const Config&), double gain,
                    std::vector<Array>& arrays) {
  const bool on_result = is_meant((*layer.options)["activation"]);
  const bool on_gates = is_meant((*layer.options)["recurrent_activation"]);
  if (layer.learned_count == 0 || (!on_result && !on_gates)) return;
  // The third block of both an LSTM's and a GRU's is the candidate, and the others are gates.
  const int gates = GateCount(layer);
  const bool is_separable = layer.class_name.starts_with("Separable");
  for (size_t kind = is_separable ? 1 : 0; kind < arrays.size(); ++kind) {
    if (arrays[kind].rank() == 0) continue;
    const int64_t width = arrays[kind].shape().back();
    arrays[kind] = Map(arrays[kind], [&](int64_t i, double value) {
      const bool is_result = gates == 1 || i % width * gates / width == 2;
      return (is_result ? on_result : on_gates) ? value * gain : value;
    });
  }
}

}  // namespace

size_t StoredCount(const LayerTree& layer, const Array& first) {
  const bool is_one_gate = first.rank() == 2 && (*layer.options)["units"] == first.shape()[1];
  return is_one_gate ? layer.learned_count * GateCount(layer) : layer.learned_count;
}

bool Relayout(const LayerTree& layer, const WeightsOrigin& origin, std::vector<Array>& arrays) {
  if (arrays.empty()) return false;
  if (IsOneOf(layer.class_name, "LSTMCell GRUCell")) {
    return JoinGates(GateCount(layer), arrays) ||
           ConvertCuDnn(GateCount(layer), layer.options->Get<int>("units"), arrays);
  }
  const bool converted = origin.is_keras1 && ConvertKeras1Kernel(layer, arrays[0]);
  // Theano convolves where the others correlate. Keras flipped depthwise kernels for it.
  if (!origin.is_theano ||
      !IsOneOf(layer.class_name, "Conv1D Conv2D Conv3D Conv2DTranspose ConvLSTMCell")) {
    return converted;
  }
  const size_t kernels =
      std::min<size_t>(layer.class_name == "ConvLSTMCell" ? 2 : 1, arrays.size());
  for (size_t i = 0; i < kernels; ++i) arrays[i] = FlipSpatialAxes(arrays[i]);
  return true;
}

void AmplifyHardSigmoids(const LayerTree& layer, std::vector<Array>& arrays) {
  const auto is_new = [](const Config& activation) { return activation == "hard_sigmoid"; };
  ScaleWhatFeeds(layer, is_new, kHardSigmoidGain, arrays);
}

void AttenuateHardSigmoids(const LayerTree& layer, std::vector<Array>& arrays) {
  ScaleWhatFeeds(layer, IsOldHardSigmoid, 1 / kHardSigmoidGain, arrays);
}

}  // namespace kerf::formats

// The table of ONNX's operators. A row reads one node's inputs and attributes, and gives its
// formula.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/onnx_file.h"
#include "kerf/base/error.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "onnx/known_values.h"

namespace kerf::onnx {

using TensorList = std::vector<Tensor>;

// A shape, an axis or the like depends on the values of the program's inputs at these positions.
struct ValuesNeeded : Error {
  ValuesNeeded(const std::string& message, std::vector<size_t> inputs)
      : Error(message), inputs(std::move(inputs)) {}

  std::vector<size_t> inputs;
};

// One node while it is traced. An attribute that is never asked for is refused.
class Node {
 public:
  using Caller = std::function<TensorList(const formats::OnnxGraph&, const TensorList&)>;

  Node(std::vector<Tensors> inputs, const formats::OnnxAttributes& attributes,
       const std::vector<std::string>& outputs, int64_t opset, KnownValues& known, Caller call);

  int64_t opset() const { return opset_; }
  size_t output_count() const { return outputs_.size(); }
  bool wants(size_t output) const { return output < outputs_.size() && !outputs_[output].empty(); }

  // Inputs. The first form throws Error for one that is left out, and the second gives no tensor.
  const Tensor& operator[](size_t input) const;
  Tensor optional(size_t input) const;
  TensorList from(size_t first) const;
  TensorList sequence(size_t input) const;

  // An input whose elements decide a shape. These may throw ValuesNeeded. Sizes that depend on
  // other
  // values are computed by the program, and must then not be negative.
  Sizes sizes(size_t input) const;
  Size size(size_t input) const;
  Array constant(size_t input) const;
  // Whether sizes(input) would be computed.
  bool is_computed(size_t input) const;
  KnownValues& known() const { return known_; }
  // Integers that are an input in later opsets, and an attribute in earlier ones. By default none.
  Ints ints(size_t input, std::string_view attribute);

  // Attributes. One without a fallback must be there.
  bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double number(std::string_view name, std::optional<double> fallback = {});
  std::string text(std::string_view name, std::optional<std::string> fallback = {});
  // One of the choices, by default the first.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Ints ints(std::string_view name) { return List<int64_t>(name); }
  std::vector<double> numbers(std::string_view name) { return List<double>(name); }
  std::vector<std::string> texts(std::string_view name) { return List<std::string>(name); }
  Array array(std::string_view name) { return Get<Array>(name); }
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  // An axis of the first input, counted from zero.
  int64_t axis(std::optional<int64_t> fallback = {});
  // For one that cannot change the result.
  void Ignore(std::string_view name) { read_.emplace(name); }

  // Traces the graph that an attribute holds, which may use any value in sight.
  TensorList Call(std::string_view name, const TensorList& arguments);

  void RefuseUnread() const;

 private:
  template <typename T>
  const T& Get(std::string_view name) {
    Ignore(name);
    const auto found = attributes_.find(name);
    const T* value = found != attributes_.end() ? std::get_if<T>(&found->second) : nullptr;
    if (value == nullptr) RefuseAttribute(name);
    return *value;
  }
  template <typename T>
  std::vector<T> List(std::string_view name) {
    return has(name) ? Get<std::vector<T>>(name) : std::vector<T>();
  }
  template <typename T>
  T One(std::string_view name, std::optional<T> fallback);
  [[noreturn]] static void RefuseAttribute(std::string_view name);
  // Throws ValuesNeeded if the input follows from small inputs of the program alone.
  void AskForValueOf(size_t input) const;

  std::vector<Tensors> inputs_;  // A list is a sequence.
  const formats::OnnxAttributes& attributes_;
  const std::vector<std::string>& outputs_;
  int64_t opset_;
  KnownValues& known_;
  Caller call_;
  std::set<std::string, std::less<>> read_;
};

// Throws Error with the complaint unless the condition holds.
void Require(bool condition, std::string_view complaint);

struct OperatorRow {
  std::string_view op;      // As in OnnxNode.
  Tensors (*trace)(Node&);  // One tensor, or a list with a tensor or a sequence for each output.
};

#define KERF_FORMULA(...) [](Node& x) -> Tensors { return __VA_ARGS__; }

// Null for one that Kerf lacks.
const OperatorRow* FindOperator(std::string_view op);

std::span<const OperatorRow> AttentionRows();
std::span<const OperatorRow> ControlFlowRows();
std::span<const OperatorRow> ElementwiseRows();
std::span<const OperatorRow> DetectionRows();
std::span<const OperatorRow> MicrosoftRows();
std::span<const OperatorRow> SamplingRows();
std::span<const OperatorRow> SequenceRows();
std::span<const OperatorRow> IndexingRows();
std::span<const OperatorRow> MakingRows();
std::span<const OperatorRow> MovementRows();
std::span<const OperatorRow> NormalizationRows();
std::span<const OperatorRow> ProductRows();
std::span<const OperatorRow> QuantizationRows();
std::span<const OperatorRow> RecurrentRows();
std::span<const OperatorRow> ReductionRows();
std::span<const OperatorRow> ResizeRows();
std::span<const OperatorRow> SignalRows();
std::span<const OperatorRow> WindowRows();

// What several rows are written in.

// x[..., index] on one axis.
Tensor Along(const Tensor& x, int64_t axis, const Index& index);
// A vector with the axes of size 1 that make it broadcast along an axis of a tensor of that rank.
Tensor OnAxis(const Tensor& vector, int64_t axis, int64_t rank);
// The largest element, and the rest of log(sum(exp(x))), with the axes kept. That keeps its digits
// however small it is.
std::pair<Tensor, Tensor> LogSumExpInParts(const Tensor& x, const Ints& axes);
// Keys's cubic filter, at a distance d.
Tensor CubicWeight(const Tensor& d, double a);
// With the pairs of its first `depth` elements on the last axis turned by these angles.
Tensor Rotated(const Tensor& heads, const Tensor& cos, const Tensor& sin, int64_t depth,
               bool is_interleaved);
// With the node's attributes. There may be no bias.
Tensor Convolved(Node& x, const Tensor& image, const Tensor& kernel, const Tensor& bias);
// The product of a float matrix, which is first rounded to bytes, and a quantized one.
Tensor DynamicProduct(const Tensor& x, const Tensor& codes, const Tensor& scale,
                      const Tensor& zero);
// In the type that a narrow float is computed in.
inline Tensor Wide(const Tensor& x) { return Cast(x, ComputedAs(x.dtype())); }

}  // namespace kerf::onnx

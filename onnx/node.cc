#include "onnx/node.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "tensor/promotion.h"

namespace kerf::onnx {

Node::Node(std::vector<Tensors> inputs, const formats::OnnxAttributes& attributes,
           const std::vector<std::string>& outputs, int64_t opset, KnownValues& known, Caller call)
    : inputs_(std::move(inputs)),
      attributes_(attributes),
      outputs_(outputs),
      opset_(opset),
      known_(known),
      call_(std::move(call)) {}

const Tensor& Node::operator[](size_t input) const {
  if (!optional(input)) throw Error(fmt::format("It lacks its input {}.", input));
  return inputs_[input].leaf();
}

Tensor Node::optional(size_t input) const {
  if (input >= inputs_.size()) return {};
  if (!inputs_[input].is_leaf())
    throw Error(
        fmt::format("Its input {} is a sequence, and Kerf takes only a tensor there.", input));
  return inputs_[input].leaf();
}

TensorList Node::sequence(size_t input) const {
  Require(input < inputs_.size() && inputs_[input].is_list(),
          fmt::format("Its input {} must be a sequence.", input));
  return inputs_[input].Flatten();
}

TensorList Node::from(size_t first) const {
  TensorList rest;
  for (size_t i = first; i < inputs_.size(); ++i) rest.push_back((*this)[i]);
  return rest;
}

void Node::AskForValueOf(size_t input) const {
  const std::vector<size_t> positions = known_.InputsBehind((*this)[input]);
  if (!positions.empty())
    throw ValuesNeeded(fmt::format("It needs the values of its input {}.", input), positions);
}

bool Node::is_computed(size_t input) const {
  if (known_.SizesIn((*this)[input])) return false;
  AskForValueOf(input);
  return true;
}

Sizes Node::sizes(size_t input) const {
  return is_computed(input) ? known_.ComputeSizesIn((*this)[input])
                            : known_.SizesIn((*this)[input]).value();
}

Size Node::size(size_t input) const {
  const Sizes all = sizes(input);
  Require(all.size() == 1, fmt::format("Its input {} must be one number.", input));
  return all[0];
}

Array Node::constant(size_t input) const {
  if (const std::optional<Array> numbers = known_.NumbersIn((*this)[input])) return *numbers;
  AskForValueOf(input);
  throw Error(fmt::format(
      "Its input {} must be known before the model runs. Make it a constant of the model.", input));
}

Ints Node::ints(size_t input, std::string_view attribute) {
  return optional(input) ? Ints(sizes(input).numbers()) : ints(attribute);
}

void Node::RefuseAttribute(std::string_view name) {
  throw Error(fmt::format("Its attribute {:?} is missing, or of the wrong kind.", name));
}

template <typename T>
T Node::One(std::string_view name, std::optional<T> fallback) {
  return fallback && !has(name) ? *fallback : Get<T>(name);
}

int64_t Node::integer(std::string_view name, std::optional<int64_t> fallback) {
  return One(name, fallback);
}
double Node::number(std::string_view name, std::optional<double> fallback) {
  return One(name, fallback);
}
std::string Node::text(std::string_view name, std::optional<std::string> fallback) {
  return One(name, std::move(fallback));
}

std::string Node::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string chosen = text(name, std::string(*choices.begin()));
  if (std::ranges::count(choices, chosen) > 0) return chosen;
  throw Error(fmt::format("Its attribute {:?} is {:?}, and Kerf implements only {}.", name, chosen,
                          fmt::join(choices.begin(), choices.end(), ", ")));
}

DType Node::dtype(std::string_view name, std::optional<DType> fallback) {
  return fallback && integer(name, 0) == 0 ? *fallback : formats::OnnxType(integer(name));
}

int64_t Node::axis(std::optional<int64_t> fallback) {
  return tensor::ResolveAxis(integer("axis", fallback), (*this)[0].rank());
}

TensorList Node::Call(std::string_view name, const TensorList& arguments) {
  return call_(*Get<std::shared_ptr<const formats::OnnxGraph>>(name), arguments);
}

void Node::RefuseUnread() const {
  for (const auto& [name, value] : attributes_) {
    if (!read_.contains(name))
      throw Error(fmt::format("Kerf does not implement its attribute {:?}.", name));
  }
}

void Require(bool condition, std::string_view complaint) {
  if (!condition) throw Error(std::string(complaint));
}

const OperatorRow* FindOperator(std::string_view op) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const OperatorRow*> all;
    for (const std::span rows :
         {AttentionRows(), ControlFlowRows(), DetectionRows(), MicrosoftRows(), SamplingRows(),
          SequenceRows(), ElementwiseRows(), IndexingRows(), MakingRows(), MovementRows(),
          NormalizationRows(), ProductRows(), QuantizationRows(), RecurrentRows(), ReductionRows(),
          ResizeRows(), SignalRows(), WindowRows()}) {
      for (const OperatorRow& row : rows) all[row.op] = &row;
    }
    return all;
  }();
  const auto found = by_name.find(op);
  return found != by_name.end() ? found->second : nullptr;
}

Tensor Along(const Tensor& x, int64_t axis, const Index& index) {
  std::vector<Index> indices(tensor::ResolveAxis(axis, x.rank()), kAll);
  indices.push_back(index);
  return GetItem(x, indices);
}

Tensor OnAxis(const Tensor& vector, int64_t axis, int64_t rank) {
  Sizes sizes(Shape(rank - tensor::ResolveAxis(axis, rank), 1));
  sizes[0] = vector.sizes().product();
  return Reshape(vector, sizes);
}

}  // namespace kerf::onnx

#include "onnx/writer/graph_builder.h"

#include <fmt/format.h>

#include <algorithm>

namespace kerf::onnx {
namespace {

formats::OnnxPort PortFor(const Name& name, const ir::Type& type) {
  formats::OnnxPort port = {name, type.dtype, type.shape};
  for (const ir::Dim& size : type.sizes()) port.size_names.push_back(size.symbol().value_or(""));
  return port;
}

}  // namespace

GraphBuilder GraphBuilder::Nested() const {
  GraphBuilder nested(shared_);
  nested.sizes_ = sizes_;
  return nested;
}

Name GraphBuilder::Reserve(const std::string& name) {
  Name free = name;
  while (free.empty() || !shared_->uses.emplace(free, 1).second)
    free = fmt::format("{}_{}", name, shared_->uses[name]++);
  return free;
}

Name GraphBuilder::AddInput(const std::string& name, const ir::Type& type) {
  Name input = graph_.inputs.emplace_back(PortFor(Reserve(name), type)).name;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    const ir::Dim size = type.sizes()[axis];
    if (size.symbol() && !sizes_.contains(ToString(size)))
      Define(size, Add("Shape", {input}, {{"start", axis}, {"end", axis + 1}}));
  }
  return input;
}

void GraphBuilder::AddOutput(const Name& reserved, const Name& value, const ir::Type& type) {
  graph_.nodes.push_back({reserved, "Identity", {value}, {reserved}});
  graph_.outputs.push_back(PortFor(reserved, type));
}

formats::OnnxGraph GraphBuilder::Finish() {
  if (!is_nested_) {
    graph_.initializers = std::move(shared_->initializers);
    graph_.nibbles = std::move(shared_->nibbles);
  }
  RemoveUnused(graph_);
  return std::move(graph_);
}

Names GraphBuilder::Add(size_t count, const std::string& op, const Names& inputs,
                        const formats::OnnxAttributes& attributes) {
  Names outputs;
  while (outputs.size() < count) outputs.push_back(Reserve(shared_->scope + '/' + op));
  graph_.nodes.push_back({outputs[0], op, inputs, outputs, attributes});
  return outputs;
}

Name GraphBuilder::Constant(const Array& value, const std::string& name, bool trains) {
  constexpr size_t kMostSharedBytes = 64;
  const auto add = [&] {
    Name own = Reserve(name.empty() ? "constant" : name);
    shared_->initializers.emplace(own, value);
    if (!trains && IsFloat(value.dtype()) && value.rank() > 0) shared_->file.frozen.insert(own);
    return own;
  };
  if (!name.empty() || value.byte_size() > kMostSharedBytes) return add();
  const std::string_view bytes(reinterpret_cast<const char*>(value.bytes()), value.byte_size());
  Name& known = shared_->small_constants[fmt::format("{}{}{}", DTypeName(value.dtype()),
                                                     ShapeToString(value.shape()), bytes)];
  return known.empty() ? known = add() : known;
}

Name GraphBuilder::Nibbles(const Array& bytes, const formats::OnnxNibbles& nibbles,
                           const std::string& name) {
  return shared_->nibbles.emplace(Constant(bytes, name + "/int4"), nibbles).first->first;
}

Name GraphBuilder::ListOfOne(const ir::Dim& size) {
  if (size.constant()) return List({size.most()});
  if (const auto known = sizes_.find(ToString(size)); known != sizes_.end()) return known->second;
  if (size.symbol()) throw Error(fmt::format("Nothing gives the size {}.", ToString(size)));
  Name sum;
  if (const auto quotient = size.quotient()) {  // Div truncates, and Mod has the divisor's sign.
    const Name dividend = ListOfOne(quotient->first), divisor = List({quotient->second});
    sum = Add("Div", {quotient->first.least() >= 0
                          ? dividend
                          : Add("Sub", {dividend, Add("Mod", {dividend, divisor})}),
                      divisor});
  } else {
    for (const auto& [coefficient, factors] : size.monomials()) {
      Name product = coefficient != 1 || factors.empty() ? List({coefficient}) : "";
      for (const ir::Dim& factor : factors)
        product = product.empty() ? ListOfOne(factor) : Add("Mul", {product, ListOfOne(factor)});
      sum = sum.empty() ? product : Add("Add", {sum, product});
    }
  }
  return sizes_[ToString(size)] = sum;
}

Name GraphBuilder::SizeList(const ir::Sizes& sizes) {
  if (std::ranges::all_of(sizes, [](const ir::Dim& size) { return size.constant().has_value(); }))
    return List(ir::BoundsOf(sizes));
  Names parts;
  for (const ir::Dim& size : sizes) parts.push_back(ListOfOne(size));
  return parts.size() == 1 ? parts[0] : Add("Concat", parts, {{"axis", int64_t{0}}});
}

Name GraphBuilder::Scalar(const ir::Dim& size) {
  return size.constant() ? Constant(Array({}, {size.most()})) : Add("Squeeze", {ListOfOne(size)});
}

// One free size can be left to the runtime, as -1.
Name GraphBuilder::Reshape(const Name& x, const ir::Sizes& sizes) {
  const Shape shape = ir::ToShape(sizes);
  if (std::ranges::count(shape, kNone) <= 1 && std::ranges::count(shape, 0) == 0)
    return Add("Reshape", {x, List(shape)});
  return Add("Reshape", {x, SizeList(sizes)}, {{"allowzero", int64_t{1}}});
}

}  // namespace kerf::onnx

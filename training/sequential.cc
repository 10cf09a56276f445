#include "kerf/training/sequential.h"

#include <fmt/format.h>

#include "kerf/graph/registry.h"
#include "training/trainer.h"

namespace kerf {
namespace {

[[maybe_unused]] const bool kRegistered = (RegisterLayer<Sequential>("Sequential"), true);

Ref<InputLayer> InputFor(const Shape& batch_shape, DType dtype) {
  if (batch_shape.empty()) throw Error("The input of a Sequential needs a batch axis.");
  InputOptions options = {.dtype = dtype};
  if (batch_shape[0] != kNone) options.batch_size = batch_shape[0];
  return Make<InputLayer>(Shape(batch_shape.begin() + 1, batch_shape.end()), options);
}

}  // namespace

Sequential::Item::Item(const Tensor& input) : Ref(Network(input, input).GetLayer(0)) {
  if (!As<InputLayer>() || !As<InputLayer>()->tensor().Is(input)) {
    throw Error("A Sequential takes layers, and no tensor but an Input.");
  }
}

Sequential::Sequential(std::initializer_list<Item> items, LayerOptions options)
    : Sequential(std::vector(items), std::move(options)) {}

Sequential::Sequential(const std::vector<Item>& items, LayerOptions options)
    : Model(std::move(options)) {
  for (const Item& item : items) Append(item);
  Reconnect();
}

void Sequential::Add(const Item& item) {
  Append(item);
  try {
    Reconnect();
  } catch (const Error&) {
    Pop();
    throw;
  }
}

Ref<Layer> Sequential::Pop() {
  if (layers_.empty()) throw Error(fmt::format("Sequential \"{}\" has no layer to pop.", name()));
  Ref<Layer> last = layers_.back();
  layers_.pop_back();
  if (input_) stages_.pop_back();
  Reconnect();
  return last;
}

void Sequential::Append(const Ref<Layer>& layer) {
  if (!layer) throw Error(fmt::format("Sequential \"{}\" was given a null layer.", name()));
  if (const Ref<InputLayer> input = layer.As<InputLayer>()) {
    if (input_ || !layers_.empty()) {
      throw Error(fmt::format("Sequential \"{}\" takes an Input only in the first place.", name()));
    }
    return Start(input);
  }
  if (!input_ && layers_.empty()) {
    if (const auto& shape = layer->batch_input_shape()) Start(InputFor(*shape, layer->dtype()));
    const Ref<Network> nested = layer.As<Network>();
    if (!input_ && nested && nested->is_graph() && nested->input().is_leaf()) {
      Start(InputFor(nested->input().leaf().shape(), nested->input().leaf().dtype()));
    }
  }
  if (input_) stages_.push_back(layer->Apply(stages_.back()));
  layers_.push_back(layer);
}

void Sequential::Start(const Ref<InputLayer>& input) {
  std::vector<Tensors> stages(1, input->tensor());
  for (const Ref<Layer>& layer : layers_) stages.push_back(layer->Apply(stages.back()));
  input_ = input;
  stages_ = std::move(stages);
}

void Sequential::Reconnect() {
  if (input_) Connect(stages_.front(), stages_.back());
  training::Trainer::Of(*this).ForgetPrograms();
}

void Sequential::Build(const Shapes& inputs) {
  if (input_ || !inputs.is_leaf() || inputs.leaf().empty()) return;
  Shape batch_shape = inputs.leaf();
  batch_shape[0] = kNone;
  Start(InputFor(batch_shape, layers_.empty() ? dtype() : layers_[0]->dtype()));
  Connect(stages_.front(), stages_.back());
}

Tensors Sequential::Call(const Tensors& inputs) {
  if (is_graph()) return Network::Call(inputs);
  Tensors x = inputs;
  for (const Ref<Layer>& layer : layers_) x = layer->Apply(x);
  return x;
}

Config Sequential::GetConfig() const {
  Config config = Layer::GetConfig();  // NOLINT(bugprone-parent-virtual-call): it stores no nodes.
  Config& layers = config.Set("layers", Config::List());
  if (input_) layers.Append(SerializeLayer(*input_));
  for (const Ref<Layer>& layer : layers_) layers.Append(SerializeLayer(*layer));
  if (input_) config.Set("build_input_shape", input_->GetConfig()["batch_shape"]);
  return config;
}

void Sequential::Configure(const Config& config) {
  Config own = config;
  const Config layers = own.Take("layers");
  const Config input_shape = own.Take("build_input_shape");
  Layer::Configure(own);  // NOLINT(bugprone-parent-virtual-call): it has no nodes.
  for (const Config& layer : layers.items()) Append(DeserializeLayer(layer));
  if (!input_ && input_shape.is_list()) {
    Shape shape;
    for (const Config& size : input_shape.items()) {
      shape.push_back(size.As<std::optional<int64_t>>().value_or(kNone));
    }
    Build(Shapes(shape));
  }
  Reconnect();
}

}  // namespace kerf

// A model that is a plain stack of layers.
#pragma once

#include <initializer_list>
#include <type_traits>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/training/model.h"

namespace kerf {

//   Sequential model({Input({784}), layers::Dense(64, {.activation = "relu"}), layers::Dense(10)});
//
// Without an Input, or an input_shape on its first layer, it is built by its first call.
class KERF_API Sequential : public Model {
 public:
  // A layer or, in the first place, an Input.
  struct KERF_API Item : Ref<Layer> {
    Item(const Tensor& input);
    Item(Layer& layer) : Ref(layer) {}
    template <typename T>
    Item(const Ref<T>& layer) : Ref(layer) {}
  };

  Sequential() = default;
  Sequential(std::initializer_list<Item> items, LayerOptions options = {});
  explicit Sequential(const std::vector<Item>& items, LayerOptions options = {});

  // After an Error the model is as it was.
  void Add(const Item& item);
  // Removes the last layer, and returns it.
  Ref<Layer> Pop();

  // Without the InputLayer.
  std::vector<Ref<Layer>> layers() const override { return layers_; }

  Config GetConfig() const override;
  void Configure(const Config& config) override;

 private:
  void Append(const Ref<Layer>& layer);
  void Start(const Ref<InputLayer>& input);
  void Reconnect();

  void Build(const Shapes& inputs) override;
  Tensors Call(const Tensors& inputs) override;

  Ref<InputLayer> input_;
  std::vector<Ref<Layer>> layers_;
  // Once there is an input: it, and then what each layer gives.
  std::vector<Tensors> stages_;
};

}  // namespace kerf

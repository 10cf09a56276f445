#include "kerf/layers/cells.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/limits.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/dropout.h"
#include "layers/builtin.h"
#include "layers/cell_formula.h"
#include "tensor/tensor_impl.h"

namespace kerf::layers {
namespace {

// A cell whose BeginFor holds its formula.
class ProjectingCell : public Cell {
 public:
  using Cell::Cell;

  States InitialStates(int64_t batch) final { return InitialStatesFor(batch); }
  Recurrence Begin(int64_t batch) final { return BeginFor(batch); }

 private:
  Stepped Step(const Tensor& input, const States& states) final {
    const Recurrence recurrence = BeginFor(input.size(0));
    return recurrence.step(recurrence.project(input), states);
  }
};

// An LSTM's gates are input, forget, candidate and output.
Initializer WithUnitForgetGate(const Initializer& others) {
  return [others](const Shape& shape, DType dtype, uint64_t seed) {
    Array bias = others(shape, DType::kFloat64, seed);
    std::fill_n(bias.data<double>() + shape[0] / 4, shape[0] / 4, 1);
    return bias.AsType(dtype);
  };
}

class GatedCell : public ProjectingCell {
 public:
  explicit GatedCell(CellFormula formula, LayerOptions options = {})
      : ProjectingCell(std::move(options)), formula_(std::move(formula)) {
    set_input_spec({.ndim = formula_.spatial_rank + 2});
  }

  std::string class_name() const override { return std::string(formula_.cell_class()); }

  Ints state_size() const override {
    return std::vector(formula_.kind == CellFormula::kLstm ? 2 : 1, formula_.units);
  }

  States InitialStatesFor(const Size& batch) override {
    return States(state_size().size(), Zeros(StateShape(batch), dtype()));
  }

  Recurrence BeginFor(const Size& batch) override {
    const Masks input_masks = Draw(dropout_, InputShape(batch));
    const Masks state_masks = Draw(recurrent_dropout_, StateShape(batch));
    const auto project = [=, this](const Tensor& x) {
      Tensor y = Gates(x, input_masks, kernel_, formula_.window);
      if (!bias_) return y;
      return y + Along(two_biases() ? bias_[0] : bias_, y, channel_axis());
    };
    const auto step = [=, this](const Tensor& projected, const States& states) {
      if (formula_.kind == CellFormula::kGru) return GruStep(projected, states[0], state_masks);
      const WindowOptions same = {.padding = "same", .data_format = formula_.window.data_format};
      const Tensor z = projected + Gates(states[0], state_masks, recurrent_kernel_, same);
      if (formula_.kind == CellFormula::kLstm) return LstmStep(z, states[1]);
      const Tensor h = Activate(formula_.activation, z);
      return Stepped{h, {h}};
    };
    return {project, step};
  }

 private:
  // Dropout's factors: none, one for all gates, or one for each.
  using Masks = std::vector<Tensor>;

  void Describe(OptionList& options) override {
    formula_.Describe(options);
    options.Require(!activity_regularizer(), "An activity_regularizer belongs on the RNN");
  }

  void Build(const Shape& input) override {
    const CellFormula& f = formula_;
    input_ = input;
    if (std::ranges::count(input.begin() + 1, input.end(), kNone) > 0) {
      throw Error("Every size but those of the batch and of time must be known.");
    }
    const auto kernel_shape = [&](int64_t from) {
      Shape shape = f.spatial_rank > 0 ? Shape(f.kernel_size) : Shape();
      shape.insert(shape.end(), {from, gate_count() * f.units});
      return shape;
    };
    kernel_ = AddWeight("kernel", kernel_shape(SizesAlong(input, channel_axis())[0]),
                        f.kernel_initializer, {f.kernel_regularizer, f.kernel_constraint});
    recurrent_kernel_ =
        AddWeight("recurrent_kernel", kernel_shape(f.units), f.recurrent_initializer,
                  {f.recurrent_regularizer, f.recurrent_constraint});
    if (f.use_bias) {
      const int64_t size = gate_count() * f.units;
      const bool forgets = f.kind == CellFormula::kLstm && f.unit_forget_bias;
      bias_ = AddWeight("bias", two_biases() ? Shape{2, size} : Shape{size},
                        forgets ? WithUnitForgetGate(f.bias_initializer) : f.bias_initializer,
                        {f.bias_regularizer, f.bias_constraint});
    }
    const auto add_dropout = [&](const std::string& name, double rate, int64_t stream) {
      if (rate == 0) return Ref<Layer>();
      const auto seed = f.seed ? std::optional(*f.seed ^ stream) : std::nullopt;
      return Track("_" + name, Dropout(rate, {.seed = seed, .dtype = dtype(), .name = name}));
    };
    dropout_ = add_dropout("dropout", f.dropout, 0);
    recurrent_dropout_ = add_dropout("recurrent_dropout", f.recurrent_dropout, 1);
  }

  Stepped LstmStep(const Tensor& z, const Tensor& memory) const {
    const std::vector<Tensor> gates = Split(z, 4, channel_axis());
    const Tensor c =
        Gate(gates[1]) * memory + Gate(gates[0]) * Activate(formula_.activation, gates[2]);
    const Tensor h = Gate(gates[3]) * Activate(formula_.activation, c);
    return {h, {h, c}};
  }

  // The gates are update, reset and candidate.
  Stepped GruStep(const Tensor& projected, const Tensor& previous, const Masks& masks) const {
    const bool after = formula_.reset_after;
    const std::vector<Tensor> kernels = SplitAt(recurrent_kernel_, 2 * formula_.units, -1);
    const Masks early(masks.begin(), masks.end() - (after || masks.empty() ? 0 : 1));
    Tensor recurrent = Gates(previous, early, after ? recurrent_kernel_ : kernels[0]);
    if (bias_ && after) recurrent += bias_[1];

    const std::vector<Tensor> x = Split(projected, 3, -1);
    const std::vector<Tensor> r = Split(recurrent, after ? 3 : 2, -1);
    const Tensor update = Gate(x[0] + r[0]);
    const Tensor reset = Gate(x[1] + r[1]);
    const Tensor recalled =
        after ? reset * r[2]
              : Matmul(reset * (masks.empty() ? previous : previous * masks[2]), kernels[1]);
    const Tensor h =
        update * previous + (1 - update) * Activate(formula_.activation, x[2] + recalled);
    return {h, {h}};
  }

  Tensor Gate(const Tensor& z) const { return Activate(formula_.recurrent_activation, z); }

  // As in Keras, the gates share a mask unless the cell convolves or has recurrent dropout.
  Masks Draw(const Ref<Layer>& dropout, const Sizes& shape) const {
    if (!dropout || !training()) return {};
    Masks masks(formula_.spatial_rank > 0 || recurrent_dropout_ ? gate_count() : 1);
    for (Tensor& mask : masks) mask = dropout(Ones(shape, dtype()));
    return masks;
  }

  // What `x` adds to each gate, side by side.
  Tensor Gates(const Tensor& x, const Masks& masks, const Tensor& kernel,
               const WindowOptions& window = {}) const {
    if (masks.empty()) return Product(x, kernel, window);
    std::vector<Tensor> parts = Split(kernel, std::ssize(masks), -1);
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = Product(x * masks[i], parts[i], window);
    return Concatenate(parts, channel_axis());
  }

  Tensor Product(const Tensor& x, const Tensor& kernel, const WindowOptions& window) const {
    if (formula_.spatial_rank == 0) return Matmul(x, kernel);
    if (x.rank() == kernel.rank()) return Conv(x, kernel, window);
    return SplitBatch(Conv(JoinBatch(x), kernel, window), x);
  }

  Sizes InputShape(const Size& batch) const {
    Sizes shape = input_;
    shape[0] = batch;
    return shape;
  }

  Sizes StateShape(const Size& batch) const {
    Sizes shape = Product(Zeros(InputShape(batch), dtype()), kernel_, formula_.window).sizes();
    shape.end()[channel_axis()] = formula_.units;
    return shape;
  }

  // From the end, so that it holds with an axis of time and without.
  int64_t channel_axis() const {
    return ChannelsFirst(formula_.window.data_format) ? -1 - formula_.spatial_rank : -1;
  }
  int64_t gate_count() const {
    return formula_.kind == CellFormula::kLstm ? 4 : (formula_.kind == CellFormula::kGru ? 3 : 1);
  }
  bool two_biases() const { return formula_.kind == CellFormula::kGru && formula_.reset_after; }

  CellFormula formula_;
  Shape input_;
  Variable kernel_, recurrent_kernel_, bias_;
  Ref<Layer> dropout_, recurrent_dropout_;
};

class StackedCells : public ProjectingCell {
 public:
  explicit StackedCells(std::vector<Ref<Cell>> cells = {}, LayerOptions options = {})
      : ProjectingCell(std::move(options)), cells_(std::move(cells)) {
    Track("cells", &cells_);
  }

  std::string class_name() const override { return "StackedRNNCells"; }

  Config GetConfig() const override {
    Config config = Layer::GetConfig();
    Config& cells = config.Set("cells", Config::List());
    for (const Ref<Cell>& cell : cells_) cells.Append(SerializeLayer(*cell));
    return config;
  }

  void Configure(const Config& config) override {
    Config rest = config;
    const Config cells = rest.Take("cells");
    for (const Config& cell : cells.items()) cells_.push_back(AsCell(DeserializeLayer(cell)));
    Layer::Configure(rest);
  }

  Ints state_size() const override {
    Ints sizes;
    for (const Ref<Cell>& cell : cells_) {
      for (const int64_t size : cell->state_size()) sizes.push_back(size);
    }
    return sizes;
  }

  States InitialStatesFor(const Size& batch) override {
    States states;
    for (const Ref<Cell>& cell : cells_) {
      for (const Tensor& state : cell->InitialStatesFor(batch)) states.push_back(state);
    }
    return states;
  }

  Recurrence BeginFor(const Size& batch) override {
    std::vector<Recurrence> parts;
    parts.reserve(cells_.size());
    for (const Ref<Cell>& cell : cells_) parts.push_back(cell->BeginFor(batch));
    const auto step = [parts, this](const Tensor& projected, const States& states) {
      Stepped all = {projected, {}};
      for (size_t i = 0; i < parts.size(); ++i) {
        const auto first = states.begin() + std::ssize(all.states);
        const Stepped one = parts[i].step(i == 0 ? projected : parts[i].project(all.output),
                                          {first, first + std::ssize(cells_[i]->state_size())});
        all.output = one.output;
        all.states.insert(all.states.end(), one.states.begin(), one.states.end());
      }
      return all;
    };
    return {parts[0].project, step};
  }

 private:
  void Describe(OptionList& options) override {
    options.Require(!cells_.empty() && std::ranges::count(cells_, Ref<Cell>()) == 0,
                    "It needs at least one cell, and none that is null");
  }

  void Build(const Shape& input) override {
    Shape shape = input;
    for (const Ref<Cell>& cell : cells_) {
      cell->BuildFor(shape);
      shape = cell->output_spec(input[0]).shape;
    }
  }

  std::vector<Ref<Cell>> cells_;
};

const bool kRegistered = [] {
  for (const char* name : {"SimpleRNNCell", "LSTMCell", "GRUCell"}) {
    RegisterBuiltin(name, [name] { return std::make_shared<GatedCell>(CellFormula(name)); });
  }
  RegisterBuiltin("StackedRNNCells", [] { return std::make_shared<StackedCells>(); });
  return true;
}();

}  // namespace

Cell::States Cell::InitialStates(int64_t batch) {
  States states;
  for (const int64_t size : state_size()) states.push_back(Zeros({batch, size}, dtype()));
  return states;
}

Cell::Recurrence Cell::Begin(int64_t /*batch*/) {
  const auto step = [this](const Tensor& input, const States& states) {
    const Tensors both = Apply(input, {.arguments = {{"states", Tensors(states)}}});
    return Stepped{both[0], both.at(1).Flatten()};
  };
  return {std::identity(), step};
}

TensorSpec Cell::output_spec(int64_t batch) const {
  if (output_spec_.shape.empty()) throw Error("A cell has no output until it is built.");
  TensorSpec spec = output_spec_;
  spec.shape[0] = batch;
  return spec;
}

Tensors Cell::Call(const Tensors& inputs, const Arguments& arguments) {
  const Tensor& input = inputs.leaf();
  const auto given = arguments.tensors.find("states");
  const States states =
      given == arguments.tensors.end() ? InitialStatesFor(input.size(0)) : given->second.Flatten();
  if (states.size() != state_size().size()) {
    throw Error(fmt::format("It has {} states, not {}.", state_size().size(), states.size()));
  }
  const Stepped next = Step(input, states);
  output_spec_ = next.output.impl().spec;
  for (size_t i = 0; i < next.states.size(); ++i) {
    if (next.states[i].Is(next.output)) output_state_ = i;
  }
  return {next.output, next.states};
}

Ref<Cell> AsCell(const Ref<Layer>& layer) {
  if (const auto cell = layer.As<Cell>()) return cell;
  throw Error("A cell must derive from kerf::layers::Cell, as LSTMCell does.");
}

CellFormula::CellFormula(std::string_view class_name) {
  if (class_name.starts_with("GRU")) kind = kGru;
  if (class_name.starts_with("LSTM") || class_name.starts_with("ConvLSTM")) kind = kLstm;
  if (class_name.starts_with("ConvLSTM")) spatial_rank = class_name.end()[-2] - '0';
}

void CellFormula::Describe(OptionList& options) {
  const char* width = spatial_rank > 0 ? "filters" : "units";
  options(width, units)
      .Require(limits::CheckedSize(width, units) > 0, fmt::format("{} must be positive", width));
  if (spatial_rank > 0) {
    DescribeSizes(options, "kernel_size", kernel_size, spatial_rank);
    DescribeSizes(options, "strides", window.strides, spatial_rank);
    DescribeSizes(options, "dilation_rate", window.dilation_rate, spatial_rank);
    DescribeDataFormat(options, window.data_format);
    options("padding", window.padding);
    RequireOneOf("padding", window.padding, {"valid", "same"});
  }
  options("activation", activation)("use_bias", use_bias);
  if (kind != kSimple) options("recurrent_activation", recurrent_activation);
  if (kind == kLstm) options("unit_forget_bias", unit_forget_bias);
  if (kind == kGru) options("reset_after", reset_after);
  options("kernel_initializer", kernel_initializer)("kernel_regularizer", kernel_regularizer);
  options("recurrent_initializer", recurrent_initializer);
  options("recurrent_regularizer", recurrent_regularizer);
  options("bias_initializer", bias_initializer)("bias_regularizer", bias_regularizer);
  options("kernel_constraint", kernel_constraint)("recurrent_constraint", recurrent_constraint);
  options("bias_constraint", bias_constraint);
  options("dropout", dropout)("recurrent_dropout", recurrent_dropout)("seed", seed);
  options.Require(
      std::min(dropout, recurrent_dropout) >= 0 && std::max(dropout, recurrent_dropout) < 1,
      "dropout and recurrent_dropout must be at least 0 and below 1");
}

std::string_view CellFormula::cell_class() const {
  if (spatial_rank > 0) return "ConvLSTMCell";
  return kind == kLstm ? "LSTMCell" : (kind == kGru ? "GRUCell" : "SimpleRNNCell");
}

Ref<Cell> CellFormula::MakeCell(LayerOptions options) const {
  return Make<GatedCell>(*this, std::move(options));
}

Ref<Cell> SimpleRNNCell(int64_t units, const SimpleRNNCellOptions& options) {
  return CellFormula("SimpleRNNCell", units, options).MakeCell(LayerOptions::From(options));
}

Ref<Cell> LSTMCell(int64_t units, const LSTMCellOptions& options) {
  return CellFormula("LSTMCell", units, options).MakeCell(LayerOptions::From(options));
}

Ref<Cell> GRUCell(int64_t units, const GRUCellOptions& options) {
  return CellFormula("GRUCell", units, options).MakeCell(LayerOptions::From(options));
}

Ref<Cell> StackedRNNCells(std::vector<Ref<Cell>> cells, const LayerOptions& options) {
  return Make<StackedCells>(std::move(cells), options);
}

}  // namespace kerf::layers

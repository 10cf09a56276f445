#include "runtime/onednn/primitive.h"

#include <algorithm>

#include "runtime/onednn/epilogue.h"

namespace kerf::runtime::onednn {
namespace {

using dnnl::algorithm;
using dnnl::memory;
using dnnl::prop_kind;
using ir::Dims;
using ir::Instruction;
using ir::Join;
using ir::Op;
using ir::Pick;
using ir::Value;

// Asks for an empty description, and not an exception, where oneDNN has no implementation.
constexpr bool kAllowEmpty = true;

memory::data_type TypeFor(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kFloat32:  return memory::data_type::f32;
    case DType::kBFloat16: return memory::data_type::bf16;
    case DType::kInt32:    return memory::data_type::s32;
    case DType::kInt8:     return memory::data_type::s8;
    case DType::kUInt8:    return memory::data_type::u8;
    default:               return memory::data_type::undef;
  }
  // clang-format on
}

bool HasKnownTypes(const Instruction& anchor) {
  const DType left = anchor.operands.front().dtype(), right = anchor.operands.back().dtype();
  if (anchor.result().dtype() == DType::kInt32)
    return Has(anchor.op, ir::kProduct) && left == DType::kUInt8 && right == DType::kInt8;
  return anchor.result().dtype() == DType::kFloat32 &&
         (left == DType::kFloat32 || (left == DType::kBFloat16 && right == left));
}

// oneDNN lists channels before the spatial axes, wherever they lie in memory.
Dims ImageAxes(int64_t rank) { return Join({0, rank - 1}, ir::AxesBesides(rank, {0, rank - 1})); }

memory::desc Image(const Shape& shape, DType dtype = DType::kFloat32) {
  using Tag = memory::format_tag;
  const Tag tag = shape.size() == 3 ? Tag::nwc : (shape.size() == 4 ? Tag::nhwc : Tag::ndhwc);
  return {Pick(shape, ImageAxes(std::ssize(shape))), TypeFor(dtype), tag};
}

// [groups,] outputs, inputs, spatial...
Dims KernelAxes(int64_t kernel_rank, int64_t spatial_rank) {
  const Dims channels =
      Join(ir::AxesBesides(kernel_rank, ir::AxesBesides(spatial_rank + 1)), {spatial_rank});
  return Join(channels, ir::AxesBesides(spatial_rank));
}

std::optional<Primitive> Bind(const dnnl::primitive_desc& description,
                              std::vector<Binding> bindings, const Epilogue& epilogue = {}) {
  if (!description) return std::nullopt;
  for (Binding& binding : bindings) {
    binding.memory = description.query_md(dnnl::query::exec_arg_md, binding.argument);
  }
  bindings.insert(bindings.end(), epilogue.bindings.begin(), epilogue.bindings.end());
  return Primitive{description, std::move(bindings)};
}

// The three convolution ops, by the roles of their values.
struct Convolution {
  Convolution(const Instruction& conv, Value input, Value kernel, Value output)
      : at(conv.as<ir::Window>()),
        x(Image(input.shape(), input.dtype())),
        y(Image(output.shape(), output.dtype())),
        axes(KernelAxes(kernel.rank(), input.rank() - 2)),
        weights(Pick(kernel.shape(), axes), TypeFor(kernel.dtype()), memory::format_tag::any),
        gaps(at.dilations) {
    for (int64_t& gap : gaps) --gap;
  }

  dnnl::convolution_forward::primitive_desc Forward(prop_kind kind,
                                                    const Epilogue& epilogue = {}) const {
    return {Engine(),
            kind,
            algorithm::convolution_direct,
            x,
            weights,
            epilogue.bias,
            y,
            at.strides,
            gaps,
            ToShape(at.low),
            ToShape(at.high),
            epilogue.attributes,
            kAllowEmpty};
  }

  template <typename Backward>
  dnnl::primitive_desc Gradient() const {
    // The forward primitive is only a hint, and has one type for both operands.
    Convolution hint = *this;
    hint.weights = memory::desc(weights.get_dims(), x.get_data_type(), memory::format_tag::any);
    return typename Backward::primitive_desc(Engine(), algorithm::convolution_direct, x, weights, y,
                                             at.strides, gaps, ToShape(at.low), ToShape(at.high),
                                             hint.Forward(prop_kind::forward_training),
                                             SharableAttributes(), kAllowEmpty);
  }

  const ir::Window& at;
  memory::desc x, y;
  Dims axes;
  memory::desc weights;
  Dims gaps;  // oneDNN counts dilation from zero.
};

std::optional<Primitive> DescribeConv(const ir::Function& body, const Instruction& anchor,
                                      Value result) {
  const Value x = anchor.operands[0];
  const Value kernel = anchor.operands[1];
  const Convolution conv(anchor, x, kernel, result);
  Shape channels(x.rank(), 1);
  const memory::desc scalar = Image(channels);
  channels.back() = result.shape().back();
  const std::optional<Epilogue> epilogue = DescribeEpilogue(
      body, {conv.y, Image(channels), scalar, Dense({channels.back()}), x.rank() - 1});
  if (!epilogue) return std::nullopt;
  return Bind(
      conv.Forward(prop_kind::forward_inference, *epilogue),
      {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, kernel, {}, conv.axes}, {DNNL_ARG_DST, result}},
      *epilogue);
}

std::optional<Primitive> DescribeConvGradient(const Instruction& anchor) {
  const Value first = anchor.operands[0];
  const Value second = anchor.operands[1];
  const Value result = anchor.result();
  if (anchor.op == Op::kConvInputGrad) {
    const Convolution conv(anchor, result, second, first);
    return Bind(conv.Gradient<dnnl::convolution_backward_data>(),
                {{DNNL_ARG_DIFF_DST, first},
                 {DNNL_ARG_WEIGHTS, second, {}, conv.axes},
                 {DNNL_ARG_DIFF_SRC, result}});
  }
  const Convolution conv(anchor, first, result, second);
  return Bind(conv.Gradient<dnnl::convolution_backward_weights>(),
              {{DNNL_ARG_SRC, first},
               {DNNL_ARG_DIFF_DST, second},
               {DNNL_ARG_DIFF_WEIGHTS, result, {}, conv.axes}});
}

std::optional<Primitive> DescribePool(const Instruction& anchor) {
  const auto& at = anchor.as<ir::Window>();
  const bool forward = anchor.op == Op::kAvgPool;
  const bool maximum = anchor.op == Op::kMaxPoolGrad;
  const algorithm kind = maximum ? algorithm::pooling_max : algorithm::pooling_avg_exclude_padding;
  const Value x = forward ? anchor.operands[0] : anchor.result();
  const Value y = forward ? anchor.result() : anchor.operands[0];
  const Dims gaps(at.size.size(), 0);
  const dnnl::pooling_forward::primitive_desc pooling(
      Engine(), forward ? prop_kind::forward_inference : prop_kind::forward_training, kind,
      Image(x.shape()), Image(y.shape()), at.strides, at.size, gaps, ToShape(at.low),
      ToShape(at.high), SharableAttributes(), kAllowEmpty);
  if (!pooling) return std::nullopt;

  std::vector<Binding> bindings = {{forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, x},
                                   {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, y}};
  // oneDNN's workspace is the tap that won each window, which is what the IR's second result is.
  if (maximum) {
    const Value taps = anchor.operands[1];

    if (pooling.workspace_desc() != Image(taps.shape(), taps.dtype())) return std::nullopt;
    bindings.push_back({DNNL_ARG_WORKSPACE, taps});
  }
  if (forward) return Bind(pooling, bindings);
  return Bind(dnnl::pooling_backward::primitive_desc(
                  Engine(), kind, Image(x.shape()), Image(y.shape()), at.strides, at.size, gaps,
                  ToShape(at.low), ToShape(at.high), pooling, SharableAttributes(), kAllowEmpty),
              bindings);
}

// A dot's operand as [batch,] rows, columns, if its axes fall into those three runs.
std::optional<memory::desc> Matrices(Value x, const Dims& batch, const Dims& rows,
                                     const Dims& columns) {
  const bool transposed = !std::ranges::is_sorted(Join(Join(batch, rows), columns));
  if (transposed && !std::ranges::is_sorted(Join(Join(batch, columns), rows))) return std::nullopt;
  const auto size = [&](const Dims& axes) { return ElementCount(Pick(x.shape(), axes)); };
  Dims sizes = {size(rows), size(columns)};
  // oneDNN's cache ignores the stride of an axis of size 1, but its choice of scratch does not.
  const bool is_vector = sizes[0] == 1 || sizes[1] == 1;
  Dims strides = transposed && !is_vector ? Dims{1, sizes[0]} : Dims{sizes[1], 1};
  if (!batch.empty()) {
    strides.insert(strides.begin(), sizes[0] * sizes[1]);
    sizes.insert(sizes.begin(), size(batch));
  }
  return memory::desc(sizes, TypeFor(x.dtype()), strides);
}

std::optional<Primitive> DescribeDot(const ir::Function& body, const Instruction& dot, Value result,
                                     bool pack) {
  const auto& at = dot.as<ir::DotAxes>();
  const Value lhs = dot.operands[0];
  const Value rhs = dot.operands[1];
  const Dims rows = ir::AxesBesides(lhs.rank(), Join(at.lhs_batch, at.lhs_contract));
  const Dims columns = ir::AxesBesides(rhs.rank(), Join(at.rhs_batch, at.rhs_contract));
  const std::optional<memory::desc> left = Matrices(lhs, at.lhs_batch, rows, at.lhs_contract);
  std::optional<memory::desc> right = Matrices(rhs, at.rhs_batch, at.rhs_contract, columns);
  // oneDNN has a path of its own for one column, which is unreliable on a borrowed pool.
  if (!left || !right || right->get_dims().back() == 1) return std::nullopt;
  Dims packed_axes;
  if (pack && rhs.rank() == 2 && columns.size() == 1 && at.rhs_batch.empty()) {
    packed_axes = Join(at.rhs_contract, columns);
    right = memory::desc(right->get_dims(), right->get_data_type(), memory::format_tag::any);
  }

  Dims sizes = left->get_dims();
  Dims channels(sizes.size(), 1);
  const memory::desc scalar = Dense(channels);
  sizes.back() = channels.back() = right->get_dims().back();
  const std::optional<Epilogue> epilogue =
      DescribeEpilogue(body, {Dense(sizes), Dense(channels), scalar, Dense(channels),
                              result.rank() - std::ssize(columns)});
  if (!epilogue) return std::nullopt;
  return Bind(
      dnnl::matmul::primitive_desc(Engine(), *left, *right, epilogue->bias,
                                   Dense(sizes, result.dtype()), epilogue->attributes, kAllowEmpty),
      {{DNNL_ARG_SRC, lhs}, {DNNL_ARG_WEIGHTS, rhs, {}, packed_axes}, {DNNL_ARG_DST, result}},
      *epilogue);
}

}  // namespace

const dnnl::engine& Engine() {
  // Never destroyed: a model in static storage may outlive it otherwise.
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr SharableAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

memory::desc Dense(const Dims& sizes, DType dtype) {
  return {sizes, TypeFor(dtype), ir::RowMajorStrides(sizes)};
}

const Instruction& Anchor(const ir::Function& body) {
  return *std::ranges::find_if(body.instructions(), [](const Instruction& instruction) {
    return instruction.op != Op::kConstant && instruction.op != Op::kBroadcast;
  });
}

std::optional<Primitive> Describe(const ir::Function& body, bool pack_matrix) {
  const Instruction& anchor = Anchor(body);
  const std::vector<const Instruction*> epilogue = EpilogueOps(body);
  // Post-ops compute in float32.
  const auto is_float32 = [](const Instruction* op) {
    return op->result().dtype() == DType::kFloat32;
  };
  if (!HasKnownTypes(anchor) || !std::ranges::all_of(epilogue, is_float32)) return std::nullopt;
  const Value result = epilogue.empty() ? anchor.result() : epilogue.back()->result();
  if (anchor.op == Op::kDot) return DescribeDot(body, anchor, result, pack_matrix);
  if (anchor.op == Op::kConv) return DescribeConv(body, anchor, result);
  if (!epilogue.empty()) return std::nullopt;
  if (anchor.op == Op::kConvInputGrad || anchor.op == Op::kConvKernelGrad)
    return DescribeConvGradient(anchor);
  return DescribePool(anchor);
}

}  // namespace kerf::runtime::onednn

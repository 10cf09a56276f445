#include "runtime/onednn/target.h"

#include <algorithm>
#include <cmath>
#include <dnnl_threadpool.hpp>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/rewriter.h"
#include "kerf/ir/error.h"
#include "runtime/onednn/epilogue.h"
#include "runtime/onednn/primitive.h"
#include "runtime/onednn/threads.h"

namespace kerf::runtime::onednn {

std::string Version() {
  const dnnl::version_t& version = *dnnl::version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
         std::to_string(version.patch);
}

// oneDNN can say what a description's layout is, but cannot make a description from any layout. So
// each layout that it has chosen is remembered, for the reorders to and from it.
class Target::Layouts {
 public:
  // Nothing if the layout has gaps that ir::Layout cannot express.
  std::optional<ir::Layout> Record(const Binding& binding) {
    if (binding.axes.empty()) return ir::Layout();
    const dnnl::memory::desc memory =
        binding.memory.permute_axes({binding.axes.begin(), binding.axes.end()});
    if (memory.get_format_kind() != dnnl::memory::format_kind::blocked) return std::nullopt;
    ir::Type type = {DType::kFloat32, binding.value.shape()};
    if (memory == Dense(type.shape)) return ir::Layout();

    const ir::Dims strides = memory.get_strides();
    type.layout.order = ir::AxesBesides(type.rank());
    std::ranges::stable_sort(type.layout.order, std::greater(),
                             [&](int64_t axis) { return strides[axis]; });
    for (int i = 0; i < memory.get_inner_nblks(); ++i) {
      type.layout.blocks.push_back({memory.get_inner_idxs()[i], memory.get_inner_blks()[i]});
    }
    if (std::cmp_not_equal(type.bytes(), memory.get_size())) return std::nullopt;
    by_type_[ToString(type)] = memory;
    return type.layout;
  }

  bool Knows(const ir::Type& type) const {
    return type.layout.row_major() || by_type_.contains(ToString(type));
  }

  Primitive Reorder(const ir::Instruction& reorder) const {
    const auto describe = [&](ir::Value value) {
      const ir::Type& type = value.type();
      return type.layout.row_major() ? Dense(type.shape) : by_type_.at(ToString(type));
    };
    const Binding from = {DNNL_ARG_FROM, reorder.operands[0], describe(reorder.operands[0])};
    const Binding to = {DNNL_ARG_TO, reorder.result(), describe(reorder.result())};
    return {dnnl::reorder::primitive_desc(Engine(), from.memory, Engine(), to.memory,
                                          SharableAttributes()),
            {from, to}};
  }

 private:
  std::map<std::string, dnnl::memory::desc> by_type_;
};

namespace {

// Where a value of the body is among its step's arguments.
size_t ArgumentPosition(const ir::Function& body, ir::Value value) {
  if (value.producer() == nullptr) return body.PositionOf(value);
  // A result that the primitive lays out itself is returned through a reorder.
  const auto result = std::ranges::find_if(body.results(), [&](ir::Value returned) {
    return returned == value ||
           (returned.ProducedBy(ir::Op::kReorder) && returned.producer()->operands[0] == value);
  });
  return body.parameters().size() + (result - body.results().begin());
}

// oneDNN would open a parallel region for the smallest primitive. Below these sizes one core takes
// about 10 µs, of which a second would save little, and on a busy machine lose a time slice.
constexpr int64_t kLeastParallelProducts = 500'000;
constexpr int64_t kLeastParallelElements = 32'768;

bool IsWorthThreads(const ir::Instruction& anchor) {
  std::vector<ir::Value> values = anchor.operands;
  values.push_back(anchor.result());
  if (std::ranges::any_of(values,
                          [](ir::Value x) { return x.type().size() >= kLeastParallelElements; })) {
    return true;
  }
  if (anchor.op < ir::Op::kDot || anchor.op > ir::Op::kConvKernelGrad) return false;
  // A matrix product multiplies √(mk · kn · mn) times. A convolution reuses its input, and so does
  // a few times more, which is near enough.
  double sizes = 1;
  for (const ir::Value value : values) sizes *= static_cast<double>(value.type().size());
  return std::sqrt(sizes) >= kLeastParallelProducts;
}

// With no prologue, and an epilogue that is one chain with no pooling.
bool IsAnchorAndEpilogue(const ir::Function& body) {
  const ir::Instruction& anchor = Anchor(body);
  const ir::Uses uses(body);
  return anchor.op != ir::Op::kWinogradConv &&
         std::ranges::all_of(body.instructions(), [&](const ir::Instruction& op) {
           if (op.op == ir::Op::kConstant || op.op == ir::Op::kBroadcast) return true;
           return (&op == &anchor || IsPointwise(op.op)) &&
                  (uses.only(op.result()) || &op == &body.instructions().back());
         });
}

int64_t ScratchBytes(const Primitive& primitive) {
  return static_cast<int64_t>(primitive.description.scratchpad_desc().get_size());
}

std::string KernelName(const Primitive& primitive) {
  return std::string(Target::kPrefix) + primitive.description.impl_info_str();
}

// A primitive with memory objects of its own. It goes through the C interface, which takes its
// arguments without building a map.
class Call {
 public:
  struct Argument {
    int name;
    size_t position;
    dnnl::memory::desc memory;
  };

  Call(dnnl::primitive primitive, int threads, const std::vector<Argument>& arguments)
      : primitive_(std::move(primitive)),
        threads_(std::make_shared<Threads>(threads)),
        stream_(dnnl::threadpool_interop::make_stream(Engine(), threads_.get())) {
    for (const Argument& argument : arguments) {
      memories_.emplace_back(argument.memory, Engine(), nullptr);
      positions_.push_back(argument.position);
      arguments_.push_back({argument.name, memories_.back().get()});
    }
  }

  void operator()(void* const* buffers) const {
    PlanForThreads(threads_->get_num_threads());
    for (size_t i = 0; i < memories_.size(); ++i)
      memories_[i].set_data_handle(buffers[positions_[i]]);
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                               arguments_.data()),
        "oneDNN could not execute a primitive");
  }

 private:
  dnnl::primitive primitive_;
  std::shared_ptr<Threads> threads_;  // The stream holds its address.
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<size_t> positions_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace

Target::Target(int threads) : threads_(threads), layouts_(std::make_unique<Layouts>()) {}
Target::~Target() = default;

int Target::ThreadsFor(const ir::Instruction& anchor) const {
  return IsWorthThreads(anchor) ? threads_ : 1;
}

std::optional<ir::KernelOffer> Target::Offer(const ir::KernelRequest& request) {
  const ir::Function& body = request.body;
  const ir::Instruction& anchor = Anchor(body);
  if (request.serial) return request.Decline("onednn does not run within a task");
  if (!IsAnchorAndEpilogue(body))
    return request.Decline("onednn takes only a chain of elementwise ops, after its own");
  if (anchor.op == ir::Op::kMaxPool) return request.Decline("onednn's max pooling drops NaN");
  PlanForThreads(ThreadsFor(anchor));
  if (anchor.op == ir::Op::kReorder) {
    if (!layouts_->Knows(anchor.result().type())) return std::nullopt;
    return ir::KernelOffer{.kernel = std::string(kPrefix) + "reorder",
                           .scratch_bytes = ScratchBytes(layouts_->Reorder(anchor))};
  }

  const auto offer = [&](bool pack_matrix) -> std::optional<ir::KernelOffer> {
    const std::optional<Primitive> primitive = Describe(body, pack_matrix);
    if (!primitive) return request.Decline("onednn has no primitive for it");
    // Generated code beats oneDNN's unoptimised path, at the ops that it has kernels for.
    const std::string kernel = KernelName(*primitive);
    if (kernel.find("ref") != std::string::npos && anchor.op != ir::Op::kConvInputGrad)
      return request.Decline("onednn has only its unoptimised code for it");
    const auto operand_count = std::ssize(body.parameters());
    std::vector<ir::Layout> layouts(operand_count + body.results().size());
    for (const Binding& binding : primitive->bindings) {
      const std::optional<ir::Layout> layout = layouts_->Record(binding);
      if (!layout) return std::nullopt;
      if (layout->row_major()) continue;
      // One buffer cannot be read in two layouts.
      if (std::ranges::count(primitive->bindings, binding.value, &Binding::value) > 1)
        return std::nullopt;
      layouts[ArgumentPosition(body, binding.value)] = *layout;
    }
    if (pack_matrix && std::ranges::all_of(layouts, &ir::Layout::row_major)) return std::nullopt;
    return ir::KernelOffer{.kernel = kernel,
                           .operand_layouts = {layouts.begin(), layouts.begin() + operand_count},
                           .result_layouts = {layouts.begin() + operand_count, layouts.end()},
                           .scratch_bytes = ScratchBytes(*primitive)};
  };
  if (anchor.op == ir::Op::kDot && request.prepared[ArgumentPosition(body, anchor.operands[1])]) {
    if (std::optional<ir::KernelOffer> packed = offer(true)) return packed;
  }
  return offer(false);
}

ExternalKernel Target::Instantiate(const ir::Instruction& fusion) {
  const ir::Function& body = *fusion.body;
  const ir::Instruction& anchor = Anchor(body);
  const int count = ThreadsFor(anchor);
  PlanForThreads(count);
  const std::optional<Primitive> primitive =
      anchor.op == ir::Op::kReorder
          ? layouts_->Reorder(anchor)
          : Describe(body, !anchor.operands.back().type().layout.row_major());
  if (!primitive || ScratchBytes(*primitive) != fusion.attributes.scratch) {
    throw Error("oneDNN no longer has the kernel that it offered for \"" + fusion.scope + '"');
  }
  std::vector<Call::Argument> arguments;
  for (const Binding& binding : primitive->bindings) {
    arguments.push_back({binding.argument, ArgumentPosition(body, binding.value), binding.memory});
  }
  if (fusion.attributes.scratch > 0) {
    arguments.push_back({DNNL_ARG_SCRATCHPAD, fusion.operands.size() + fusion.results.size(),
                         primitive->description.scratchpad_desc()});
  }
  return [compiled = dnnl::primitive(primitive->description.get()), count, arguments] {
    return Call(compiled, count, arguments);
  };
}

}  // namespace kerf::runtime::onednn

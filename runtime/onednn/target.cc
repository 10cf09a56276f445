#include "runtime/onednn/target.h"

#include <algorithm>
#include <cmath>
#include <dnnl_threadpool.hpp>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ir/cost.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"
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
    ir::Type type = {binding.value.dtype(), binding.value.shape()};
    if (memory == Dense(type.shape, type.dtype)) return ir::Layout();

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
      return type.layout.row_major() ? Dense(type.shape, type.dtype) : by_type_.at(ToString(type));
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

// Where a value of the body is among its launch's arguments.
size_t ArgumentPosition(const ir::Function& body, ir::Value value) {
  if (value.producer() == nullptr) return body.PositionOf(value);
  // A result that the primitive lays out itself is returned through a reorder.
  const auto result = std::ranges::find_if(body.results(), [&](ir::Value returned) {
    return returned == value ||
           (returned.ProducedBy(ir::Op::kReorder) && returned.producer()->operands[0] == value);
  });
  return body.parameters().size() + (result - body.results().begin());
}

bool IsWorthThreads(const ir::Instruction& anchor, const ir::CostModel& costs) {
  const auto is_large = [&](ir::Value x) {
    return x.type().size() >= costs.least_parallel_library_elements;
  };
  return is_large(anchor.result()) || std::ranges::any_of(anchor.operands, is_large) ||
         Multiplications(anchor) >= costs.least_parallel_library_multiplications;
}

// From the op alone, since describing a primitive takes a hundred times as long.
double Estimate(const ir::KernelRequest& request, const ir::Instruction& anchor, int threads,
                const ir::Machine& machine) {
  const ir::CostModel& costs = machine.costs;
  const auto lanes = static_cast<double>(machine.Lanes(DType::kFloat32));
  const auto work = static_cast<double>(Multiplications(anchor));
  double cycles = 0;
  if (!Has(anchor.op, ir::kProduct)) {
    const int64_t windows =
        std::min(anchor.result().type().size(), anchor.operands[0].type().size());
    const auto taps = static_cast<double>(windows * ElementCount(anchor.as<ir::Window>().size));
    cycles = taps / lanes * costs.library_channelwise_cycles;
  } else {
    const ir::Value weights =
        anchor.op == ir::Op::kConvKernelGrad ? anchor.result() : anchor.operands[1];
    // The lanes run along the last axis of a dot's result, and along the outputs of a kernel's
    // group.
    const Shape& vectorized = (anchor.op == ir::Op::kDot ? anchor.result() : weights).shape();
    const auto columns = static_cast<double>(vectorized.empty() ? 1 : vectorized.back());
    const bool is_depthwise = anchor.op != ir::Op::kDot && columns == 1;
    cycles = is_depthwise
                 ? work / lanes * costs.library_channelwise_cycles
                 : work / columns * std::ceil(columns / lanes) * costs.library_product_cycles;
    const int64_t terms =
        machine.narrow.Terms(anchor.operands[0].dtype(), anchor.operands[1].dtype());
    if (terms > 1 && !is_depthwise)
      cycles /= static_cast<double>(terms) *
                (machine.narrow.has_matrix_tiles ? costs.matrix_tile_speedup : 1);
    // A matmul packs for itself what has not been packed ahead.
    const bool packs =
        anchor.op == ir::Op::kDot && !request.prepared[request.body.PositionOf(weights)];
    const double copying = static_cast<double>(weights.type().size()) / lanes * costs.copy_cycles;
    // Its multiplications hide the wait for weights that come from memory only if those are packed.
    const bool waits = machine.ComesFromMemory(weights.type().bytes());
    if (packs) cycles += waits ? machine.KernelCycles(copying, weights.type().bytes(), 1) : copying;
  }
  // It does not fetch ahead as generated kernels do, and so hides only a part of the wait for
  // memory.
  const int64_t bytes = BytesMoved(request.body);
  if (machine.ComesFromMemory(bytes)) cycles += machine.KernelCycles(0, bytes, 1) / 2;
  return costs.library_call_cycles + machine.KernelCycles(cycles, bytes, threads);
}

// With no prologue, and an epilogue that is one chain with no pooling.
bool IsAnchorAndEpilogue(const ir::Function& body) {
  const ir::Instruction& anchor = Anchor(body);
  const ir::Uses uses(body);
  return anchor.op != ir::Op::kWinogradConv && !IsPointwise(anchor.op) &&
         std::ranges::all_of(body.instructions(), [&](const ir::Instruction& op) {
           if (op.op == ir::Op::kConstant || op.op == ir::Op::kBroadcast) return true;
           return (&op == &anchor || IsPointwise(op.op)) &&
                  (uses.only(op.result()) || &op == &body.instructions().back());
         });
}

int64_t ScratchBytes(const Primitive& primitive) {
  return static_cast<int64_t>(primitive.description.scratchpad_desc().get_size());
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

// Within a parallel loop, several tasks make one call at a time. Each borrows a Call, and one is
// made when none is free.
class Calls {
 public:
  explicit Calls(std::function<Call()> make) : make_(std::move(make)), free_{make_()} {}

  void Run(void* const* buffers) {
    std::list<Call> own;
    if (const std::scoped_lock lock(mutex_); !free_.empty())
      own.splice(own.end(), free_, free_.begin());
    if (own.empty()) own.push_back(make_());
    own.front()(buffers);
    const std::scoped_lock lock(mutex_);
    free_.splice(free_.begin(), own);
  }

 private:
  const std::function<Call()> make_;
  std::mutex mutex_;
  std::list<Call> free_;
};

}  // namespace

Target::Target(ir::Machine machine)
    : machine_(std::move(machine)), layouts_(std::make_unique<Layouts>()) {}
Target::~Target() = default;

std::optional<ir::KernelOffer> Target::Offer(const ir::KernelRequest& request) {
  const ir::Function& body = request.body;
  const ir::Instruction& anchor = Anchor(body);
  if (body.has_symbols()) return request.Decline("onednn needs fixed sizes");
  if (!IsAnchorAndEpilogue(body))
    return request.Decline("onednn takes only a chain of elementwise ops, after its own");
  if (anchor.op == ir::Op::kMaxPool) return request.Decline("onednn's max pooling drops NaN");
  if (Has(anchor.op, ir::kProduct) && IsInteger(anchor.result().dtype()) &&
      machine_.narrow.byte_dot != DType::kUInt8)
    return request.Decline("onednn's products of bytes saturate without VNNI");
  const ir::Machine machine = request.serial ? machine_.Serial() : machine_;
  const int threads = IsWorthThreads(anchor, machine.costs) ? machine.threads : 1;
  const double cycles = IsAnchor(anchor.op) ? Estimate(request, anchor, threads, machine) : 0;
  if (cycles >= request.cycles_to_beat) return request.Decline("onednn would take longer");
  PlanForThreads(threads);
  if (anchor.op == ir::Op::kReorder) {
    if (!layouts_->Knows(anchor.result().type())) return std::nullopt;
    return ir::KernelOffer{.plan = ir::OneDnnPlan{"reorder", threads},
                           .scratch_bytes = ScratchBytes(layouts_->Reorder(anchor))};
  }

  const auto offer = [&](bool pack_matrix) -> std::optional<ir::KernelOffer> {
    const std::optional<Primitive> primitive = Describe(body, pack_matrix);
    if (!primitive) return request.Decline("onednn has no primitive for it");
    // Generated code beats oneDNN's unoptimised path, at the ops that it has kernels for.
    const std::string kernel = primitive->description.impl_info_str();
    if (kernel.find("ref") != std::string::npos && anchor.op != ir::Op::kConvInputGrad)
      return request.Decline("onednn has only its unoptimised code for it");
    // It gathers the strided pixels into its scratch at the offsets of a blocked layout.
    if (anchor.op == ir::Op::kConvKernelGrad && kernel.find("1x1") != std::string::npos &&
        ElementCount(anchor.as<ir::Window>().strides) > 1)
      return request.Decline("onednn's gradient of a strided 1x1 kernel overruns its memory");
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
    return ir::KernelOffer{.plan = ir::OneDnnPlan{kernel, threads},
                           .cycles = cycles,
                           .operand_layouts = {layouts.begin(), layouts.begin() + operand_count},
                           .result_layouts = {layouts.begin() + operand_count, layouts.end()},
                           .scratch_bytes = ScratchBytes(*primitive)};
  };
  if (anchor.op == ir::Op::kDot && request.prepared[ArgumentPosition(body, anchor.operands[1])]) {
    if (std::optional<ir::KernelOffer> packed = offer(true)) return packed;
  }
  return offer(false);
}

ExternalKernel Target::Instantiate(const ir::Instruction& fusion) const {
  const ir::Function& body = fusion.body();
  const ir::Instruction& anchor = Anchor(body);
  const ir::OneDnnPlan& plan = *fusion.schedule.plan<ir::OneDnnPlan>();
  const auto count = static_cast<int>(plan.threads);
  PlanForThreads(count);
  const std::optional<Primitive> primitive =
      anchor.op == ir::Op::kReorder
          ? layouts_->Reorder(anchor)
          : Describe(body, !anchor.operands.back().type().layout.row_major());
  if (!primitive || ScratchBytes(*primitive) != fusion.schedule.scratch ||
      (anchor.op != ir::Op::kReorder && primitive->description.impl_info_str() != plan.primitive)) {
    throw Error("oneDNN no longer has the kernel that it offered for \"" + fusion.scope + '"');
  }
  std::vector<Call::Argument> arguments;
  for (const Binding& binding : primitive->bindings) {
    arguments.push_back({binding.argument, ArgumentPosition(body, binding.value), binding.memory});
  }
  if (fusion.schedule.scratch != 0) {
    arguments.push_back({DNNL_ARG_SCRATCHPAD, fusion.operands.size() + fusion.results.size(),
                         primitive->description.scratchpad_desc()});
  }
  return [compiled = dnnl::primitive(primitive->description.get()), count, arguments] {
    const auto calls = std::make_shared<Calls>([=] { return Call(compiled, count, arguments); });
    return [calls](void* const* buffers) { calls->Run(buffers); };
  };
}

}  // namespace kerf::runtime::onednn

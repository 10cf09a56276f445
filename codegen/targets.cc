#include "codegen/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "codegen/long_sums.h"
#include "codegen/lookahead.h"
#include "codegen/lowering.h"
#include "codegen/tiles.h"
#include "codegen/winograd.h"
#include "codegen/winograd_gradient.h"
#include "ir/rewriter.h"
#include "ir/winograd.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

constexpr std::string_view kLoopKernel = "llvm loops";
constexpr std::string_view kLongSumKernel = "llvm long sums";
constexpr std::string_view kWinogradKernel = "llvm winograd";
constexpr std::string_view kOneResult = "gives one result from this kind of kernel";
constexpr std::string_view kBetterReduced = "is quicker as a reduction here";

// An operand that changes with each call is packed if this many tiles read each panel.
constexpr int64_t kTilesWorthPacking = 8;
constexpr int64_t kSmallMatrixBytes = 8 << 10;
// Transposing an element takes as long as this many rows take over it.
constexpr int64_t kRowsToHideTransposing = 16;
// With more terms than this, a tile's pass across memory no longer stays in the cache.
constexpr int64_t kMostTermsAcross = 256;
// Gates narrow a tile, which pays only where there are few rows and the barrier that it saves
// shows.
constexpr int64_t kMostGatedRows = 4;
constexpr int64_t kMostGates = 4;
constexpr int64_t kLittleWork = 1 << 18;  // Multiplications, beside which a library's call is dear.

// The parameters of which each iteration reads only the element whose place it writes.
ir::Dims ReadInStep(const ir::Function& body) {
  std::vector<bool> elsewhere(body.value_count());
  for (const Instruction& user : std::views::reverse(body.instructions())) {
    for (const Value operand : user.operands) {
      const bool in_step =
          IsReduction(user.op) || (IsPointwise(user.op) && operand.rank() == user.result().rank());
      if (!in_step || elsewhere[user.result().id()]) elsewhere[operand.id()] = true;
    }
  }
  ir::Dims positions;
  for (int64_t i = 0; i < std::ssize(body.parameters()); ++i) {
    if (!elsewhere[body.parameters()[i].value.id()]) positions.push_back(i);
  }
  return positions;
}

// Whether neighbours along the axis are neighbours in memory, behind any prologue.
bool RunsThroughMemory(Value x, int64_t axis) {
  const Instruction* move = x.producer();
  if (move == nullptr) return ir::RowMajorStrides(x.shape())[axis] == 1;
  const ir::Attributes& at = move->attributes;
  const Value source = move->operands[0];
  if (move->op == Op::kTranspose) return RunsThroughMemory(source, at.axes[axis]);
  if (move->op == Op::kSlice) return at.strides[axis] == 1 && RunsThroughMemory(source, axis);
  return axis == x.rank() - 1 && at.axes[0] < source.rank() - 1 &&
         RunsThroughMemory(source, source.rank() - 1);
}

// A tile holds whole windows.
bool FitsInTile(const Instruction& pool, const Instruction& anchor) {
  constexpr int64_t kLargestWindow = 4;
  const ir::Attributes& at = pool.attributes;
  const auto is_zero = [](int64_t size) { return size == 0; };
  if (at.window != at.strides || !std::ranges::all_of(ir::Join(at.low, at.high), is_zero))
    return false;
  if (anchor.op == Op::kWinogradConv) {
    const int64_t side = ir::Winograd(anchor).outputs;
    return side % at.window[0] == 0 && side % at.window[1] == 0;
  }
  return anchor.op == Op::kConv && !Contraction(anchor).channelwise &&
         ElementCount(at.window) <= kLargestWindow;
}

class Bid {
 public:
  // A product's panels are `given_panel` wide unless that is zero, and it says so in
  // `chosen_panel`.
  Bid(const ir::KernelRequest& request, const Machine& machine, int64_t given_panel,
      int64_t& chosen_panel)
      : given_panel_(given_panel),
        chosen_panel_(chosen_panel),
        request_(request),
        body_(request.body),
        machine_(machine),
        anchor_(AnchorOf(body_)),
        lhs_(anchor_.operands.front()),
        rhs_(anchor_.operands.back()) {}

  std::optional<ir::KernelOffer> Offer(TileTarget::Scope scope, bool winograd) const {
    const Instruction* pool = FusedPool(body_);
    if ((anchor_.op == Op::kConvInputGrad && !ir::IsPlainDepthwise(anchor_)) ||
        !IsFloat(anchor_.result().dtype()))
      return Decline("has no tiles for this op and type");
    if (pool && !FitsInTile(*pool, anchor_))
      return Decline("cannot hold the pooling's windows in a tile");
    // Only a dot reads its operands in any order equally well.
    if (anchor_.op != Op::kDot && !std::ranges::all_of(anchor_.operands, [](Value x) {
          return RunsThroughMemory(x, x.rank() - 1);
        })) {
      return Decline("needs the channels to lie together");
    }
    const bool has_one_result = body_.results().size() == 1 || anchor_.op == Op::kMaxPool;
    const bool is_sliced = !pool && body_.results()[0].shape() != anchor_.result().shape();
    if (is_sliced && !HasGates()) return Decline("takes slices only as a few rows of equal gates");
    if (anchor_.op == Op::kWinogradConv)
      return has_one_result ? OfferWinograd() : Decline(kOneResult);
    if (const auto side = WinogradGradientSide(anchor_); side && winograd && !is_sliced)
      return NamedWinograd(*side, WinogradGradientScratchBytes(body_, machine_));
    const Contraction contraction(anchor_);
    if (IsLongSum(contraction) && !is_sliced) {
      return ir::KernelOffer{.kernel = std::string(kLongSumKernel),
                             .in_place = ReadInStep(body_),
                             .scratch_bytes = LongSumScratchBytes(body_, machine_)};
    }
    // Asked again without the prologue, it may be a long sum.
    if (HasLongLeft(contraction) && rhs_.producer() != nullptr)
      return Decline("needs the right operand of a long sum in memory");
    if (contraction.channelwise)
      return has_one_result ? std::optional(Named("channelwise")) : Decline(kOneResult);
    if (contraction.columns.empty()) return Decline(kBetterReduced);
    const bool is_weight = request_.prepared[PositionOf(rhs_)];
    const Product product(body_, machine_, is_weight ? given_panel_ : 0);
    chosen_panel_ = product.tile_columns;
    return OfferProduct(product, scope == TileTarget::kWhereItBeatsALibrary);
  }

 private:
  std::nullopt_t Decline(std::string_view reason) const {
    return request_.Decline(fmt::format("{}{}", kKernelPrefix, reason));
  }

  ir::KernelOffer Named(std::string_view name) const {
    return {.kernel = fmt::format("{}{}", kKernelPrefix, name), .in_place = ReadInStep(body_)};
  }

  // Whether the epilogue's slices cut a dot's columns into equal parts, of whole vectors.
  bool HasGates() const {
    if (anchor_.op != Op::kDot || Contraction(anchor_).columns.size() != 1) return false;
    const Shape& whole = anchor_.result().shape();
    const Shape& part = body_.results()[0].shape();
    const int64_t width = part.back();
    const auto is_gate = [&](const Instruction& op) {
      return op.op != Op::kSlice || op.position < anchor_.position ||
             (op.result().shape() == part && op.operands[0].shape() == whole &&
              op.attributes.start.back() % width == 0 && op.attributes.strides.back() == 1);
    };
    return std::equal(part.begin(), part.end() - 1, whole.begin()) && whole.back() % width == 0 &&
           whole.back() <= kMostGates * width && ElementCount(part) <= kMostGatedRows * width &&
           width % machine_.Lanes(anchor_.result().dtype()) == 0 &&
           std::ranges::all_of(body_.instructions(), is_gate);
  }

  // Whether it is a plain product whose left operand has many terms, across memory.
  bool HasLongLeft(const Contraction& contraction) const {
    if (anchor_.op != Op::kDot || !contraction.batch.empty() || contraction.rows.empty() ||
        contraction.columns.empty() || ElementCount(contraction.terms) <= kMostTermsAcross) {
      return false;
    }
    const int64_t last_row = ir::AxesBesides(lhs_.rank(), anchor_.attributes.lhs_contract).back();
    return lhs_.shape()[last_row] > 1 && RunsThroughMemory(lhs_, last_row);
  }

  bool IsLongSum(const Contraction& contraction) const {
    if (anchor_.op == Op::kConvKernelGrad)
      return contraction.channelwise || contraction.columns.size() == 1;
    return HasLongLeft(contraction) && anchor_.result().shape().back() > 1 &&
           RunsThroughMemory(rhs_, contraction.rhs_columns.back());
  }

  size_t PositionOf(Value x) const {
    while (x.producer() != nullptr) x = x.producer()->operands[0];
    return body_.PositionOf(x);
  }

  // What has a prologue is asked for again without, and the prologue then joins the packing.
  std::optional<ir::KernelOffer> WithPackedRhs(ir::KernelOffer offer, ir::Layout layout) const {
    if (rhs_.producer() != nullptr || lhs_ == rhs_ || !ir::Uses(body_).only(rhs_))
      return Decline("packs its right operand, and so needs it by itself");
    offer.operand_layouts.resize(body_.parameters().size());
    offer.operand_layouts[PositionOf(rhs_)] = std::move(layout);
    return offer;
  }

  ir::KernelOffer NamedWinograd(int64_t side, int64_t scratch_bytes) const {
    return {.kernel = fmt::format("{0} {1}x{1}", kWinogradKernel, side),
            .in_place = ReadInStep(body_),
            .scratch_bytes = scratch_bytes};
  }

  std::optional<ir::KernelOffer> OfferWinograd() const {
    return WithPackedRhs(
        NamedWinograd(ir::Winograd(anchor_).outputs, WinogradScratchBytes(body_, machine_)),
        WinogradKernelLayout(body_, machine_));
  }

  std::optional<ir::KernelOffer> OfferProduct(const Product& product, bool selective) const {
    ir::KernelOffer offer =
        Named(fmt::format("tiles {}x{}", product.tile_rows * product.pooled, product.tile_columns));
    if (anchor_.op == Op::kConvKernelGrad)
      return selective ? Decline("is slow at a grouped kernel's gradient") : std::optional(offer);
    const bool is_dot = anchor_.op == Op::kDot;
    const bool contiguous = RunsThroughMemory(rhs_, product.contraction.rhs_columns.back());
    const bool prepared =
        request_.prepared[PositionOf(rhs_)] && !request_.prepared[PositionOf(lhs_)];
    // A reduction fills its lanes with terms.
    if (is_dot && (product.columns == 1 || (!contiguous && !prepared && product.rows == 1))) {
      return Decline(kBetterReduced);
    }
    const int64_t terms = ElementCount(product.contraction.terms);
    const int64_t panel_bytes =
        terms * product.tile_columns * static_cast<int64_t>(ByteSize(rhs_.dtype()));
    if (selective && anchor_.result().type().size() * terms > kLittleWork) {
      const bool rereads = product.rows > product.tile_rows;
      // A library blocks long sums for the cache, and transposes in registers.
      if (rereads && panel_bytes > machine_.cache_bytes)
        return Decline("would read a panel that overflows the cache");
      if (!contiguous && !prepared && product.rows < kRowsToHideTransposing)
        return Decline("would transpose the right operand for too few rows");
    }
    const int64_t matrix_bytes =
        rhs_.type().bytes() / ElementCount(ir::Pick(rhs_.shape(), product.contraction.rhs_batch));
    const bool is_one_panel = rhs_.producer() == nullptr && panel_bytes == matrix_bytes;
    // What fits in L1 is as quick to read wherever it lies.
    const bool worth_packing =
        prepared || (product.rows >= kTilesWorthPacking * product.tile_rows &&
                     matrix_bytes > kSmallMatrixBytes);
    if (contiguous && (is_one_panel || !worth_packing)) return offer;
    const std::optional<ir::KernelOffer> packed = WithPackedRhs(offer, product.PackedLayout());
    return packed || rhs_.producer() != nullptr ? packed : offer;
  }

  const int64_t given_panel_;
  int64_t& chosen_panel_;
  const ir::KernelRequest& request_;
  const ir::Function& body_;
  const Machine& machine_;
  const Instruction& anchor_;
  const Value lhs_, rhs_;
};

}  // namespace

std::optional<ir::KernelOffer> LoopTarget::Offer(const ir::KernelRequest& request) {
  return ir::KernelOffer{.kernel = std::string(kLoopKernel),
                         .in_place = ReadInStep(request.body),
                         .scratch_bytes = LowerToLoops(request.body).scratch_bytes};
}

std::optional<ir::KernelOffer> TileTarget::Offer(const ir::KernelRequest& request) {
  // Packing is left to the loops, where it can join what makes the operand.
  if (request.body.instructions()[0].op == Op::kReorder) return std::nullopt;
  const Shape& weights = AnchorOf(request.body).operands.back().shape();
  const auto kept = kept_panels_.find(weights);
  const Machine machine = request.serial ? machine_.Serial() : machine_;
  const int64_t panel = kept == kept_panels_.end() ? 0 : kept->second;
  return Bid(request, machine, panel, panels_[weights]).Offer(scope_, winograd_);
}

LoopKernel Lower(const Instruction& fusion, const Machine& machine) {
  if (fusion.attributes.kernel == kLoopKernel) {
    LoopKernel kernel = LowerToLoops(*fusion.body);
    for (LoopNest& nest : kernel.nests) {
      // These go down one strip of columns after another.
      const bool sums_columns =
          !nest.loops.back().reduced && std::ranges::any_of(nest.loops, &Loop::reduced);
      if (sums_columns) AddLookahead(nest, machine);
    }
    return kernel;
  }
  const auto body =
      ir::Rewrite(*fusion.body, [](const Instruction& op, const std::vector<Value>& in, auto&) {
        return IsComposite(op.op) ? ir::Expand(op, in[0]) : std::vector<Value>();
      });
  if (fusion.attributes.kernel == kLongSumKernel) return LowerLongSum(*body, machine);
  const Instruction& anchor = AnchorOf(*body);
  if (anchor.op == Op::kWinogradConv) return LowerWinograd(*body, machine);
  if (fusion.attributes.kernel.starts_with(kWinogradKernel))
    return LowerWinogradGradient(*body, machine);
  if (!Contraction(anchor).channelwise) return {ProductNests(Product(*body, machine))};
  LoopKernel kernel = {ChannelwiseNests(*body)};
  for (LoopNest& nest : kernel.nests) AddLookahead(nest, machine);
  return kernel;
}

}  // namespace kerf::codegen

#include "codegen/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "codegen/attention_calls.h"
#include "codegen/estimates.h"
#include "codegen/lowering.h"
#include "codegen/pairs.h"
#include "codegen/routine_calls.h"
#include "codegen/split_k.h"
#include "codegen/tiles.h"
#include "codegen/winograd.h"
#include "codegen/winograd_gradient.h"
#include "ir/index_map.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "ir/winograd.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

constexpr std::string_view kOneResult = "gives one result from this kind of kernel";

// Adds the parameters whose last axis is that of `x`, which is widened from them. False if the
// lanes of a vector of it would have to be gathered.
bool FindColumns(Value x, std::vector<Value>& parameters) {
  const Instruction* op = x.producer();
  if (x.rank() == 0 || x.ProducedBy(Op::kIota)) return true;
  if (op == nullptr) return parameters.push_back(x), true;
  const auto find = [&](Value operand) { return FindColumns(operand, parameters); };
  if (op->op == Op::kBroadcast)
    return !ir::Contains(op->axes(), x.rank() - 1) || find(op->operands[0]);
  if (op->op != Op::kGather) return std::ranges::all_of(op->operands, find);
  return op->as<ir::Indexing>().axis + std::ssize(op->operands) - 1 < op->operands[0].rank() &&
         find(op->operands[0]);
}

class Bid {
 public:
  // A product's panels are `given_panel` wide unless that is zero, and it says so in
  // `chosen_panel`.
  Bid(const ir::KernelRequest& request, const Machine& machine, int64_t passed_over,
      int64_t given_panel, int64_t& chosen_panel)
      : passed_over_(passed_over),
        given_panel_(given_panel),
        chosen_panel_(chosen_panel),
        request_(request),
        body_(request.body),
        machine_(machine),
        anchor_(AnchorOf(body_)),
        lhs_(anchor_.operands.front()),
        rhs_(anchor_.operands.back()) {}

  std::optional<ir::KernelOffer> Offer(bool winograd) const {
    if (ComputesOperand(anchor_)) return Decline("would compute the operand again for each tile");
    const Instruction* pool = FusedPool(body_);
    if (anchor_.op == Op::kConvInputGrad && !ir::IsPlainDepthwise(anchor_))
      return Decline("has no tiles for this op");
    if (pool && !FitsInTile(*pool, anchor_, machine_.costs))
      return Decline("cannot hold the pooling's windows in a tile");
    // Only a dot reads its operands in any order equally well.
    if (anchor_.op != Op::kDot && !std::ranges::all_of(anchor_.operands, [](Value x) {
          return IsWidened(x) || RunsThroughMemory(x, x.rank() - 1);
        })) {
      return Decline("needs the channels to lie together");
    }
    const bool has_one_result = body_.results().size() == 1 || anchor_.op == Op::kMaxPool;
    const bool is_sliced = !pool && body_.results()[0].sizes() != anchor_.result().sizes();
    if (is_sliced && !HasGates()) return Decline("takes slices only as a few rows of equal gates");
    if (IsWidened(rhs_)) return OfferWidening();
    if (anchor_.op == Op::kWinogradConv)
      return has_one_result ? OfferWinograd() : Decline(kOneResult);
    if (const auto plan = winograd ? PlanWinogradGradient(body_, machine_) : std::nullopt)
      return With(*plan, WinogradGradientScratchBytes(body_, *plan));
    const Contraction contraction(anchor_);
    if (WantsSplitK(contraction) && !is_sliced) {
      const auto offer = [&](const auto& plan) { return With(plan, ScratchBytes(body_, plan)); };
      return contraction.channelwise ? offer(PlanChannelwiseSplitK(body_, machine_))
                                     : offer(PlanSplitK(body_, machine_));
    }
    if (HasDeepStridedLeft(contraction) && rhs_.producer() != nullptr)
      return Decline("needs the right operand of a split-K GEMM in memory");
    if (contraction.channelwise)
      return has_one_result ? std::optional(With(PlanChannelwise(body_, machine_)))
                            : Decline(kOneResult);
    if (contraction.columns.empty()) return With(ir::LoopsPlan());
    const bool is_weight = request_.prepared[PositionOf(rhs_)];
    const Product product(body_, machine_);
    return OfferProduct(product, Plan(product, is_weight ? given_panel_ : 0));
  }

 private:
  std::nullopt_t Decline(std::string_view reason) const {
    return request_.Decline(fmt::format("llvm {}", reason));
  }

  ir::KernelOffer With(const auto& plan, int64_t scratch_bytes = 0) const {
    return {.plan = plan,
            .cycles = Estimate(body_, plan, machine_),
            .in_place = ReadAtSameIndex(body_),
            .scratch_bytes = scratch_bytes};
  }

  ir::KernelOffer With(const Product& product, const ir::TilesPlan& plan, bool strided) const {
    return {.plan = plan,
            .cycles = Estimate(product, plan, strided),
            .in_place = ReadAtSameIndex(body_)};
  }

  ir::TilesPlan Plan(const Product& product, int64_t panel) const {
    const ir::TilesPlan plan = PlanTiles(product, panel, passed_over_);
    chosen_panel_ = PanelFor(plan, panel);
    return plan;
  }

  // Whether the epilogue's slices cut a dot's columns into equal parts, of whole vectors.
  bool HasGates() const {
    if (anchor_.op != Op::kDot || Contraction(anchor_).columns.size() != 1) return false;
    if (anchor_.result().type().is_symbolic()) return false;
    const Shape& whole = anchor_.result().shape();
    const Shape& part = body_.results()[0].shape();
    const int64_t width = part.back();
    const auto is_gate = [&](const Instruction& op) {
      return op.op != Op::kSlice || op.position < anchor_.position ||
             (op.result().shape() == part && op.operands[0].shape() == whole &&
              op.as<ir::Strided>().start.back().most() % width == 0 &&
              op.as<ir::Strided>().strides.back() == 1);
    };
    return std::equal(part.begin(), part.end() - 1, whole.begin()) && whole.back() % width == 0 &&
           whole.back() <= machine_.costs.most_gates * width &&
           ElementCount(part) <= machine_.costs.most_gated_rows * width &&
           width % std::max(machine_.Lanes(anchor_.result().dtype()), machine_.panel_columns) ==
               0 &&
           std::ranges::all_of(body_.instructions(), is_gate);
  }

  // Whether it is a plain product whose left operand has a long reduction axis, across memory.
  bool HasDeepStridedLeft(const Contraction& contraction) const {
    if (anchor_.op != Op::kDot || !contraction.batch.empty() || contraction.rows.empty() ||
        contraction.columns.empty() || anchor_.result().type().is_symbolic() ||
        contraction.depth() <= machine_.costs.deepest_strided_reduction) {
      return false;
    }
    const int64_t last_row =
        ir::AxesBesides(lhs_.rank(), anchor_.as<ir::DotAxes>().lhs_contract).back();
    return lhs_.shape()[last_row] > 1 && RunsThroughMemory(lhs_, last_row);
  }

  bool WantsSplitK(const Contraction& contraction) const {
    if (anchor_.op == Op::kConvKernelGrad)
      return contraction.channelwise || contraction.columns.size() == 1;
    return HasDeepStridedLeft(contraction) && anchor_.result().shape().back() > 1 &&
           RunsThroughMemory(rhs_, contraction.rhs_columns.back());
  }

  size_t PositionOf(Value x) const {
    while (x.producer() != nullptr) x = x.producer()->operands[0];
    return body_.PositionOf(x);
  }

  // An operand's prologue cannot be in the kernel then. It joins the packing instead.
  std::optional<ir::KernelOffer> WithPackedRhs(ir::KernelOffer offer, ir::Layout layout) const {
    if (rhs_.producer() != nullptr || lhs_ == rhs_ || !ir::Uses(body_).only(rhs_))
      return Decline("packs its right operand, and so needs it by itself");
    offer.operand_layouts.resize(body_.parameters().size());
    offer.operand_layouts[PositionOf(rhs_)] = std::move(layout);
    return offer;
  }

  std::optional<ir::KernelOffer> OfferWinograd() const {
    const ir::WinogradPlan plan = PlanWinograd(body_, machine_);
    return WithPackedRhs(With(plan, WinogradScratchBytes(body_, plan)),
                         WinogradKernelLayout(plan, machine_));
  }

  // Its codes and its tables are each packed in panels.
  std::optional<ir::KernelOffer> OfferWidening() const {
    if (anchor_.op != Op::kDot && anchor_.op != Op::kConv)
      return Decline("widens no weights for this op");
    const Contraction contraction(anchor_);
    std::vector<Value> packed;
    if (contraction.channelwise || !contraction.batch.empty() ||
        !ir::Contains(contraction.rhs_columns, rhs_.rank() - 1) || !FindColumns(rhs_, packed))
      return Decline("widens only weights whose columns lie together");
    const Product product(body_, machine_);
    ir::KernelOffer offer = With(product, Plan(product, given_panel_), /*strided=*/false);
    offer.operand_layouts.resize(body_.parameters().size());
    for (const Value x : packed) {
      const int64_t first = x.rank() - std::ssize(contraction.rhs_columns);
      if (first <= 0 || x.shape().back() <= chosen_panel_ || x == lhs_) continue;
      offer.operand_layouts[body_.PositionOf(x)] = {
          ir::Join(ir::AxesBetween(first, x.rank()), ir::AxesBetween(0, first)),
          {{x.rank() - 1, chosen_panel_}}};
    }
    return offer;
  }

  int64_t LastSummedAxis() const {
    return anchor_.op == Op::kDot ? anchor_.as<ir::DotAxes>().lhs_contract.back() : lhs_.rank() - 1;
  }

  std::optional<ir::KernelOffer> OfferProduct(const Product& product,
                                              const ir::TilesPlan& plan) const {
    if (anchor_.op == Op::kConvKernelGrad) return With(product, plan, /*strided=*/false);
    if (product.terms > 1 && product.columns > 1 && lhs_ != rhs_) {
      if (lhs_.producer() != nullptr && !RunsThroughMemory(lhs_, LastSummedAxis()))
        return Decline("needs the k of a word to lie together");
      return WithPackedRhs(With(product, WithPackedPanels(product, plan), /*strided=*/false),
                           product.PackedLayout(chosen_panel_));
    }
    const bool is_dot = anchor_.op == Op::kDot;
    const bool contiguous = RunsThroughMemory(rhs_, product.contraction.rhs_columns.back());
    const bool prepared =
        request_.prepared[PositionOf(rhs_)] && !request_.prepared[PositionOf(lhs_)];
    // A reduction has its lanes along the reduction axis, which is how these operands lie.
    if (is_dot && (product.columns == 1 || (!contiguous && !prepared && product.rows == 1))) {
      return With(ir::LoopsPlan());
    }
    const int64_t depth = product.contraction.depth();
    const int64_t panel_bytes =
        depth * chosen_panel_ * static_cast<int64_t>(ByteSize(rhs_.dtype()));
    const int64_t matrix_bytes =
        rhs_.type().bytes() / ElementCount(ir::Pick(rhs_.bounds(), product.contraction.rhs_batch));
    const bool is_one_panel = rhs_.producer() == nullptr && panel_bytes == matrix_bytes;
    // What fits in L1 is as quick to read wherever it lies.
    const bool worth_packing =
        prepared ||
        (product.rows >= machine_.costs.tiles_worth_packing * plan.rows &&
         matrix_bytes > machine_.first_cache_bytes / machine_.costs.small_matrices_in_first_cache);
    ir::KernelOffer offer = With(product, plan, /*strided=*/!contiguous);
    if (contiguous && (is_one_panel || !worth_packing)) return offer;
    const std::optional<ir::KernelOffer> packed =
        WithPackedRhs(With(product, WithPackedPanels(product, plan), /*strided=*/false),
                      product.PackedLayout(chosen_panel_));
    return packed || rhs_.producer() != nullptr ? packed : offer;
  }

  const int64_t passed_over_, given_panel_;
  int64_t& chosen_panel_;
  const ir::KernelRequest& request_;
  const ir::Function& body_;
  const Machine& machine_;
  const Instruction& anchor_;
  const Value lhs_, rhs_;
};

}  // namespace

std::optional<ir::KernelOffer> LoopTarget::Offer(const ir::KernelRequest& request) {
  const Machine machine = request.serial ? machine_.Serial() : machine_;
  if (Has(request.body.instructions().back().op, ir::kAttends)) {
    const ir::AttentionPlan plan = PlanAttention(request.body, machine);
    return ir::KernelOffer{.plan = plan,
                           .scratch_bytes = ScratchBytes(request.body, plan, machine)};
  }
  if (Has(request.body.instructions().back().op, ir::kRoutine)) {
    const ir::RoutinePlan plan = PlanRoutine(request.body, machine);
    return ir::KernelOffer{.plan = plan, .scratch_bytes = ScratchBytes(request.body, plan)};
  }
  return ir::KernelOffer{.plan = ir::LoopsPlan(),
                         .in_place = ReadAtSameIndex(request.body),
                         .scratch_bytes = LowerToLoops(request.body).scratch_bytes};
}

std::optional<ir::KernelOffer> TileTarget::Offer(const ir::KernelRequest& request) {
  // Packing is left to the loops, where it can join what makes the operand.
  if (request.body.instructions()[0].op == Op::kReorder) return std::nullopt;
  const Shape& weights = AnchorOf(request.body).operands.back().shape();
  const auto kept = kept_panels_.find(weights);
  const Machine machine = request.serial ? machine_.Serial() : machine_;
  const int64_t panel = machine.panel_columns > 0 || kept == kept_panels_.end()
                            ? machine.panel_columns
                            : kept->second;
  return Bid(request, machine, passed_over_, panel, panels_[weights]).Offer(winograd_);
}

std::optional<ir::KernelOffer> PairTarget::Offer(const ir::KernelRequest& request) {
  const ir::Function& body = request.body;
  const Machine machine = request.serial ? machine_.Serial() : machine_;
  if (body.instructions()[0].op == Op::kReorder || !CanPair(body, machine)) return std::nullopt;
  const size_t weights = body.PositionOf(AnchorOf(body).operands[1]);
  const ir::PairsPlan plan = PlanPairs(body, machine);
  ir::KernelOffer offer = {.plan = plan,
                           .cycles = Estimate(body, plan, request.prepared[weights], machine),
                           .in_place = ReadAtSameIndex(body),
                           .scratch_bytes = ScratchBytes(body, plan)};
  if (offer.cycles >= request.cycles_to_beat)
    return request.Decline("llvm pairs would take longer");
  offer.operand_layouts.resize(body.parameters().size());
  offer.operand_layouts[weights] = PairedLayout(body);
  return offer;
}

}  // namespace kerf::codegen

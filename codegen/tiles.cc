#include "codegen/tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "codegen/lookahead.h"
#include "ir/widening.h"

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Dims;
using ir::Instruction;
using ir::Value;

using ir::CostModel;
using ir::TilesPlan;

// Tiles of `size` along an axis. The last is moved back until it fits, and leaves alone the places
// that it then shares with the one before. A free extent may be less than a tile, which then
// overhangs it.
struct Overlapped {
  Overlapped(NestBuilder& nest, const Affine& tile, int64_t size, const ir::Dim& extent)
      : nest(nest),
        extent(extent),
        own(tile * size),
        overhangs(!extent.constant() && !IsMultiple(extent, size)),
        first(overhangs || IsMultiple(extent, size) ? own : nest.Clamp(own, extent - size + 1)),
        shared((CeilDivide(extent, size) * size - extent).constant().value_or(0)) {}

  int Guard(int64_t place) const {
    if (overhangs) return place == 0 ? kAlways : nest.Inside(own + place, extent);
    return place < shared ? nest.Inside(first - own, 1) : kAlways;
  }

  NestBuilder& nest;
  ir::Dim extent;
  Affine own;
  bool overhangs;
  Affine first;
  int64_t shared;
};

// Unrolls `counts` of each reduction axis, and appends the reduced loops over the rest.
void AppendReducedLoops(const ir::Sizes& reduction, const Shape& counts, std::vector<Loop>& loops) {
  for (size_t i = 0; i < reduction.size(); ++i)
    loops.push_back({FloorDivide(reduction[i], counts[i]), true});
}

// For a nest whose reduced loops come just before its last.
Unrolling UnrollingOf(const NestBuilder& nest, const ir::Sizes& reduction, const Shape& counts,
                      int64_t sums, const CostModel& costs) {
  Unrolling taken = {{nest.counters().end() - 1 - std::ssize(reduction), nest.counters().end() - 1},
                     counts,
                     ir::ToSizes(counts) != reduction};
  for (size_t i = 0; i < reduction.size(); ++i) taken.first[i] = taken.first[i] * counts[i];
  if (taken.looped)
    taken.chains = std::min(ElementCount(counts), CeilDivide(costs.busy_accumulators, sums));
  return taken;
}

void UseUnrolling(Elements& nest, const Instruction& anchor, const Unrolling& unrolling) {
  nest.set_anchor_rule([&nest, &anchor, unrolling](const Instruction& op, const Index& index, int) {
    return ContractionElement(nest, op, index, &op == &anchor ? unrolling : Unrolled(nest, op));
  });
}

// Where a tile has too few sums, each is split into chains over neighbouring k.
Shape UnrolledCounts(const ir::Sizes& reduction, int64_t sums, const CostModel& costs) {
  const std::optional<int64_t> taps = ProductOf(reduction).constant();
  if (taps && *taps <= costs.most_unrolled_taps) return ToShape(reduction);
  Shape counts(reduction.size(), 1);
  counts.back() = CeilDivide(costs.busy_accumulators, sums);
  while (!IsMultiple(reduction.back(), counts.back())) --counts.back();
  return counts;
}

// Each panel of the second operand meets a block of row tiles, which stay in the cache for the next
// panel. Threads share out the blocks if the rows are the larger, and otherwise the panels, so that
// each keeps to its own part of the weights.
int64_t TilesPerBlock(const Product& product, int64_t tile_rows, const ir::Type& rhs) {
  const std::vector<Value>& operands = product.contraction.op.operands;
  const Shape shape = product.body.results()[0].bounds();
  const int64_t batch = ElementCount(ir::Pick(shape, product.contraction.batch));
  const int64_t left = operands[0].type().bytes() / batch;
  const int64_t right = rhs.bytes() / batch;
  const int64_t tiles = CeilDivide(product.rows, tile_rows);
  const Machine& machine = product.machine;
  const bool stays_cached = right <= machine.CacheShare(machine.costs.resident_weights_share);
  if (stays_cached && left >= right / machine.costs.weights_per_streamed_byte) return 1;
  int64_t blocks = CeilDivide(left, machine.CacheShare(machine.costs.row_block_share));
  if (left > right && batch == 1)
    blocks = CeilDivide(blocks, product.machine.threads) * product.machine.threads;
  return CeilDivide(tiles, blocks);
}

// For a nest whose first loop takes a tile of rows through all the columns. Its rows of the left
// operand, of the results and of what is added to them lie together, and are fetched in that order.
void FetchNextRows(const Product& product, const TilesPlan& plan, bool has_all_columns,
                   LoopNest& nest) {
  const ir::Function& body = product.body;
  const auto fetch = [&](size_t buffer, const ir::Type& type) {
    if (!type.layout.row_major() || !product.machine.ComesFromMemory(type.bytes())) return;
    const int64_t tile = type.size() / product.rows * plan.rows;
    Affine ahead = {.loops = Dims(nest.loops.size()),
                    .constant = CeilDivide(product.machine.costs.elements_ahead, tile) * tile};
    ahead.loops[0] = tile;
    AddStream(nest, 1, static_cast<int>(buffer), type.dtype, ahead, tile, product.machine);
  };
  const Value left = product.contraction.op.operands[0];
  const ir::Sizes result = body.results()[0].sizes();
  size_t buffer = 0;
  for (const ir::Parameter& parameter : body.parameters()) {
    const Value x = parameter.value;
    const bool is_matrix =
        x == left &&
        x.type().size() == product.rows * product.contraction.depth() * product.terms &&
        x.sizes().back() == product.contraction.reduction.back() * product.terms;
    if (is_matrix || (x != left && has_all_columns && x.sizes() == result)) fetch(buffer, x.type());
    ++buffer;
  }
  for (const Value y : body.results()) {
    if (has_all_columns) fetch(buffer++, y.type());
  }
}

// The loops are: the batch, blocks of rows, columns by panels, the block's tiles, k, lanes.
LoopNest ProductNest(const Product& product, const TilesPlan& plan, const Run& panels) {
  const CostModel& costs = product.machine.costs;
  const Contraction& contraction = product.contraction;
  const Value result = product.body.results()[0];
  const ir::Sizes sizes = result.sizes(), row_shape = ir::Pick(sizes, contraction.rows);
  const ir::Dim all_rows = ProductOf(row_shape), tiles = CeilDivide(all_rows, plan.rows);
  const int64_t block = plan.block;
  // One block of a free number of tiles is as long as it needs to be.
  const bool is_one_block = block >= tiles.most();
  const int64_t vectors = CeilDivide(panels.size, product.lanes);
  const int64_t panel_columns = PanelFor(plan, product.panel()),
                together = std::min(panels.size, panel_columns);
  const bool is_one_vector =
      product.lanes > 1 && together > 1 && std::has_single_bit(static_cast<uint64_t>(together)) &&
      std::ranges::any_of(product.body.instructions(), ir::IsTranscendental, &Instruction::op);
  const int64_t lanes = is_one_vector ? together : std::min(product.lanes, panels.size);
  const int64_t sums = plan.rows * product.pooled * product.gates * vectors;
  Shape counts = UnrolledCounts(contraction.reduction, sums, costs);
  // The bit fields of a word come from one load.
  if (product.widening > 0 && counts.size() > 1 &&
      contraction.reduction.back().most() <= costs.most_unrolled_taps)
    counts.back() = contraction.reduction.back().most();
  ir::Sizes columns = ir::Pick(sizes, contraction.columns);
  columns.back() = contraction.groups;
  const ir::Sizes batch = ir::Pick(sizes, contraction.batch);
  std::vector<Loop> loops =
      LoopsOver(Join(Join(batch, {is_one_block ? 1 : CeilDivide(tiles, block)}),
                     Join(columns, {panels.count, is_one_block ? tiles : block})));
  AppendReducedLoops(contraction.reduction, counts, loops);
  loops.push_back({lanes});
  Elements nest(product.body, loops);
  Unrolling unrolling = UnrollingOf(nest, contraction.reduction, counts, sums, costs);
  unrolling.terms = product.terms;
  UseUnrolling(nest, contraction.op, unrolling);

  auto counter = nest.counters().begin();
  const auto take = [&](const ir::Sizes& axes) {
    counter += std::ssize(axes);
    return Index(counter - std::ssize(axes), counter);
  };
  const Index in_batch = take(batch);
  const Affine first_tile = *counter++ * block;
  Index column = take(columns);
  const Affine panel = column.back() * product.columns + *counter++ * panels.size + panels.first;
  const Affine in_block = *counter;
  nest.nest().is_one_vector = is_one_vector;
  nest.nest().guard = nest.Inside(first_tile + in_block, tiles);
  const Overlapped rows(nest, first_tile + in_block, plan.rows, all_rows);
  for (int64_t row = 0; row < plan.rows; ++row) {
    const Affine number =
        rows.overhangs && row > 0 ? nest.Clamp(rows.first + row, all_rows) : rows.first + row;
    const Index outer = Join(in_batch, nest.Unflatten(number, row_shape));
    for (int64_t vector = 0; vector * lanes < panels.size; ++vector) {
      // The last vector too is moved back until it fits.
      column.back() =
          panel + nest.counters().back() + std::min(vector * lanes, panels.size - lanes);
      const auto exists = [&](int guard) {
        return sizes.back().constant() ? guard : nest.Inside(column.back(), sizes.back(), guard);
      };
      nest.WriteAll(Join(outer, column), exists(rows.Guard(row)), exists(kAlways));
    }
    nest.nest().stores.back().ends_round = unrolling.looped;
  }

  const bool streams = block == 1 && batch.empty() && unrolling.looped;
  const bool has_all_columns = panels.count * panels.size == product.columns;
  // A tile's rows lie far apart, and a processor's own prefetcher follows only so many.
  nest.nest().prefetches_epilogue =
      result.type().bytes() > product.machine.cache_bytes &&
      contraction.depth() >= costs.depth_to_hide_fetching &&
      !(streams && has_all_columns && product.machine.ComesFromMemory(result.type().bytes()));

  // Weights come from far away, so a block's tiles each fetch their share of the next panel.
  const Value weights = contraction.op.operands[1];
  nest.nest().streamed_bytes =
      weights.type().is_symbolic()
          ? 0
          : weights.type().bytes() / product.columns * panels.count.most() * panels.size;
  if (product.machine.prefetches && !weights.type().layout.row_major() && unrolling.looped &&
      block >= vectors && product.gates == 1 && !weights.type().is_symbolic()) {
    const std::vector<Expression>& made = nest.nest().expressions;
    const Expression word = *std::ranges::find_if(made, [&](const Expression& load) {
      return load.kind == Expression::kLoad && load.buffer == nest.ParameterBuffer(weights) &&
             ByteSize(load.dtype) == ByteSize(weights.dtype(), product.terms);
    });
    Affine place = word.affine;
    const Affine k = nest.Position(unrolling.first, contraction.reduction);
    const int64_t depth = contraction.depth();
    // There may be few tiles, so the first of a free number fetch it all.
    const int64_t fetchers = tiles.constant() ? block : std::min(block, 2 * vectors);
    place = place - nest.counters().back() - k * panel_columns + depth * plan.columns +
            (nest.Clamp(in_block, fetchers) * depth + k) * CeilDivide(plan.columns, fetchers);
    nest.nest().prefetches = {nest.Load(word.buffer, word.dtype, place)};
  }
  if (streams) FetchNextRows(product, plan, has_all_columns, nest.nest());
  return std::move(nest).Finish();
}

// The last spatial axis of a channelwise op's result.
int64_t RowAxis(const Instruction& op) {
  return std::ssize(op.as<ir::Window>().strides) - (op.op == ir::Op::kConvKernelGrad ? 1 : 0);
}

// A tile is a few neighbours along a row of the image, which share most of what they load. The
// loops are: the tiles, the taps that are not unrolled, the channels.
LoopNest ChannelwiseNest(const ir::Function& body, size_t which, const ir::ChannelwisePlan& plan,
                         const CostModel& costs) {
  const Contraction contraction(AnchorOf(body));
  const Value result = body.results()[which];
  const int64_t along = RowAxis(contraction.op);
  const int64_t unit = plan.period, size = plan.pixels / unit;
  const ir::Dim pixels = result.size(along), width = CeilDivide(pixels, unit);

  Shape counts(contraction.reduction.size(), 1);
  for (int64_t axis = std::ssize(counts) - 1; axis >= 0; --axis) {
    const int64_t taps = contraction.reduction[axis].most();
    if (ElementCount(counts) * taps > costs.most_unrolled_taps) break;
    counts[axis] = taps;
  }
  ir::Sizes tiles = ir::Pick(result.sizes(), contraction.rows);
  tiles[along] = CeilDivide(width, size);
  std::vector<Loop> loops = LoopsOver(tiles);
  AppendReducedLoops(contraction.reduction, counts, loops);
  loops.push_back({result.size(contraction.columns[0])});
  Elements nest(body, loops);
  const Unrolling unrolling = UnrollingOf(nest, contraction.reduction, counts, plan.pixels, costs);
  UseUnrolling(nest, contraction.op, unrolling);

  Index index(nest.counters().begin(), nest.counters().begin() + std::ssize(tiles));
  index.insert(index.begin() + contraction.columns[0], nest.counters().back());
  const Overlapped tile(nest, index[along], size, width);
  for (int64_t place = 0; place < size * unit; ++place) {
    index[along] = tile.first * unit + place;
    const int exists =
        pixels.constant() || place == 0 ? kAlways : nest.Inside(index[along], pixels);
    const auto tap = [&] {
      const ir::Type& pooled = body.results()[0].type();
      const int largest =
          nest.Load(nest.ResultBuffer(0), pooled.dtype, nest.Position(index, pooled), exists);
      return WinningTap(nest, contraction.op, index, unrolling, largest);
    };
    nest.Write(which, index, which == 0 ? nest.At(result, index, exists) : tap(),
               pixels.constant() ? tile.Guard(place / unit) : exists);
  }
  return std::move(nest).Finish();
}

}  // namespace

Product::Product(const ir::Function& body, const Machine& machine)
    : body(body),
      machine(machine),
      contraction(AnchorOf(body)),
      widening(std::ranges::count_if(WideningOps(contraction.op.operands[1]), ir::IsElementwise,
                                     &Instruction::op)),
      rows(ElementCount(ir::Pick(body.results()[0].bounds(), contraction.rows))),
      columns(body.results()[0].bounds().back() / contraction.groups),
      pooled(FusedPool(body) ? ElementCount(FusedPool(body)->as<ir::Window>().size) : 1),
      gates(ElementCount(ir::Pick(contraction.op.result().bounds(), contraction.columns)) /
            ElementCount(ir::Pick(body.results()[0].bounds(), contraction.columns))),
      lanes(machine.Lanes(contraction.op.result().dtype())) {
  const std::vector<Value>& operands = contraction.op.operands;
  const int64_t most = machine.narrow.Terms(operands[0].dtype(), operands[1].dtype());
  if (contraction.reduction.empty() || !IsMultiple(contraction.reduction.back(), most)) return;
  terms = most;
  contraction.reduction.back() = FloorDivide(contraction.reduction.back(), terms);
}

ir::Layout Product::PackedLayout(int64_t panel) const {
  ir::Layout layout = {
      Join(Join(contraction.rhs_batch, contraction.rhs_columns), contraction.rhs_reduction),
      {{contraction.rhs_columns.back(), panel}}};
  if (terms > 1) layout.blocks.push_back({contraction.rhs_reduction.back(), terms});
  return layout;
}

int64_t Product::panel() const {
  std::vector<Value> packed = {contraction.op.operands[1]};
  // Widened weights are read through their codes and tables.
  for (const ir::Parameter& parameter : body.parameters()) {
    if (ir::IsWidened(packed[0])) packed.push_back(parameter.value);
  }
  for (const Value x : packed) {
    const ir::Layout& layout = x.type().layout;
    if (!layout.blocks.empty() &&
        (x != packed[0] || layout.blocks[0].axis == contraction.rhs_columns.back()))
      return layout.blocks[0].size;
  }
  return 0;
}

int64_t PanelFor(const TilesPlan& plan, int64_t panel) {
  return panel > 0 && plan.columns % panel == 0 ? panel : plan.columns;
}

// A cycle starts two loads.
double TileCycles(int64_t rows, int64_t vectors, const CostModel& costs) {
  const auto r = static_cast<double>(rows);
  const auto v = static_cast<double>(vectors);
  const double rest =
      costs.vector_load_cycles * v + costs.element_load_cycles * r + costs.loop_cycles;
  // Slower multiply-adds hide more of the rest.
  return std::max({r * v * costs.multiply_add_cycles, (r + v) / 2, 2 * v}) +
         rest / (2 * costs.multiply_add_cycles);
}

double CyclesOfTiles(const Product& product, int64_t height, int64_t vectors) {
  const CostModel& costs = product.machine.costs;
  const int64_t all = CeilDivide(product.columns, product.lanes);
  const int64_t rows = height * product.pooled, tiles = CeilDivide(product.rows, height);
  const int64_t matrices =
      product.body.results()[0].type().size() / (product.rows * product.columns);
  // Threads share out the whole panels, and then the narrower one. Each waits for the last.
  const auto of_panels = [&](int64_t count, int64_t width) {
    const double each =
        TileCycles(rows, width * product.gates, costs) +
        static_cast<double>(width * product.gates * product.widening) * costs.widening_cycles;
    const int64_t parts = matrices * tiles * count;
    const int64_t tasks =
        product.machine.TasksFor(each * static_cast<double>(parts * product.contraction.depth()));
    return each * static_cast<double>(CeilDivide(parts, tasks) * tasks) /
           static_cast<double>(matrices);
  };
  const double whole = of_panels(all / vectors, vectors);
  return all % vectors == 0 ? whole
                            : costs.ragged_panel_factor * (whole + of_panels(1, all % vectors));
}

TilesPlan PlanTiles(const Product& product, int64_t panel, int64_t passed_over) {
  const CostModel& costs = product.machine.costs;
  const int64_t all = CeilDivide(product.columns, product.lanes);
  const ir::Type& rhs = product.contraction.op.operands[1].type();
  const bool spans_panels = product.panel() == 0 && product.machine.panel_columns > 0;
  panel = std::min(product.panel() > 0 ? product.panel() : panel, product.columns);

  constexpr double kMisfit = 1e3;
  // Pairs are multiplied into a register of their own, and widening takes one and a constant. A
  // vector of bytes that is split into pairs takes two.
  const Machine& machine = product.machine;
  const bool has_pairs = product.terms == 2 && IsInteger(rhs.dtype);
  const bool splits = product.terms == 4 && product.lanes > 1 &&
                      machine.narrow.byte_method == ir::NarrowInstructions::kTwoPairDots;
  const int64_t registers =
      machine.integer_registers > 0 && IsInteger(product.contraction.op.result().dtype())
          ? machine.integer_registers
          : machine.vector_registers - (splits                 ? 3
                                        : product.widening > 0 ? 2
                                                               : int{has_pairs});
  // One row of one panel is allowed even if it spills.
  const int64_t fewest = spans_panels ? CeilDivide(panel, product.lanes) : 0;
  std::vector<std::pair<double, TilesPlan>> best;  // Of each width.
  for (int64_t vectors = 1;
       vectors <= all && (vectors <= fewest || vectors * product.gates <= costs.most_tile_vectors);
       ++vectors) {
    // Each gate begins a panel.
    if (product.gates > 1 && all % vectors != 0) continue;
    const int64_t columns = std::min(product.columns, vectors * product.lanes);
    auto& [least, plan] =
        best.emplace_back(std::numeric_limits<double>::infinity(), TilesPlan{1, 1});
    for (int64_t height = 1;
         height <= product.rows && height * product.pooled <= costs.most_tile_rows; ++height) {
      // Beside the sums, registers hold an element of the left operand, and a row of the right if
      // it is used again. A single row is so short that its words and tables must stay there too.
      const int64_t held =
          (height * product.pooled > 1 ? height * product.pooled + 1 + int{splits} : 1) +
          (product.widening > 2 && height == 1 ? 5 : 0);
      if (held * vectors * product.gates + 1 > registers && (height > 1 || vectors != fewest))
        break;
      const bool fits = panel == 0 || (spans_panels ? columns % panel == 0 : columns == panel);
      const double cycles = CyclesOfTiles(product, height, vectors) * (fits ? 1 : kMisfit);
      if (cycles >= least) continue;
      least = cycles;
      plan = {height, columns};
    }
  }
  std::ranges::stable_sort(best, {}, [](const auto& each) { return each.first; });
  const bool has_other = passed_over < std::ssize(best) && std::isfinite(best[passed_over].first);
  TilesPlan plan = best.empty() ? TilesPlan{1, 1} : best[has_other ? passed_over : 0].second;
  plan.block = TilesPerBlock(product, plan.rows, rhs);
  return plan;
}

TilesPlan WithPackedPanels(const Product& product, TilesPlan plan) {
  ir::Type packed = product.contraction.op.operands[1].type();
  packed.layout = product.PackedLayout(plan.columns);
  plan.block = TilesPerBlock(product, plan.rows, packed);
  return plan;
}

ir::ChannelwisePlan PlanChannelwise(const ir::Function& body, const Machine& machine) {
  const Instruction& op = AnchorOf(body);
  const int64_t most = machine.costs.most_tile_rows;
  const ir::Dim pixels = body.results()[0].size(RowAxis(op));
  const int64_t stride = IsImageGradient(op.op) ? op.as<ir::Window>().strides.back() : 1;
  const int64_t period = stride <= most && pixels.constant().value_or(0) % stride == 0 ? stride : 1;
  const int64_t periods = CeilDivide(pixels.most(), period);
  return {CeilDivide(periods, CeilDivide(periods, most / period)) * period, period};
}

std::vector<LoopNest> ProductNests(const Product& product, const TilesPlan& plan) {
  std::vector<LoopNest> nests;
  const bool is_free = product.body.results()[0].shape().back() == kNone;
  const ir::Dim columns = is_free ? product.body.results()[0].sizes().back() : product.columns;
  for (const Run& panels : Runs(columns, plan.columns, PanelFor(plan, product.panel())))
    nests.push_back(ProductNest(product, plan, panels));
  return nests;
}

std::vector<LoopNest> ChannelwiseNests(const ir::Function& body, const ir::ChannelwisePlan& plan,
                                       const Machine& machine) {
  std::vector<LoopNest> nests;
  for (size_t i = 0; i < body.results().size(); ++i) {
    nests.push_back(ChannelwiseNest(body, i, plan, machine.costs));
  }
  return nests;
}

}  // namespace kerf::codegen

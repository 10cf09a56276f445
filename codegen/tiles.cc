#include "codegen/tiles.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "codegen/lookahead.h"

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Dims;
using ir::Instruction;
using ir::Value;

// More rows run out of pointer registers, and of L1's ways if they are a power of two apart.
constexpr int64_t kMostTileRows = 8;
constexpr int64_t kMostTileVectors = 8;
// Two multiply-adds start in a cycle and each takes four, so eight sums keep a core busy.
constexpr int64_t kBusySums = 8;
// A 3×3 window needs no loop.
constexpr int64_t kMostUnrolledTerms = 9;
// A tile of so many takes as long as memory does to answer.
constexpr int64_t kTermsToHideFetching = 64;
constexpr int64_t kElementsAhead = 1024;

// For one term of a tile. The last part stands for the loads that do not hide behind the
// arithmetic: a vector comes from L2, and a row's element mostly from L1.
double Cycles(int64_t rows, int64_t vectors) {
  const auto r = static_cast<double>(rows);
  const auto v = static_cast<double>(vectors);
  return std::max({r * v / 2, (r + v) / 2, 2 * v}) + 0.3 * v + 0.1 * r + 0.5;
}

// Tiles of `size` along an axis. The last is moved back until it fits, and leaves alone the places
// that it then shares with the one before.
struct Overlapped {
  Overlapped(NestBuilder& nest, const Affine& tile, int64_t size, int64_t extent)
      : nest(nest),
        own(tile * size),
        first(extent % size == 0 ? own : nest.Clamp(own, extent - size + 1)),
        shared(CeilDivide(extent, size) * size - extent) {}

  int Guard(int64_t place) const { return place < shared ? nest.Inside(first - own, 1) : kAlways; }

  NestBuilder& nest;
  Affine own, first;
  int64_t shared;
};

// Unrolls `counts` of the terms, and appends the reduced loops over the rest.
void AppendTermLoops(const Shape& terms, const Shape& counts, std::vector<Loop>& loops) {
  for (size_t i = 0; i < terms.size(); ++i) loops.push_back({terms[i] / counts[i], true});
}

// For a nest whose reduced loops come just before its last.
Terms TermsOf(const NestBuilder& nest, const Shape& terms, const Shape& counts, int64_t sums) {
  Terms taken = {{nest.counters().end() - 1 - std::ssize(terms), nest.counters().end() - 1},
                 counts,
                 counts != terms};
  for (size_t i = 0; i < terms.size(); ++i) taken.first[i] = taken.first[i] * counts[i];
  if (taken.looped) taken.chains = std::min(ElementCount(counts), CeilDivide(kBusySums, sums));
  return taken;
}

void UseTerms(Elements& nest, const Instruction& anchor, const Terms& terms) {
  nest.set_anchor_rule([&nest, &anchor, terms](const Instruction& op, const Index& index, int) {
    return ContractionElement(nest, op, index, &op == &anchor ? terms : Unrolled(nest, op));
  });
}

// Where a tile has too few sums, each is split into chains over neighbouring terms.
Shape UnrolledCounts(const Shape& terms, int64_t sums) {
  if (ElementCount(terms) <= kMostUnrolledTerms) return terms;
  Shape counts(terms.size(), 1);
  counts.back() = CeilDivide(kBusySums, sums);
  while (terms.back() % counts.back() != 0) --counts.back();
  return counts;
}

// Each panel of the second operand meets a block of row tiles, which stay in the cache for the next
// panel. Threads share out the blocks if the rows are the larger, and otherwise the panels, so that
// each keeps to its own part of the weights.
int64_t TilesPerBlock(const Product& product) {
  const std::vector<Value>& operands = product.contraction.op.operands;
  const Shape& shape = product.body.results()[0].shape();
  const int64_t batch = ElementCount(ir::Pick(shape, product.contraction.batch));
  const int64_t left = operands[0].type().bytes() / batch;
  const int64_t right = operands[1].type().bytes() / batch;
  const int64_t tiles = CeilDivide(product.rows, product.tile_rows);
  const int64_t cache = product.machine.cache_bytes;
  if (right <= cache / 4 && left >= right / 4) return 1;
  int64_t blocks = CeilDivide(left, cache / 3);
  if (left > right && batch == 1)
    blocks = CeilDivide(blocks, product.machine.threads) * product.machine.threads;
  return CeilDivide(tiles, blocks);
}

// For a nest whose first loop takes a tile of rows through all the columns. Its rows of the left
// operand, of the results and of what is added to them lie together, and are fetched in that order.
void FetchNextRows(const Product& product, bool has_all_columns, LoopNest& nest) {
  const ir::Function& body = product.body;
  const auto fetch = [&](size_t buffer, const ir::Type& type) {
    if (!type.layout.row_major() || !ComesFromMemory(type, product.machine)) return;
    const int64_t tile = type.size() / product.rows * product.tile_rows;
    Affine ahead = {.loops = Dims(nest.loops.size()),
                    .constant = CeilDivide(kElementsAhead, tile) * tile};
    ahead.loops[0] = tile;
    AddStream(nest, 1, static_cast<int>(buffer), type.dtype, ahead, tile);
  };
  const Value left = product.contraction.op.operands[0];
  const Shape& result = body.results()[0].shape();
  size_t buffer = 0;
  for (const ir::Parameter& parameter : body.parameters()) {
    const Value x = parameter.value;
    const bool is_matrix =
        x == left && x.type().size() == product.rows * ElementCount(product.contraction.terms) &&
        x.shape().back() == product.contraction.terms.back();
    if (is_matrix || (x != left && has_all_columns && x.shape() == result)) fetch(buffer, x.type());
    ++buffer;
  }
  for (const Value y : body.results()) {
    if (has_all_columns) fetch(buffer++, y.type());
  }
}

// The loops are: the batch, blocks of rows, columns by panels, the block's tiles, terms, lanes.
LoopNest ProductNest(const Product& product, const Run& panels) {
  const Contraction& contraction = product.contraction;
  const Value result = product.body.results()[0];
  const int64_t tiles = CeilDivide(product.rows, product.tile_rows);
  const int64_t block = TilesPerBlock(product);
  const int64_t vectors = CeilDivide(panels.size, product.lanes);
  const bool is_one_vector =
      std::has_single_bit(static_cast<uint64_t>(panels.size)) &&
      std::ranges::any_of(product.body.instructions(), IsFunction, &Instruction::op);
  const int64_t lanes = is_one_vector ? panels.size : std::min(product.lanes, panels.size);
  const int64_t sums = product.tile_rows * product.pooled * product.gates * vectors;
  const Shape counts = UnrolledCounts(contraction.terms, sums);
  Shape columns = ir::Pick(result.shape(), contraction.columns);
  columns.back() = contraction.groups;

  const Shape batch = ir::Pick(result.shape(), contraction.batch);
  std::vector<Loop> loops = LoopsOver(ir::Join(ir::Join(batch, {CeilDivide(tiles, block)}),
                                               ir::Join(columns, {panels.count, block})));
  AppendTermLoops(contraction.terms, counts, loops);
  loops.push_back({lanes});
  Elements nest(product.body, loops);
  const Terms terms = TermsOf(nest, contraction.terms, counts, sums);
  UseTerms(nest, contraction.op, terms);

  auto counter = nest.counters().begin();
  const auto take = [&](const Shape& axes) {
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
  const Overlapped rows(nest, first_tile + in_block, product.tile_rows, product.rows);

  const Shape row_shape = ir::Pick(result.shape(), contraction.rows);
  for (int64_t row = 0; row < product.tile_rows; ++row) {
    const Index outer = Join(in_batch, nest.Unflatten(rows.first + row, row_shape));
    for (int64_t vector = 0; vector * lanes < panels.size; ++vector) {
      // The last vector too is moved back until it fits.
      column.back() =
          panel + nest.counters().back() + std::min(vector * lanes, panels.size - lanes);
      nest.WriteAll(Join(outer, column), rows.Guard(row));
    }
    nest.nest().stores.back().ends_round = terms.looped;
  }

  const bool streams = block == 1 && batch.empty() && terms.looped;
  const bool has_all_columns = panels.count * panels.size == product.columns;
  // A tile's rows lie far apart, and a processor's own prefetcher follows only so many.
  nest.nest().prefetches_epilogue =
      result.type().bytes() > product.machine.cache_bytes &&
      ElementCount(contraction.terms) >= kTermsToHideFetching &&
      !(streams && has_all_columns && ComesFromMemory(result.type(), product.machine));

  // Weights come from far away, so a block's tiles each fetch their share of the next panel.
  const Value weights = contraction.op.operands[1];
  nest.nest().streamed_bytes =
      weights.type().bytes() / product.columns * panels.count * panels.size;
  if (!weights.type().layout.row_major() && terms.looped && block >= vectors &&
      product.gates == 1) {
    const std::vector<Expression>& made = nest.nest().expressions;
    Affine place =
        std::ranges::find_if(made, [&](const Expression& load) {
          return load.kind == Expression::kLoad && load.buffer == nest.ParameterBuffer(weights);
        })->affine;
    const Affine term = nest.Position(terms.first, contraction.terms);
    const int64_t depth = ElementCount(contraction.terms);
    place = place - nest.counters().back() - term * product.tile_columns +
            depth * product.tile_columns +
            (in_block * depth + term) * CeilDivide(product.tile_columns, block);
    nest.nest().prefetches = {nest.Load(nest.ParameterBuffer(weights), weights.dtype(), place)};
  }
  if (streams) FetchNextRows(product, has_all_columns, nest.nest());
  return std::move(nest).Finish();
}

// A tile is a few neighbours along a row of the image, which share most of what they load. The
// loops are: the tiles, the terms that are not unrolled, the channels.
LoopNest ChannelwiseNest(const ir::Function& body, size_t which) {
  const Contraction contraction(AnchorOf(body));
  const Value result = body.results()[which];
  const int64_t along = std::ssize(contraction.op.attributes.strides) -
                        (contraction.op.op == ir::Op::kConvKernelGrad ? 1 : 0);
  // In whole strides, each place of a tile always meets the same taps.
  const int64_t stride =
      IsImageGradient(contraction.op.op) ? contraction.op.attributes.strides.back() : 1;
  const int64_t unit = stride <= kMostTileRows && result.shape()[along] % stride == 0 ? stride : 1;
  const int64_t width = result.shape()[along] / unit;
  const int64_t size = CeilDivide(width, CeilDivide(width, kMostTileRows / unit));

  Shape counts(contraction.terms.size(), 1);
  for (int64_t axis = std::ssize(counts) - 1; axis >= 0; --axis) {
    if (ElementCount(counts) * contraction.terms[axis] > kMostUnrolledTerms) break;
    counts[axis] = contraction.terms[axis];
  }
  Shape tiles = ir::Pick(result.shape(), contraction.rows);
  tiles[along] = CeilDivide(width, size);
  std::vector<Loop> loops = LoopsOver(tiles);
  AppendTermLoops(contraction.terms, counts, loops);
  loops.push_back({result.shape()[contraction.columns[0]]});
  Elements nest(body, loops);
  const Terms terms = TermsOf(nest, contraction.terms, counts, size * unit);
  UseTerms(nest, contraction.op, terms);

  Index index(nest.counters().begin(), nest.counters().begin() + std::ssize(tiles));
  index.insert(index.begin() + contraction.columns[0], nest.counters().back());
  const Overlapped tile(nest, index[along], size, width);
  for (int64_t place = 0; place < size * unit; ++place) {
    index[along] = tile.first * unit + place;
    const auto tap = [&] {
      const ir::Type& pooled = body.results()[0].type();
      const int largest =
          nest.Load(nest.ResultBuffer(0), pooled.dtype, nest.Position(index, pooled));
      return WinningTap(nest, contraction.op, index, terms, largest);
    };
    nest.Write(which, index, which == 0 ? nest.At(result, index) : tap(), tile.Guard(place / unit));
  }
  return std::move(nest).Finish();
}

}  // namespace

const Instruction& AnchorOf(const ir::Function& body) {
  return *std::ranges::find_if(body.instructions(), ir::IsAnchor, &Instruction::op);
}

const Instruction* FusedPool(const ir::Function& body) {
  const auto pool = std::ranges::find_if(body.instructions(), ir::IsPool, &Instruction::op);
  return pool == body.instructions().end() || &*pool == &AnchorOf(body) ? nullptr : &*pool;
}

Product::Product(const ir::Function& body, const Machine& machine, int64_t panel)
    : body(body),
      machine(machine),
      contraction(AnchorOf(body)),
      rows(ElementCount(ir::Pick(body.results()[0].shape(), contraction.rows))),
      columns(body.results()[0].shape().back() / contraction.groups),
      pooled(FusedPool(body) ? ElementCount(FusedPool(body)->attributes.window) : 1),
      gates(ElementCount(ir::Pick(contraction.op.result().shape(), contraction.columns)) /
            ElementCount(ir::Pick(body.results()[0].shape(), contraction.columns))),
      lanes(machine.Lanes(contraction.op.result().dtype())) {
  const int64_t all = CeilDivide(columns, lanes);
  const ir::Layout& packed = contraction.op.operands[1].type().layout;
  if (!packed.blocks.empty()) panel = packed.blocks[0].size;
  constexpr double kMisfit = 1e3;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t vectors = 1; vectors <= all && vectors * gates <= kMostTileVectors; ++vectors) {
    // Each gate begins a panel.
    if (gates > 1 && all % vectors != 0) continue;
    for (int64_t height = 1; height <= rows && height * pooled <= kMostTileRows; ++height) {
      // Beside the sums, registers hold an element of the left operand, and a row of the right if
      // it is used again.
      const int64_t held = height * pooled > 1 ? height * pooled + 1 : 1;
      if (held * vectors * gates + 1 > machine.vector_registers) break;
      const int64_t whole = all / vectors;
      double cycles = static_cast<double>(whole) * Cycles(height * pooled, vectors * gates);
      // A narrower last panel is more code, and another round for the threads.
      if (all % vectors != 0) cycles = 1.05 * (cycles + Cycles(height * pooled, all % vectors));
      cycles *= static_cast<double>(CeilDivide(rows, height));
      if (panel > 0 && std::min(columns, vectors * lanes) != panel) cycles *= kMisfit;
      if (cycles >= least) continue;
      least = cycles;
      tile_rows = height;
      tile_columns = std::min(columns, vectors * lanes);
    }
  }
}

ir::Layout Product::PackedLayout() const {
  return {ir::Join(ir::Join(contraction.rhs_batch, contraction.rhs_columns), contraction.rhs_terms),
          {{contraction.rhs_columns.back(), tile_columns}}};
}

std::vector<LoopNest> ProductNests(const Product& product) {
  std::vector<LoopNest> nests;
  for (const Run& panels : Runs(product.columns, product.tile_columns)) {
    nests.push_back(ProductNest(product, panels));
  }
  return nests;
}

std::vector<LoopNest> ChannelwiseNests(const ir::Function& body) {
  std::vector<LoopNest> nests;
  for (size_t i = 0; i < body.results().size(); ++i) nests.push_back(ChannelwiseNest(body, i));
  return nests;
}

}  // namespace kerf::codegen

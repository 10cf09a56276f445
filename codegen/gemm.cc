#include "codegen/gemm.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "codegen/nest_builder.h"
#include "ir/rewriter.h"

namespace kerf::codegen {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Join;
using ir::Op;
using ir::Value;

// Six rows by four vectors fill 32 registers, and by two fill 16.
constexpr int64_t kMostTileRows = 6;
constexpr int64_t kMostTileVectors = 8;
// The kernel has no blocking for caches, so larger products are left to oneDNN.
constexpr int64_t kFewRows = 32;
constexpr int64_t kLittleWork = int64_t{1} << 20;  // Multiplications.

const Instruction* FindDot(const ir::Function& body) {
  const auto dot = std::ranges::find(body.instructions(), Op::kDot, &Instruction::op);
  return dot == body.instructions().end() ? nullptr : &*dot;
}

// A dot by its axes. Tiles run along the last free axis of each operand.
struct Product {
  explicit Product(const Instruction& dot)
      : at(dot.attributes),
        lhs(dot.operands[0]),
        rhs(dot.operands[1]),
        lhs_free(ir::AxesBesides(lhs.rank(), Join(at.lhs_batch, at.lhs_contract))),
        rhs_free(ir::AxesBesides(rhs.rank(), Join(at.rhs_batch, at.rhs_contract))),
        rows(lhs_free.empty() ? 1 : lhs.shape()[lhs_free.back()]),
        columns(rhs_free.empty() ? 1 : rhs.shape()[rhs_free.back()]) {}

  // As even as can be, so that the last tile is not much shorter than the rest.
  int64_t TileRows() const {
    for (int64_t divisor = kMostTileRows; divisor > kMostTileRows / 2; --divisor) {
      if (rows % divisor == 0) return divisor;
    }
    return std::min(rows, kMostTileRows);
  }

  // Beside the sums, registers hold a row of the right operand and an element of the left.
  int64_t TileColumns(const Machine& machine) const {
    const auto vectors =
        std::bit_floor(static_cast<uint64_t>((machine.vector_registers - 1) / (TileRows() + 1)));
    return std::min(columns, std::min<int64_t>(vectors, kMostTileVectors) * machine.vector_bytes /
                                 static_cast<int64_t>(sizeof(float)));
  }

  const ir::Attributes& at;
  Value lhs, rhs;
  Dims lhs_free, rhs_free;
  int64_t rows, columns;
};

// `count` tiles of one size along an axis, the first of them at `first`.
struct Run {
  int64_t first, count, size;
};

std::vector<Run> Runs(int64_t extent, int64_t tile) {
  std::vector<Run> runs = {{0, extent / tile, tile}};
  if (extent % tile != 0) runs.push_back({extent - extent % tile, 1, extent % tile});
  return runs;
}

Affine Along(const NestBuilder& nest, const Run& run, const Affine& tile, const Affine& within) {
  return MultiplyAdd(MultiplyAdd(nest.Fixed(run.first), tile, run.size), within, 1);
}

// In a packed operand, where a tile's columns lie together: a panel for each tile, and in it the
// other axes in their order. `index` need not be right on the tiled axis.
Affine PackedPosition(const NestBuilder& nest, const ir::Type& type, const Index& index,
                      const Run& run, const Affine& tile, const Affine& lane) {
  const auto [axis, width] = type.layout.blocks[0];
  const Dims others = ir::AxesBesides(type.rank(), {axis});
  Index place = Pick(index, others);
  place.insert(place.begin(), MultiplyAdd(nest.Fixed(run.first / width), tile, 1));
  place.push_back(lane);
  return nest.Position(place, Join(Join({1}, ir::Pick(type.shape, others)), {width}));
}

// The loops are: column tiles, the result's axes, row tiles in place of its rows, the contracted
// axes, a tile's rows, its columns. Column tiles come first so that each thread keeps to its own
// part of the weights, which then stays in its cache.
LoopNest TileNest(const ir::Function& body, const Instruction& dot, const Run& rows,
                  const Run& columns) {
  const Product product(dot);
  const Shape& shape = dot.result().shape();
  const int64_t outer_rank = std::ssize(shape) - 1;
  const int64_t batch_rank = std::ssize(product.at.lhs_batch);
  const int64_t rhs_first = batch_rank + std::ssize(product.lhs_free);
  const bool has_rows = !product.lhs_free.empty();
  std::vector<Loop> loops = {{columns.count}};
  for (int64_t axis = 0; axis < outer_rank; ++axis) {
    loops.push_back({has_rows && axis == rhs_first - 1 ? rows.count : shape[axis]});
  }
  for (const int64_t axis : product.at.lhs_contract)
    loops.push_back({product.lhs.shape()[axis], true});
  loops.insert(loops.end(), {{rows.size}, {columns.size}});

  NestBuilder nest(body, loops);
  const Index& counters = nest.counters();
  Index result(counters.begin() + 1, counters.begin() + 1 + outer_rank);
  if (has_rows)
    result[rhs_first - 1] = Along(nest, rows, result[rhs_first - 1], counters.end()[-2]);
  result.push_back(Along(nest, columns, counters.front(), counters.back()));
  const auto operand_index = [&](const Dims& batch, const Dims& free, int64_t first,
                                 const Dims& contract) {
    Index index(result.begin(), result.begin() + batch_rank);
    index.insert(index.end(), result.begin() + first, result.begin() + first + std::ssize(free));
    index.insert(index.end(), counters.begin() + 1 + outer_rank, counters.end() - 2);
    return Pick(index, ir::InversePermutation(Join(Join(batch, free), contract)));
  };
  const Index lhs =
      operand_index(product.at.lhs_batch, product.lhs_free, batch_rank, product.at.lhs_contract);
  const Index rhs =
      operand_index(product.at.rhs_batch, product.rhs_free, rhs_first, product.at.rhs_contract);

  const int left = nest.Element(product.lhs, lhs);
  const ir::Type& weights = product.rhs.type();
  const int right = weights.layout.row_major()
                        ? nest.Element(product.rhs, rhs)
                        : nest.Load(product.rhs, PackedPosition(nest, weights, rhs, columns,
                                                                counters.front(), counters.back()));
  nest.SumOfProducts(dot.result(), result, left, right);
  nest.Write(0, result, nest.Element(body.results()[0], result));
  return std::move(nest).Finish();
}

}  // namespace

std::optional<ir::KernelOffer> GemmTarget::Offer(const ir::KernelRequest& request) {
  const ir::Function& body = request.body;
  if (body.instructions()[0].op == Op::kReorder) return ir::KernelOffer{std::string(kPackKernel)};
  const Instruction* dot = FindDot(body);
  if (dot == nullptr || dot->result().dtype() != DType::kFloat32) return std::nullopt;
  const Product product(*dot);
  const int64_t rows = ElementCount(ir::Pick(product.lhs.shape(), product.lhs_free));
  const bool small = rows * product.rhs.type().size() <= kLittleWork;
  if (product.rhs_free.empty() || (rows > kFewRows && !small)) return std::nullopt;

  ir::KernelOffer offer = {std::string(kGemmKernel)};
  const int64_t axis = product.rhs_free.back();
  const bool contiguous = axis == product.rhs.rank() - 1;
  const int64_t width = product.TileColumns(machine_);
  if (contiguous && width == product.columns) return offer;
  const size_t position = std::ranges::find(body.parameters(), product.rhs, &ir::Parameter::value) -
                          body.parameters().begin();
  if (request.prepared[position] && product.lhs != product.rhs &&
      ir::Uses(body).only(product.rhs)) {
    offer.operand_layouts.resize(request.prepared.size());
    offer.operand_layouts[position] = {Join({axis}, ir::AxesBesides(product.rhs.rank(), {axis})),
                                       {{axis, width}}};
    return offer;
  }
  // Unpacked, the rows of a panel are far apart, which matters once it is read more than once.
  return contiguous && (small || rows <= kMostTileRows) ? std::optional(offer) : std::nullopt;
}

LoopKernel LowerGemm(const ir::Function& body, const Machine& machine) {
  const auto expanded =
      ir::Rewrite(body, [](const Instruction& op, const std::vector<Value>& in, auto&) {
        return IsComposite(op.op) ? ir::Expand(op, in[0]) : std::vector<Value>();
      });
  const Instruction& dot = *FindDot(*expanded);
  const Product product(dot);
  LoopKernel kernel;
  for (const Run& columns : Runs(product.columns, product.TileColumns(machine))) {
    for (const Run& rows : Runs(product.rows, product.TileRows())) {
      kernel.nests.push_back(TileNest(*expanded, dot, rows, columns));
    }
  }
  return kernel;
}

// The padding of the last panel is left as it is, since nothing reads it.
LoopKernel LowerPack(const ir::Function& body) {
  const Value source = body.parameters()[0].value;
  const ir::Type& packed = body.results()[0].type();
  const auto [axis, width] = packed.layout.blocks[0];
  LoopKernel kernel;
  for (const Run& run : Runs(source.shape()[axis], width)) {
    Shape domain = Join(source.shape(), {run.size});
    domain[axis] = run.count;
    NestBuilder nest(body, domain, {});
    const Affine& tile = nest.counters()[axis];
    const Affine& lane = nest.counters().back();
    Index index(nest.counters().begin(), nest.counters().end() - 1);
    index[axis] = Along(nest, run, tile, lane);
    nest.Write(0, PackedPosition(nest, packed, index, run, tile, lane),
               nest.Element(source, index));
    kernel.nests.push_back(std::move(nest).Finish());
  }
  return kernel;
}

}  // namespace kerf::codegen

// How a kernel is to be made. A target decides all of it when it makes its offer, and lowering only
// reads it. `Fields` is as in attributes.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace kerf::ir {

// Elementwise ops, data movement and reductions, in loops that follow from the body.
struct LoopsPlan {
  static constexpr std::string_view kName = "loops";

  static void Fields(auto& /*self*/, auto /*visit*/) {}
};

// A dot or a convolution as a GEMM, with a tile of the result in registers.
struct TilesPlan {
  static constexpr std::string_view kName = "tiles";
  int64_t rows = 0, columns = 0;
  int64_t block = 0;  // So many tiles of rows meet each panel of columns before the next panel.

  static void Fields(auto& self, auto visit) {
    visit("rows", self.rows);
    visit("columns", self.columns);
    visit("block", self.block);
  }
};

// Depthwise convolution and pooling, with the channels in the lanes.
struct ChannelwisePlan {
  static constexpr std::string_view kName = "channelwise";
  int64_t pixels = 0;  // Neighbours along a row that are computed together.
  int64_t period = 0;  // Tiles begin at multiples of it, so each pixel always meets the same taps.

  static void Fields(auto& self, auto visit) {
    visit("pixels", self.pixels);
    visit("period", self.period);
  }
};

// A GEMM whose reduction axis is long and runs across memory, as a weight gradient's does. Tasks
// share that axis out, and their partial sums are added at the end.
struct SplitKPlan {
  static constexpr std::string_view kName = "split_k";
  int64_t tasks = 0;
  int64_t k_tasks = 0;                   // So many of them have the same rows.
  int64_t k_blocks = 0, row_blocks = 0;  // Of a task.
  int64_t depth = 0;                     // Of a block, along the reduction axis.
  int64_t run = 0, runs = 0;             // A block's rows are copied in runs that lie together.
  int64_t terms = 1;                     // Narrow elements are copied into words of so many k.
  TilesPlan tiles;                       // For the product of two blocks.

  static void Fields(auto& self, auto visit) {
    visit("tasks", self.tasks);
    visit("k_tasks", self.k_tasks);
    visit("k_blocks", self.k_blocks);
    visit("row_blocks", self.row_blocks);
    visit("depth", self.depth);
    visit("run", self.run);
    visit("runs", self.runs);
    visit("terms", self.terms);
    TilesPlan::Fields(self.tiles, visit);
  }
};

// The same for a depthwise kernel's gradient. Tasks share out the rows of the image.
struct ChannelwiseSplitKPlan {
  static constexpr std::string_view kName = "channelwise_split_k";
  int64_t tasks = 0;
  int64_t taps = 0;  // Whose sums are in registers together.

  static void Fields(auto& self, auto visit) {
    visit("tasks", self.tasks);
    visit("taps", self.taps);
  }
};

// A winograd_conv, or a 3×3 kernel's gradient by the same method. The image's tiles go through the
// transforms and the products in blocks. With one block, threads share each of those stages out.
struct WinogradPlan {
  static constexpr std::string_view kName = "winograd";
  int64_t side = 0;  // Of a tile of the output.
  int64_t blocks = 0, tasks = 0;
  TilesPlan tiles;  // For the products.

  static void Fields(auto& self, auto visit) {
    visit("side", self.side);
    visit("blocks", self.blocks);
    visit("tasks", self.tasks);
    TilesPlan::Fields(self.tiles, visit);
  }
};

// A dot or a convolution by Winograd's inner product. A task copies and scales a block of rows, and
// takes it through its share of the columns, `width` of them at a time.
struct PairsPlan {
  static constexpr std::string_view kName = "pairs";
  int64_t tasks = 0;
  int64_t block = 0, shares = 0, width = 0;

  static void Fields(auto& self, auto visit) {
    visit("tasks", self.tasks);
    visit("block", self.block);
    visit("shares", self.shares);
    visit("width", self.width);
  }
};

// A function of codegen/routines on each slice of the operand. Tasks share the slices out.
struct RoutinePlan {
  static constexpr std::string_view kName = "routine";
  int64_t tasks = 0;

  static void Fields(auto& self, auto visit) { visit("tasks", self.tasks); }
};

// Attention or its gradient, a block of queries against a block of keys at a time.
struct AttentionPlan {
  static constexpr std::string_view kName = "attention";
  int64_t tasks = 0;

  static void Fields(auto& self, auto visit) { visit("tasks", self.tasks); }
};

struct OneDnnPlan {
  static constexpr std::string_view kName = "onednn";
  std::string primitive;  // oneDNN's name for the implementation.
  int64_t threads = 0;    // oneDNN fits a primitive to them.

  static void Fields(auto& self, auto visit) {
    visit("primitive", self.primitive);
    visit("threads", self.threads);
  }
};

using KernelPlan =
    std::variant<LoopsPlan, TilesPlan, ChannelwisePlan, SplitKPlan, ChannelwiseSplitKPlan,
                 WinogradPlan, PairsPlan, RoutinePlan, AttentionPlan, OneDnnPlan>;

// An empty plan of that kind.
std::optional<KernelPlan> PlanNamed(std::string_view name);

// Whose kernel it is, and of what kind: "llvm tiles 6x16", "onednn brg_conv_fwd:avx2".
std::string Describe(const KernelPlan& plan);

}  // namespace kerf::ir

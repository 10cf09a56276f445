// The constants with which passes and targets weigh one way to run a program against another. None
// changes what a program means. The defaults were set by timing `./dev bench` on Zen 3, Zen 5 and
// Ice Lake. codegen/families.cc has those that were fitted to a family of processors.
#pragma once

#include <cstdint>

namespace kerf::ir {

struct CostModel {
  // What offers are compared by, which `./dev bazel run //bench:kernel_costs` fits.

  double multiply_add_cycles = 0.5;  // From the start of one on whole vectors to that of the next.

  // What one core moves in a cycle from its own cache, from the shared one and from memory.
  double own_cache_bytes_per_cycle = 24, shared_cache_bytes_per_cycle = 12,
         memory_bytes_per_cycle = 5;
  double barrier_cycles = 2000;  // Handing tasks out, and hearing back.
  // For each vector: of a tap or a product that has no register tile, and of a copy.
  double channelwise_cycles = 1, copy_cycles = 3;
  // For each element: of an operand that is gathered, and of one that is reordered in each call.
  double gather_cycles = 1, reorder_cycles = 0.5;
  // oneDNN's: for a call, for each vector of a GEMM's multiplications, and for one of a tap's.
  double library_call_cycles = 4000, library_product_cycles = 0.75,
         library_channelwise_cycles = 1.5;
  // Winograd's inner product's, for each vector: of its multiplications, of the rows that it
  // scales, of its sums, and of weights that it scales in each call.
  double paired_product_cycles = 0.73, paired_row_cycles = 10, paired_sum_cycles = 6,
         paired_weight_cycles = 22;

  // Threads.

  // Less work takes about as long as handing it to another core and hearing back does.
  double least_cycles_per_task = 5000;
  int64_t least_instructions_per_task = 16384;
  int64_t least_multiplications_per_task = 1 << 18;
  // With so many items, or parts of a parallel loop, for each thread, none waits long for another.
  int64_t items_per_task = 32;
  int64_t parts_per_thread = 8;
  // A long task is cut into pieces, of which another thread can take the last. With fewer than the
  // first number, that saves less than the counters cost.
  int64_t fewest_pieces = 4, most_pieces = 16;
  // oneDNN would open a parallel region for the smallest primitive. Below these sizes one core
  // takes about 10 µs, of which a second would save little, and on a busy machine lose a time
  // slice.
  int64_t least_parallel_library_multiplications = 500'000;
  int64_t least_parallel_library_elements = 32'768;

  // One core's pipelines.

  // Two multiply-adds start in a cycle and each takes four, so eight accumulators keep a core busy.
  int64_t busy_accumulators = 8;
  // A reduction in a plain loop takes up to so many vectors at a time, for the same reason.
  int most_reduction_vectors = 4;
  // A core overlaps the instructions of transcendental functions only if they come interleaved.
  int interleaved_vectors = 2;
  int64_t instructions_per_transcendental = 24;
  // An instruction takes as long as so many bytes do to come from L2.
  int64_t bytes_per_instruction = 8;

  // A nest that transposes in registers repeats its code for each row.
  int64_t largest_transposed_side = 8, most_transposed_expressions = 64;

  // Shares of a core's cache.
  double working_set_share = 0.5;  // For what is in use, beside what comes next.
  // Weights within this share stay while rows stream past, unless they are so many times the rows.
  double resident_weights_share = 0.25;
  int64_t weights_per_streamed_byte = 4;
  double row_block_share = 1.0 / 3;  // For the rows that stay while panels stream past.
  double winograd_block_share = 0.75;
  double furthest_ahead_share = 0.25;  // What is fetched further ahead is gone when it is needed.

  // Fusion.
  int64_t largest_fused_window = 4;  // Of a pooling op. Each of its pixels takes a row of the tile.

  // Bias, residual and an activation of several ops fit; longer chains do as well in a loop.
  int64_t longest_epilogue = 8;
  // Of an epilogue that branches. An LSTM's gates fit, and Adam's update.
  int64_t largest_epilogue = 32;
  // Batch norm and a clipped ReLU take six ops to recompute, and their gradient nine more.
  int64_t most_recomputed_ops = 16;

  // Register tiles.

  // More rows run out of pointer registers, and of L1's ways if they are a power of two apart.
  int64_t most_tile_rows = 8, most_tile_vectors = 8;
  // The cycles of a tile's iteration that do not hide behind its arithmetic: a vector comes from
  // L2, a row's element mostly from L1, and the loop has to count.
  double vector_load_cycles = 0.3, element_load_cycles = 0.1, loop_cycles = 0.5;
  // A narrower last panel is more code, and another round for the threads.
  double ragged_panel_factor = 1.05;
  int64_t most_unrolled_taps = 9;  // A 3×3 window needs no loop.
  // Computing an LSTM's four gates in one tile saves a thread barrier but leaves fewer registers
  // for each gate. It wins up to 4 rows.
  int64_t most_gates = 4, most_gated_rows = 4;
  // An operand that changes with each call is packed if so many tiles read each panel, unless it
  // fits in L1 anyway.
  int64_t tiles_worth_packing = 8;
  int64_t small_matrices_in_first_cache = 4;
  // With fewer channels, asking whether a tap is padding takes longer than its multiplications do.
  int64_t fewest_unpadded_channels = 8;
  // Where a convolution's taps become a product's columns, each is stored and read back an element
  // at a time, which takes as long as so many multiplications of vectors. Each is also unrolled.
  int64_t multiplications_per_tap_column = 6, most_tap_columns = 64;

  // Narrow types.

  // For each op that widens a vector of weights in a tile.
  double widening_cycles = 0.3;
  // How many times as fast as float32's are the products of bytes, of int16 pairs and of bfloat16.
  double byte_dot_speedup = 3.5, pair_dot_speedup = 1.5, bfloat16_dot_speedup = 1.9;
  double matrix_tile_speedup = 4;  // Of AMX over the dot instructions.
  // Rounding both operands to bfloat16 pays for a product at least so deep and so wide. An operand
  // that is packed in each call must also meet so many rows.
  int64_t least_bfloat16_depth = 32, least_bfloat16_columns = 16, least_bfloat16_rows = 32;

  // Split-K.

  // Beyond this depth, a tile's pass across memory no longer stays in the cache.
  int64_t deepest_strided_reduction = 256;
  // With less depth for each task, adding their sums up would take over a fiftieth of the time.
  int64_t least_depth_per_task = 384;
  // A panel of a block takes half of L1, unless the block is then so shallow that fetching the
  // partial sums shows.
  int64_t least_block_depth = 128;
  int64_t cache_bytes_per_block_row = 2048;
  // For each k of a block: a pass over one vector of a panel, and copying a run and a vector of it.
  double panel_pass_cycles = 2, run_cycles = 4, run_vector_cycles = 1.5;
  int64_t usual_tile_rows = 6;    // A block's rows are padded to whole tiles.
  int64_t most_summed_taps = 12;  // Sums that stay in registers beside their operands.

  // Winograd's convolution and its gradient. These costs are counted in multiplications.

  // Fetching a weight from the cache, and from memory. The latter is for each lane of a vector.
  double cached_weight_cost = 4, distant_weight_cost = 1.75;
  // Transforming an element of an image, and one of the weights or of their gradient.
  double image_transform_cost = 12, weight_transform_cost = 48;
  int64_t fewest_winograd_channels = 16;  // Fewer take as long as so many.
  // It rounds more and its weights take more memory, so it must cost at most this share.
  double winograd_margin = 0.8;
  // A block has at least so many tiles. Weights, or their gradient's sums, that do not stay in the
  // cache come and go in the time that the second and the third number of tiles take.
  int64_t fewest_winograd_tiles = 12, tiles_to_hide_weights = 24, tiles_to_hide_sums = 64;

  // Winograd's inner product.

  // The rows of a block, where the weights stay in the cache and where they stream past.
  int64_t rows_beside_resident_weights = 48, rows_to_hide_weights = 128;
  int64_t fewest_paired_columns = 64;  // At a time, so that the epilogue writes whole stretches.

  // Where a size is free, calls are usually so many times below its bound.
  int64_t bound_over_usual_size = 16;

  // Prefetching.

  // A tensor of less than so many times a core's cache may well be in the shared one.
  int64_t caches_of_data = 4;
  // Nearer than this, memory has not answered in time.
  int64_t least_bytes_ahead = 4 << 10, elements_ahead = 1024;
  // A tile of eight, with a stride of two, reads about so many elements. A longer stretch has gaps.
  int64_t most_fetched_per_lane = 24;
  int64_t most_lines_at_a_time = 2;
  // A tile of this depth takes as long as memory does to answer.
  int64_t depth_to_hide_fetching = 64;

  // Slices of a batch, and tiles across layers.

  // A slice's activations outweigh the weights that it reads and the sums that it writes by so
  // much.
  int64_t activations_per_weight = 4;
  // A shorter last part doubles the code, so equal parts are taken unless they are so far off.
  int64_t ragged_part_factor = 2;
  // With fewer samples in a slice, a recurrent layer waits for its weights.
  int64_t fewest_recurrent_samples = 8;
  // Threads that share out a kernel of so few multiplications spend much of it passing its operands
  // between them. With slices instead, each reads all the weights, and must use each so many times.
  int64_t short_kernel_multiplications = 1 << 20, uses_to_hide_weight = 32;
  // A convolution that multiplies more than this for each element that it moves hides its own
  // traffic, and is too dear to repeat where tiles overlap.
  int64_t most_multiplications_per_element = 64;
  // Neighbouring tiles share at most so many rows' worth, and then have at least so many rows.
  int64_t most_shared_rows = 2, fewest_overlapping_rows = 4;

  // Fourier transforms.
  // A product with a matrix of this side takes about as long as the passes over memory between two.
  int64_t largest_radix = 32;
  // Up to these lengths, with a small factor and without, one product is the quickest.
  int64_t longest_direct_transform = 64, longest_direct_prime = 512;
};

}  // namespace kerf::ir

// The contract between generated code and whatever runs it. Generated code names no thread library
// and no kernel library: it reaches both through the Context.
#pragma once

#include <stdint.h>

namespace kerf::codegen {

// Its members are all pointers, and what generated code counts with is as wide as one.
struct Context {
  using Task = void (*)(void* const* arguments, intptr_t index);

  // Runs task(arguments, i) for each i below `count`, in any order, and waits for them all.
  void (*parallel)(Context* context, Task task, void* const* arguments, intptr_t count);

  // Runs the program's `index`th external launch. The arguments are its operands, its results, then
  // its scratch if it has any. A status other than zero ends the run. Several tasks may call it at
  // a time. A check is called only once it has failed.
  int32_t (*call)(Context* context, intptr_t index, void* const* arguments);

  // Only code that was generated with probes calls it: before and after each launch, on the thread
  // that runs the launch. Launches count in program order, a loop before those of its body. The
  // arguments are the operands and the results, and the status is as above.
  int32_t (*probe)(Context* context, intptr_t launch, intptr_t is_after, void* const* arguments);

  // The numbers of the program's symbols, in the order of ir::Symbols. The caller sets those that
  // inputs give. A run that finds a size beyond its bound leaves that size here, and fails.
  int64_t* sizes;
};

// Where the program has symbols, a pointer to that table lies so many pointers before the arguments
// of a task or of an external launch.
inline constexpr int64_t kSizesSlot = -2;

// Sets each of `values` to an expression in `sizes`.
using Formulas = void (*)(const int64_t* sizes, int64_t* values);

// `buffers` holds the function's parameters, its results, then the results of its `prepare` region.
// Returns zero, or the status of the external launch that failed.
using Entry = int32_t (*)(Context* context, void* const* buffers, void* arena);

}  // namespace kerf::codegen

// One iteration of a loop nest as LLVM instructions: its expressions, loads and stores.
#pragma once

#include <map>
#include <vector>

#include "codegen/control_flow.h"
#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "codegen/sizes.h"

namespace kerf::codegen {

// An expression is emitted when it is first asked for. One that is the same in all lanes stays a
// scalar until it meets one that is not.
class Iteration {
 public:
  // At the top of a task, whose `arguments` are the nest's buffers.
  Iteration(const LoopNest& nest, const Machine& machine, Builder& builder, llvm::Value* arguments,
            SizeValues& sizes);

  // For the last loop, the first lane's.
  void SetCounter(size_t loop, llvm::Value* counter) { counters_[loop] = counter; }
  llvm::Value* counter(size_t loop) const { return counters_[loop]; }
  // Forgets all values, and gives vectors so many lanes from here on.
  void Begin(int width);
  // Only these lanes load and store from here on, or all if it is null.
  void set_active(llvm::Value* lanes) { active_ = lanes; }
  llvm::Value* active() const { return active_; }

  llvm::Value* Get(int expression);
  // Emits the transcendental functions that these need, several vectors of them at a time.
  void Interleave(const std::vector<int>& expressions, size_t vectors);
  llvm::Value* GetVector(int expression) { return Widen(Get(expression), width_); }
  void Set(int expression, llvm::Value* value) { values_[expression] = value; }
  llvm::Value* Constant(const Array& scalar, int width);

  // For one of a Transposition's loads: its vectors in this iteration of that loop and the next.
  std::vector<llvm::Value*> LoadTransposed(int load);

  // What is where the store would write.
  llvm::Value* Read(const Store& store);
  void Write(const Store& store, llvm::Value* value);
  // The first lane's place, or so many lanes' part of a stretch.
  void Prefetch(int load, int lanes);
  void PrefetchEpilogue(int lanes);

 private:
  llvm::Value* Widen(llvm::Value* value, int width);
  llvm::Value* Evaluate(const Affine& affine, int width);
  llvm::Value* Evaluate(const Expression& expression, int width);
  llvm::Value* EvaluateIndex(const Expression& index, int width);
  llvm::Value* Apply(const Expression& expression, int width);
  llvm::Value* AsIndex(int expression);

  bool IsContiguous(const Affine& offset, int width) const;
  llvm::Value* Address(int buffer, DType dtype, const Affine& offset, int width);
  void Prefetch(llvm::Value* address);
  llvm::Value* AddressOrZeros(const Expression& load);
  Affine NearPart(const Expression& load) const;
  int64_t Reach(const Affine& near, DType dtype) const;
  llvm::Value* Load(const Expression& load, int width);
  llvm::Type* MemoryType(DType dtype, int width);
  bool NeedsMask(int width) const;
  llvm::Value* FirstLanes(int width);
  llvm::Value* AmongActive(llvm::Value* guard, int width);
  llvm::Value* Resize(llvm::Value* vector, int width, int kept);

  const LoopNest& nest_;
  const Machine& machine_;
  Builder& b_;
  SizeValues& sizes_;
  llvm::Value* active_ = nullptr;
  const std::vector<bool> varies_;  // For each expression, across lanes.
  size_t hottest_;                  // The innermost loop that is reduced, or else the last.
  std::vector<bool> varies_in_hottest_;

  std::map<int, llvm::Value*> buffers_;
  llvm::Value* zeros_ = nullptr;  // The middle of enough of them for every guarded load.
  std::vector<llvm::Value*> counters_;
  int width_ = 1;
  std::vector<llvm::Value*> values_;  // For each expression, or null.
};

}  // namespace kerf::codegen

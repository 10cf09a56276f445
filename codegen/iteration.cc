#include "codegen/iteration.h"

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "codegen/dot_instructions.h"
#include "codegen/elementwise.h"
#include "codegen/nest_builder.h"
#include "codegen/object.h"
#include "ir/buffer.h"

namespace kerf::codegen {
namespace {

using llvm::Value;

constexpr int64_t kWidestVectorBytes = 512;

int Padded(int width) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(width))); }

// Never written, and so free of cost in an object file, though not in flash.
Value* Zeros(Builder& b, int64_t reach) {
  llvm::Module& module = *b.GetInsertBlock()->getModule();
  const uint64_t half = std::bit_ceil(static_cast<uint64_t>(reach));
  const std::string name = std::string(kZerosName) + std::to_string(2 * half);
  llvm::GlobalVariable* zeros = module.getNamedGlobal(name);
  if (zeros == nullptr) {
    llvm::Type* const type = llvm::ArrayType::get(b.getInt8Ty(), 2 * half);
    zeros = new llvm::GlobalVariable(module, type, /*isConstant=*/false,
                                     llvm::GlobalValue::InternalLinkage,
                                     llvm::Constant::getNullValue(type), name);
    zeros->setAlignment(llvm::Align(64));
  }
  return b.CreateConstGEP1_64(b.getInt8Ty(), zeros, half);
}

// A string is two words.
llvm::Align AlignmentOf(DType dtype) {
  return llvm::Align(std::min(ByteSize(dtype), sizeof(int64_t)));
}

}  // namespace

Iteration::Iteration(const LoopNest& nest, const Machine& machine, Builder& builder,
                     Value* arguments, SizeValues& sizes)
    : nest_(nest),
      machine_(machine),
      b_(builder),
      sizes_(sizes),
      varies_(VariesAlong(nest, nest.loops.size() - 1)),
      hottest_(nest.loops.size() - 1),
      counters_(nest.loops.size()) {
  for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
    if (nest.loops[loop].reduced) hottest_ = loop;
  }
  varies_in_hottest_ = VariesAlong(nest, hottest_);
  int64_t reach = 0;
  for (const Expression& load : nest.expressions) {
    if (load.kind != Expression::kLoad) continue;
    buffers_[load.buffer] = nullptr;
    if (!load.operands.empty()) reach = std::max(reach, Reach(NearPart(load), load.dtype));
  }
  if (reach > 0) zeros_ = Zeros(b_, reach);
  for (const Store& store : nest.stores) buffers_[store.buffer] = nullptr;
  for (auto& [number, buffer] : buffers_) buffer = PointerAt(b_, arguments, number);
}

void Iteration::Begin(int width) {
  width_ = width;
  values_.assign(nest_.expressions.size(), nullptr);
}

Value* Iteration::Get(int expression) {
  Value*& value = values_[expression];
  if (!value) value = Evaluate(nest_.expressions[expression], varies_[expression] ? width_ : 1);
  return value;
}

// A core looks too short a way ahead to overlap such long chains by itself. LLVM splits a wide
// vector instruction by instruction.
void Iteration::Interleave(const std::vector<int>& expressions, size_t vectors) {
  std::map<int, int> levels;  // How many such functions lead up to each, itself included.
  std::map<std::pair<int, ir::Op>, std::vector<int>> alike;
  const auto visit = [&](const auto& self, int number) -> int {
    if (values_[number] != nullptr || levels.contains(number)) return levels[number];
    const Expression& each = nest_.expressions[number];
    int level = 0;
    for (const int operand : each.operands) level = std::max(level, self(self, operand));
    if (each.kind == Expression::kApply && IsTranscendental(each.op) &&
        !Has(each.op, ir::kCallsLibm) && each.operands.size() == 1 &&
        each.dtype == DType::kFloat32 && varies_[number])
      alike[{++level, each.op}].push_back(number);
    return levels[number] = level;
  };
  if (width_ != machine_.Lanes(DType::kFloat32) || width_ == 1 || vectors == 1) return;
  for (const int number : expressions) visit(visit, number);
  for (const auto& [key, numbers] : alike) {
    for (std::span<const int> rest = numbers; rest.size() > 1;) {
      const size_t count = std::bit_floor(std::min(rest.size(), vectors));
      std::vector<Value*> operands;
      for (const int number : rest.first(count))
        operands.push_back(GetVector(nest_.expressions[number].operands[0]));
      Value* const all = EmitElementwise(b_, key.second, DType::kFloat32, DType::kFloat32,
                                         std::array{llvm::concatenateVectors(b_, operands)});
      for (int first = 0; const int number : rest.first(count))
        Set(number,
            b_.CreateShuffleVector(
                all, llvm::createSequentialMask(std::exchange(first, first + width_), width_, 0)));
      rest = rest.subspan(count);
    }
  }
}

Value* Iteration::Widen(Value* value, int width) {
  if (width == 1 || value->getType()->isVectorTy()) return value;
  return b_.CreateVectorSplat(width, value);
}

Value* Iteration::Constant(const Array& scalar, int width) {
  llvm::Type* const type = ScalarType(b_, scalar.dtype());
  if (type->isFloatingPointTy()) return Widen(llvm::ConstantFP::get(type, scalar.At(0)), width);
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.bytes(), scalar.byte_size());
  return Widen(llvm::ConstantInt::get(type, bits), width);
}

// In the first lane alone if `width` is 1. What changes least is added first, so that it can leave
// the loops, and the constant last, so that neighbours share all but a displacement.
Value* Iteration::Evaluate(const Affine& affine, int width) {
  Value* sum = nullptr;
  const auto add = [&](Value* term, int64_t coefficient) {
    if (coefficient == 0) return;
    if (coefficient != 1)
      term = b_.CreateMul(term, llvm::ConstantInt::getSigned(term->getType(), coefficient));
    if (sum && (sum->getType() != term->getType())) {
      sum = Widen(sum, width);
      term = Widen(term, width);
    }
    sum = sum ? b_.CreateAdd(sum, term) : term;
  };
  const auto add_counters = [&](bool inner) {
    for (size_t i = 0; i < counters_.size(); ++i) {
      if ((nest_.loops[i].reduced || i + 1 == counters_.size()) == inner)
        add(counters_[i], affine.loops[i]);
    }
  };
  add_counters(false);
  for (const auto& [lookup, coefficient] : affine.lookups) add(AsIndex(lookup), coefficient);
  add_counters(true);
  add(Int(b_, affine.constant), affine.constant != 0 || !sum);
  if (width == 1) return sum;
  std::vector<llvm::Constant*> ramp;
  for (int lane = 0; lane < width; ++lane) ramp.push_back(Int(b_, lane * affine.loops.back()));
  return b_.CreateAdd(Widen(sum, width), llvm::ConstantVector::get(ramp));
}

Value* Iteration::AsIndex(int expression) {
  Value* const value = Get(expression);
  return b_.CreateTrunc(value, value->getType()->getWithNewType(IntType(b_)));
}

// As wide as a pointer.
Value* Iteration::EvaluateIndex(const Expression& index, int width) {
  if (index.kind == Expression::kIndex) return Evaluate(index.affine, width);
  Value* const extent = sizes_(index.extent);
  if (index.kind == Expression::kScaled)
    return b_.CreateMul(Evaluate(index.affine, width), Widen(extent, width));
  // Where a size is zero, what is made of it is not used, but must be harmless.
  Value* const positive = Max(b_, extent, Int(b_, 1));
  if (index.kind == Expression::kQuotient)
    return b_.CreateUDiv(Evaluate(index.affine, width), Widen(positive, width));

  // An int64 that comes from memory has to be clamped before it is cut to a pointer's width.
  const int operand = index.operands[0];
  const bool is_index = nest_.expressions[operand].kind == Expression::kIndex;
  Value* x = Widen(is_index ? AsIndex(operand) : Get(operand), width);
  llvm::Type* const type = x->getType()->getWithNewType(IntType(b_));
  if (x->getType()->getScalarSizeInBits() < IntType(b_)->getBitWidth()) x = b_.CreateSExt(x, type);
  Value* const last = b_.CreateSExt(Widen(b_.CreateSub(positive, Int(b_, 1)), width), x->getType());
  x = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, x,
                               llvm::Constant::getNullValue(x->getType()));
  return b_.CreateTrunc(b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, x, last), type);
}

Value* Iteration::Evaluate(const Expression& expression, int width) {
  const auto in = [&](size_t i) { return Widen(Get(expression.operands[i]), width); };
  switch (expression.kind) {
    case Expression::kLoad:
      return Load(expression, width);
    case Expression::kConstant:
      return Constant(expression.value, 1);
    case Expression::kIndex:
    case Expression::kQuotient:
    case Expression::kScaled:
    case Expression::kClamp: {
      Value* const index = EvaluateIndex(expression, width);
      return b_.CreateSExt(index, index->getType()->getWithNewType(b_.getInt64Ty()));
    }
    case Expression::kInside:
      return b_.CreateICmpULT(Evaluate(expression.affine, width),
                              Widen(sizes_(expression.extent), width));
    case Expression::kMultiplyAdd: {
      Value *const x = in(0), *const y = in(1), *const sum = in(2);
      if (!IsFloat(expression.dtype)) return b_.CreateAdd(b_.CreateMul(x, y), sum);
      if (const auto* known = llvm::dyn_cast<llvm::Constant>(sum); known && known->isNullValue())
        return b_.CreateFMul(x, y);
      return b_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {sum->getType()}, {x, y, sum});
    }
    case Expression::kDot: {
      // A word of a caller's array is no more aligned than its elements are.
      if (auto* const word = llvm::dyn_cast<llvm::LoadInst>(Get(expression.operands[0])))
        word->setAlignment(llvm::Align(1));
      Value *const left = in(0), *const right = in(1);
      return EmitDot(b_, machine_, expression.extent.most(), left, right, in(2));
    }
    default:  // A kApply, since the values of the reductions are Set.
      return Apply(expression, width);
  }
}

Value* Iteration::Apply(const Expression& expression, int width) {
  const DType from = nest_.expressions[expression.operands.back()].dtype;
  std::vector<Value*> in;
  for (const int operand : expression.operands) in.push_back(Widen(Get(operand), width));
  if (expression.op == ir::Op::kConvert && !machine_.narrow.are_emulated &&
      from == DType::kFloat16 && expression.dtype == DType::kFloat32 &&
      machine_.narrow.widens_float16) {
    const auto like = [&](llvm::Type* scalar) { return in[0]->getType()->getWithNewType(scalar); };
    return b_.CreateFPExt(b_.CreateBitCast(in[0], like(b_.getHalfTy())), like(b_.getFloatTy()));
  }
  return EmitElementwise(b_, expression.op, from, expression.dtype, in);
}

bool Iteration::IsContiguous(const Affine& offset, int width) const {
  return width == 1 ||
         (offset.loops.back() == 1 &&
          std::ranges::none_of(offset.lookups, [&](auto term) { return varies_[term.first]; }));
}

llvm::Type* Iteration::MemoryType(DType dtype, int width) {
  llvm::Type* const scalar = ScalarType(b_, dtype == DType::kBool ? DType::kUInt8 : dtype);
  return width == 1 ? scalar : llvm::FixedVectorType::get(scalar, width);
}

// One pointer, or one for each lane if they do not lie together.
Value* Iteration::Address(int buffer, DType dtype, const Affine& offset, int width) {
  return b_.CreateGEP(MemoryType(dtype, 1), buffers_[buffer],
                      Evaluate(offset, IsContiguous(offset, width) ? 1 : width));
}

// What can be added to a guarded load's pointer after the guard has chosen it. The choice is then
// made outside the innermost loops, and once for all neighbours that have the same guard.
Affine Iteration::NearPart(const Expression& load) const {
  const Affine none = load.affine * 0;
  Affine near = none + load.affine.constant;
  near.loops.back() = load.affine.loops.back();
  if (!varies_in_hottest_[load.operands[0]]) near.loops[hottest_] = load.affine.loops[hottest_];
  return Reach(near, load.dtype) <= machine_.most_zero_bytes ? near : none;
}

// In bytes, either way.
int64_t Iteration::Reach(const Affine& near, DType dtype) const {
  int64_t reach = std::abs(near.constant);
  for (size_t i = 0; i < near.loops.size(); ++i)
    reach += std::abs(near.loops[i]) * nest_.loops[i].extent.most();
  return reach * static_cast<int64_t>(ByteSize(dtype)) + kWidestVectorBytes;
}

// For a guard that is the same in all lanes. It needs no mask, which some machines lack.
Value* Iteration::AddressOrZeros(const Expression& load) {
  const Affine near = NearPart(load);
  Value* const far = Address(load.buffer, load.dtype, load.affine - near, 1);
  Value* const chosen = b_.CreateSelect(Get(load.operands[0]), far, zeros_);
  return b_.CreateGEP(MemoryType(load.dtype, 1), chosen, Evaluate(near, 1));
}

// LLVM would move an odd number of lanes in pieces.
bool Iteration::NeedsMask(int width) const { return machine_.has_masks && Padded(width) != width; }

Value* Iteration::FirstLanes(int width) {
  std::vector<llvm::Constant*> lanes;
  for (int lane = 0; lane < Padded(width); ++lane) lanes.push_back(b_.getInt1(lane < width));
  return llvm::ConstantVector::get(lanes);
}

Value* Iteration::AmongActive(Value* guard, int width) {
  if (active_ == nullptr || width == 1) return guard;
  return guard != nullptr ? b_.CreateAnd(Widen(guard, width), active_) : active_;
}

Value* Iteration::Resize(Value* vector, int width, int kept) {
  std::vector<int> lanes(width, llvm::PoisonMaskElem);
  for (int lane = 0; lane < kept; ++lane) lanes[lane] = lane;
  return b_.CreateShuffleVector(vector, lanes);
}

Value* Iteration::Load(const Expression& load, int width) {
  llvm::Type* const type = MemoryType(load.dtype, width);
  const llvm::Align align = AlignmentOf(load.dtype);
  Value* const zero = llvm::Constant::getNullValue(type);
  Value* const guard = AmongActive(load.operands.empty() ? nullptr : Get(load.operands[0]), width);
  const bool contiguous = IsContiguous(load.affine, width);
  const bool masked = guard && (!contiguous || guard->getType()->isVectorTy());
  Value* const address = guard && !masked ? AddressOrZeros(load)
                                          : Address(load.buffer, load.dtype, load.affine, width);
  Value* loaded = nullptr;
  if (!contiguous) {
    loaded =
        b_.CreateMaskedGather(type, address, align, guard ? Widen(guard, width) : nullptr, zero);
  } else if (masked) {
    loaded = b_.CreateMaskedLoad(type, address, align, guard, zero);
  } else if (NeedsMask(width)) {
    llvm::Type* const padded = MemoryType(load.dtype, Padded(width));
    loaded = b_.CreateMaskedLoad(padded, address, align, FirstLanes(width),
                                 llvm::Constant::getNullValue(padded));
    loaded = Resize(loaded, width, width);
  } else {
    loaded = b_.CreateAlignedLoad(type, address, align);
  }
  return load.dtype == DType::kBool ? b_.CreateICmpNE(loaded, zero) : loaded;
}

std::vector<Value*> Iteration::LoadTransposed(int load) {
  const Expression& source = nest_.expressions[load];
  std::vector<Value*> rows;
  for (int lane = 0; lane < width_; ++lane) {
    const Affine place = source.affine + lane * source.affine.loops.back();
    rows.push_back(b_.CreateAlignedLoad(MemoryType(source.dtype, width_),
                                        Address(source.buffer, source.dtype, place, 1),
                                        AlignmentOf(source.dtype)));
  }
  // Each round swaps the corners of squares half as large as the last round's.
  for (int half = width_ / 2; half > 0; half /= 2) {
    std::vector<int> upper, lower;
    for (int lane = 0; lane < width_; ++lane) {
      upper.push_back((lane & half) != 0 ? width_ + lane - half : lane);
      lower.push_back(upper.back() + half);
    }
    for (int row = 0; row < width_; ++row) {
      if ((row & half) != 0) continue;
      Value* const top =
          std::exchange(rows[row], b_.CreateShuffleVector(rows[row], rows[row + half], upper));
      rows[row + half] = b_.CreateShuffleVector(top, rows[row + half], lower);
    }
  }
  return rows;
}

Value* Iteration::Read(const Store& store) {
  const DType dtype = nest_.expressions[store.value].dtype;
  return Load({.dtype = dtype, .affine = store.offset, .buffer = store.buffer}, width_);
}

void Iteration::Write(const Store& store, Value* value) {
  const DType dtype = nest_.expressions[store.value].dtype;
  const llvm::Align align = AlignmentOf(dtype);
  Value* const address = Address(store.buffer, dtype, store.offset, width_);
  if (dtype == DType::kBool) value = b_.CreateZExt(value, MemoryType(dtype, width_));
  // A guard that is the same in all lanes is a branch round the store.
  const bool has_lane_guard = store.guard != kAlways && varies_[store.guard] && width_ > 1;
  Value* const lanes = AmongActive(has_lane_guard ? Get(store.guard) : nullptr, width_);
  if (!IsContiguous(store.offset, width_)) {
    b_.CreateMaskedScatter(value, address, align, lanes);
  } else if (lanes != nullptr) {
    b_.CreateMaskedStore(value, address, align, lanes);
  } else if (NeedsMask(width_)) {
    b_.CreateMaskedStore(Resize(value, Padded(width_), width_), address, align, FirstLanes(width_));
  } else {
    b_.CreateAlignedStore(value, address, align);
  }
}

void Iteration::Prefetch(int load, int lanes) {
  const Expression& place = nest_.expressions[load];
  const int64_t line = ir::kBufferAlignment / static_cast<int64_t>(ByteSize(place.dtype));
  Affine first = place.affine;
  const int64_t each = place.extent.most();
  if (each > 0) {
    int64_t stride = each;
    for (int64_t loop = std::ssize(nest_.loops) - 2; loop >= 0; --loop) {
      if (!nest_.loops[loop].reduced) continue;
      first.loops[loop] = stride * lanes;
      stride *= nest_.loops[loop].extent.most();
    }
    first.loops.back() = stride;
  }
  for (int64_t at = 0; at < std::max<int64_t>(each * lanes, 1); at += line) {
    Prefetch(Address(place.buffer, place.dtype, first + at, 1));
  }
}

void Iteration::PrefetchEpilogue(int lanes) {
  const auto fetch = [&](int buffer, DType dtype, const Affine& first) {
    const int64_t line = ir::kBufferAlignment / static_cast<int64_t>(ByteSize(dtype));
    for (int64_t at = 0; at < lanes; at += line) Prefetch(Address(buffer, dtype, first + at, 1));
  };
  for (const int number : EpilogueLoads(nest_)) {
    const Expression& load = nest_.expressions[number];
    fetch(load.buffer, load.dtype, load.affine);
  }
  for (const Store& store : nest_.stores)
    fetch(store.buffer, nest_.expressions[store.value].dtype, store.offset);
}

// For reading, into L2, of data.
void Iteration::Prefetch(Value* address) {
  // Lanes that lie apart are in no one stretch.
  if (!machine_.prefetches || address->getType()->isVectorTy()) return;
  b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                     {address, b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
}

}  // namespace kerf::codegen

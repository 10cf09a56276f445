// The runtime inside an exported library. It is built as LLVM bitcode, to which an export links the
// kernels and `kerf_library`, and whose functions it renames from `kerf_api_*`.
#include "runtime/standalone/float_mode.h"
#include "runtime/standalone/layout.h"
#include "runtime/standalone/sizes.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__linux__)
extern "C" unsigned long getauxval(unsigned long type);  // NOLINT(google-runtime-int): libc's.
#endif

extern "C" const kerf::standalone::Library kerf_library;  // NOLINT(readability-identifier-naming)

namespace kerf::standalone {
namespace {

const Library& Own() { return kerf_library; }

// The level of a Variant that both the processor and the kernel support.
int64_t CpuLevel() {
#ifdef __x86_64__
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a = 0, b = 0, c = 0, d = 0, basic = 0, extended = 0, structured = 0, saved = 0;
  __get_cpuid(0x80000001, &a, &b, &extended, &d);
  __get_cpuid(1, &a, &b, &basic, &d);
  if (!has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B))
    return 1;
  if (!has(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE)) return 2;
  __get_cpuid_count(7, 0, &a, &structured, &c, &d);
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  constexpr unsigned kSavesYmm = 0x06, kSavesZmm = 0xe6;
  if (!has(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has(extended, bit_LZCNT) ||
      !has(saved, kSavesYmm))
    return 2;
  constexpr unsigned kAvx512 =
      bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  if (!has(structured, kAvx512) || !has(saved, kSavesZmm)) return 3;
  if (!has(c, bit_AVX512VNNI)) return 4;
  return a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && has(a, bit_AVX512BF16) ? 6 : 5;
#elif defined(__linux__)
  constexpr unsigned kCapabilities = 16, kDotProducts = 1 << 20;  // AT_HWCAP and HWCAP_ASIMDDP.
  return (getauxval(kCapabilities) & kDotProducts) != 0 ? 1 : 0;
#else
  return 0;
#endif
}

unsigned char* AlignedStart(void* memory) {
  return static_cast<unsigned char*>(__builtin_align_up(memory, kAlignment));
}

struct Session : codegen::Context {
  // Null unless it was initialised here, by this library.
  static Session* In(void* workspace) {
    auto* const session = reinterpret_cast<Session*>(AlignedStart(workspace));
    return workspace != nullptr && session->seal == session->Seal() ? session : nullptr;
  }
  intptr_t Seal() const {
    return reinterpret_cast<intptr_t>(this) ^ reinterpret_cast<intptr_t>(&Own()) ^
           static_cast<intptr_t>(Own().architecture);
  }

  const WeightsHeader& header() const { return *reinterpret_cast<const WeightsHeader*>(weights); }
  bool Owns(const void* state) const {
    if (state == nullptr) return false;
    StateHeader given;  // It may be misaligned.
    __builtin_memcpy(&given, state, sizeof given);
    return given.id == header().id;
  }

  Worker* workers() { return reinterpret_cast<Worker*>(this) + 1; }
  void** slots() { return reinterpret_cast<void**>(workers() + Own().info->threads - 1); }
  unsigned char* arena() { return AlignedStart(slots() + Own().most_slots); }

  intptr_t seal;
  const Variant* variant;
  const unsigned char* weights;
  bool is_mapped;
  bool is_training;  // In the current call.
  int64_t worker_count;
  int64_t arena_bytes;
  decltype(kerf_options::parallel_for) parallel_for;
  void* user;
};
static_assert(sizeof(Session) <= kAlignment);

// Code for one thread never calls it.
void Parallel(codegen::Context* context, Task task, void* const* arguments, intptr_t count) {
  auto& session = static_cast<Session&>(*context);
  struct Job {
    Task task;
    void* const* arguments;
    bool flushes;
  } job = {task, arguments, session.is_training};
  constexpr auto kInMode = [](void* const* given, auto index) {
    const Job& own = *static_cast<const Job*>(given[0]);
    const FloatMode mode(own.flushes);
    own.task(own.arguments, index);
  };
  void* const argument = &job;
  if (session.parallel_for != nullptr)
    return session.parallel_for(session.user, kInMode, &argument, count);
  Own().threads->share_out(session.workers(), session.worker_count, kInMode, &argument, count);
}

// A library has no external launches but checks and ranges, which are called when they have failed.
int32_t FailedCheck(codegen::Context* /*context*/, intptr_t /*index*/, void* const* /*arguments*/) {
  return KERF_BAD_VALUE;
}

bool HasSoundWeights(const Session& session) {
  return session.header().architecture == Own().architecture &&
         Checksum()
                 .Add(session.weights + kChecksummedFrom, Own().weights_bytes - kChecksummedFrom)
                 .value() == session.header().checksum;
}

bool FindWeights(const kerf_options& options, Session& session) {
  session.weights = Own().weights;
  if (session.weights != nullptr) return true;
  session.is_mapped = options.weights_path != nullptr;
  if (session.is_mapped) {
    if (Own().files != nullptr)
      session.weights = Own().files->map(options.weights_path, Own().weights_bytes);
  } else if (reinterpret_cast<intptr_t>(options.weights) % 64 == 0 &&
             static_cast<int64_t>(options.weights_bytes) == Own().weights_bytes) {
    session.weights = static_cast<const unsigned char*>(options.weights);
  }
  return session.weights != nullptr && HasSoundWeights(session);
}

void UnmapWeights(const Session& session) {
  if (session.is_mapped && session.weights != nullptr)
    Own().files->unmap(session.weights, Own().weights_bytes);
}

// Predicting, or training.
struct Step {
  static Step Prediction() { return {Own().info->predict, &Variant::predict}; }
  static Step Training() { return {Own().info->train, &Variant::train}; }

  kerf_status CheckBatch(int64_t batch) const {
    if (signature == nullptr) return KERF_BAD_ARGUMENT;
    return batch < 0 || (signature->batch > 0 && batch != signature->batch) ? KERF_BAD_BATCH
                                                                            : KERF_OK;
  }

  // The report holds for any processor, and has the workspace's bytes and then the outputs' shapes.
  kerf_status Measure(int64_t batch, const int64_t* given, int64_t* report) const {
    if (const kerf_status status = CheckBatch(batch); status != KERF_OK) return status;
    if (report == nullptr) return KERF_BAD_ARGUMENT;
    int64_t arena_bytes = 0;
    for (int64_t i = 0; i < Own().variant_count; ++i) {
      for (const Program* program = Own().variants[i].*programs;; ++program) {
        Sizes sizes(
            *program, *signature,
            static_cast<int64_t*>(__builtin_alloca(Sizes::WordsFor(*program) * sizeof(int64_t))));
        if (const kerf_status status = sizes.Give(given); status != KERF_OK) return status;
        if (sizes.arena_bytes() > arena_bytes) arena_bytes = sizes.arena_bytes();
        sizes.WriteOutputShapes(batch, report + 1);
        if (signature->batch > 0 || program->batch == 1) break;
      }
    }
    report[0] = Own().least_workspace_bytes + Aligned(arena_bytes);
    return KERF_OK;
  }

  const kerf_signature* signature;  // Null if the library lacks the step.
  const Program* Variant::* programs;
};

struct Call {
  Step step;
  void* state;
  int64_t batch;
  const int64_t* given;
  const void* const* inputs;
  void* const* outputs;
  int64_t* report;

  kerf_status Check(const Session& session) const {
    if (const kerf_status status = step.CheckBatch(batch); status != KERF_OK) return status;
    const kerf_signature& signature = *step.signature;
    if (Own().info->state_bytes > 0 && !session.Owns(state)) return KERF_BAD_STATE;
    for (int64_t i = 0; i < signature.input_count; ++i) {
      if (inputs == nullptr || inputs[i] == nullptr) return KERF_BAD_ARGUMENT;
    }
    for (int64_t i = 0; i < signature.output_count; ++i) {
      if (outputs == nullptr || outputs[i] == nullptr) return KERF_BAD_ARGUMENT;
    }
    return KERF_OK;
  }

  const void* Address(const Session& session, const Slot& slot, const Sizes& sizes,
                      int64_t sample) const {
    const auto after = [](const void* base, int64_t bytes) {
      return static_cast<const char*>(base) + bytes;
    };
    switch (slot.kind) {
      case Slot::kInput:
        return after(inputs[slot.at], sample * sizes.sample_bytes(slot.at));
      case Slot::kOutput:
        return after(outputs[slot.at],
                     sample * sizes.sample_bytes(step.signature->input_count + slot.at));
      default:
        return after(slot.kind == Slot::kState ? state : session.weights, slot.at);
    }
  }

  // Runs it as often as the samples that are left fill its batch.
  kerf_status RunProgram(Session& session, const Program& program, int64_t& sample) const {
    Sizes sizes(
        program, *step.signature,
        static_cast<int64_t*>(__builtin_alloca(Sizes::WordsFor(program) * sizeof(int64_t))));
    if (const kerf_status status = sizes.Give(given); status != KERF_OK) return status;
    if (sizes.arena_bytes() > session.arena_bytes) return KERF_BAD_WORKSPACE;
    session.sizes = sizes.table();
    for (; program.batch <= batch - sample; sample += program.batch) {
      for (int64_t i = 0; i < program.slot_count; ++i)
        session.slots()[i] = const_cast<void*>(Address(session, program.slots[i], sizes, sample));
      if (program.entry(&session, session.slots(), session.arena()) != 0)
        return sizes.AreWithinBounds() ? KERF_BAD_VALUE : KERF_BAD_SIZE;
    }
    if (report != nullptr) {
      sizes.Update();
      sizes.WriteOutputShapes(batch, report + 1);
    }
    return KERF_OK;
  }

  kerf_status Run(void* workspace) const {
    Session* const session = Session::In(workspace);
    if (session == nullptr) return KERF_BAD_WORKSPACE;
    kerf_status status = Check(*session);
    if (status == KERF_OK && report != nullptr) status = step.Measure(batch, given, report);
    session->is_training = step.programs == &Variant::train;
    const FloatMode mode(session->is_training);
    const Program* program = session->variant->*step.programs;
    for (int64_t sample = 0; status == KERF_OK && sample < batch; ++program) {
      if (program->batch <= batch - sample) status = RunProgram(*session, *program, sample);
    }
    return status;
  }
};

// An array of any type, seen as doubles.
class Elements {
 public:
  Elements(const kerf_tensor& tensor, void* array)
      : type_(Own().types[tensor.dtype]),
        bytes_(type_.bits / 8),
        array_(static_cast<char*>(array)) {}

  bool is_float() const { return type_.kind == 'f'; }
  int64_t bytes() const { return bytes_; }

  // The number is not negative, and the type holds it exactly. A string gets so many letters.
  void Set(int64_t position, double number) const {
    if (is_string()) {
      Strings()[position] = {kSampleText, static_cast<uint64_t>(number)};
      return;
    }
    const uint64_t bits = is_float() ? __builtin_bit_cast(uint64_t, number / Rebias()) >> Shift()
                                     : static_cast<uint64_t>(number);
    __builtin_memcpy(array_ + position * bytes_, &bits, bytes_);
  }

  double Get(int64_t position) const {
    if (is_string()) return static_cast<double>(Strings()[position].size);
    uint64_t bits = 0;
    __builtin_memcpy(&bits, array_ + position * bytes_, bytes_);
    const int64_t unused = 64 - type_.bits;
    const auto at_top = static_cast<int64_t>(bits << unused);
    if (type_.kind == 'i') return static_cast<double>(at_top >> unused);
    if (!is_float()) return static_cast<double>(bits);
    uint64_t size = (bits & ~(uint64_t{1} << (type_.bits - 1))) << Shift();
    if (size >> kFractionBits == (uint64_t{1} << ExponentBits()) - 1) size |= kInfinity;
    return (at_top < 0 ? -Rebias() : Rebias()) * __builtin_bit_cast(double, size);
  }

 private:
  static constexpr int kFractionBits = 52;
  static constexpr uint64_t kBias = 1023, kInfinity = uint64_t{0x7ff} << kFractionBits;

  bool is_string() const { return type_.kind == 'S'; }
  kerf_string* Strings() const { return reinterpret_cast<kerf_string*>(array_); }

  // A float's bits, moved up by Shift(), are those of a double that is smaller by Rebias().
  int64_t Shift() const { return kFractionBits + 1 - type_.digits; }
  int64_t ExponentBits() const { return type_.bits - type_.digits; }
  double Rebias() const {
    const uint64_t bias = (uint64_t{1} << (ExponentBits() - 1)) - 1;
    return __builtin_bit_cast(double, (2 * kBias - bias) << kFractionBits);
  }

  const ElementType& type_;
  const int64_t bytes_;
  char* const array_;
};

bool IsRight(const Answer& answer, double got) {
  return got == answer.value || (__builtin_isnan(got) && __builtin_isnan(answer.value)) ||
         __builtin_fabs(got - answer.value) <= answer.tolerance;
}

}  // namespace

extern "C" {

const kerf_info* kerf_api_info() { return Own().info; }

kerf_status kerf_api_init(void* workspace, size_t bytes, const kerf_options* given) {
  const kerf_options options = given != nullptr ? *given : kerf_options{};
  if (workspace == nullptr || options.threads < 0) return KERF_BAD_ARGUMENT;
  const bool has_free_sizes = Own().variants->predict->given_count > 0;
  const int64_t least = has_free_sizes ? Own().least_workspace_bytes : Own().info->workspace_bytes;
  if (uint64_t{bytes} < static_cast<uint64_t>(least)) return KERF_BAD_WORKSPACE;
  Session& session = *reinterpret_cast<Session*>(AlignedStart(workspace));
  session = {{Parallel, FailedCheck}};
  session.arena_bytes = static_cast<int64_t>(bytes) - Own().least_workspace_bytes;
  for (int64_t i = Own().variant_count - 1, level = CpuLevel(); i >= 0; --i) {
    if (Own().variants[i].level <= level) session.variant = &Own().variants[i];
  }
  if (session.variant == nullptr) return KERF_UNSUPPORTED_CPU;
  if (!FindWeights(options, session)) {
    UnmapWeights(session);
    return KERF_BAD_WEIGHTS;
  }
  session.parallel_for = options.parallel_for;
  session.user = options.user;
  for (int i = 1; !options.parallel_for && i < options.threads && i < Own().info->threads; ++i) {
    Own().threads->start(session.workers() + session.worker_count++);
  }
  session.seal = session.Seal();
  return KERF_OK;
}

#ifdef __wasm__
// For JavaScript, which then need not know where the options' members lie.
kerf_status kerf_api_init_with_weights(void* workspace, size_t bytes, const void* weights,
                                       size_t weights_bytes) {
  const kerf_options options = {.weights = weights, .weights_bytes = weights_bytes};
  return kerf_api_init(workspace, bytes, &options);
}
#endif

void kerf_api_release(void* workspace) {
  Session* const session = Session::In(workspace);
  if (session == nullptr) return;
  for (int64_t i = 0; i < session->worker_count; ++i) Own().threads->stop(session->workers() + i);
  UnmapWeights(*session);
  *session = {};
}

kerf_status kerf_api_reset(void* workspace, void* state) {
  const Session* const session = Session::In(workspace);
  if (session == nullptr) return KERF_BAD_WORKSPACE;
  if (Own().info->state_bytes == 0) return KERF_OK;
  if (state == nullptr) return KERF_BAD_ARGUMENT;
  __builtin_memcpy(state, session->weights + Own().initial_state, Own().info->state_bytes);
  return KERF_OK;
}

kerf_status kerf_api_set_learning_rate(void* workspace, void* state, float rate) {
  const Session* const session = Session::In(workspace);
  if (session == nullptr) return KERF_BAD_WORKSPACE;
  if (Own().learning_rate == 0 || rate < 0 || !__builtin_isfinite(rate)) return KERF_BAD_ARGUMENT;
  if (!session->Owns(state)) return KERF_BAD_STATE;
  __builtin_memcpy(static_cast<char*>(state) + Own().learning_rate, &rate, sizeof rate);
  return KERF_OK;
}

kerf_status kerf_api_run(void* workspace, void* state, int64_t batch, const void* const* inputs,
                         void* const* outputs) {
  return Call{Step::Prediction(), state, batch, nullptr, inputs, outputs, nullptr}.Run(workspace);
}

kerf_status kerf_api_run_training(void* workspace, void* state, int64_t batch,
                                  const void* const* inputs, void* const* outputs) {
  return Call{Step::Training(), state, batch, nullptr, inputs, outputs, nullptr}.Run(workspace);
}

kerf_status kerf_api_run_sized(void* workspace, void* state, int64_t batch, const int64_t* sizes,
                               const void* const* inputs, void* const* outputs, int64_t* report) {
  return Call{Step::Prediction(), state, batch, sizes, inputs, outputs, report}.Run(workspace);
}

kerf_status kerf_api_run_training_sized(void* workspace, void* state, int64_t batch,
                                        const int64_t* sizes, const void* const* inputs,
                                        void* const* outputs, int64_t* report) {
  return Call{Step::Training(), state, batch, sizes, inputs, outputs, report}.Run(workspace);
}

kerf_status kerf_api_measure(int64_t batch, const int64_t* sizes, int64_t* report) {
  return Step::Prediction().Measure(batch, sizes, report);
}

kerf_status kerf_api_measure_training(int64_t batch, const int64_t* sizes, int64_t* report) {
  return Step::Training().Measure(batch, sizes, report);
}

// The scratch holds the arrays' addresses, a state, then the arrays. Free sizes are at their
// bounds.
kerf_status kerf_api_self_test(void* workspace, void* scratch) {
  if (scratch == nullptr) return KERF_BAD_ARGUMENT;
  const Session* const session = Session::In(workspace);
  if (session == nullptr) return KERF_BAD_WORKSPACE;
  // The answers are among the weights, so zeros in both would agree.
  if (!HasSoundWeights(*session)) return KERF_WRONG_ANSWER;
  const FloatMode mode(/*flushes=*/false);
  const kerf_signature& signature = *Own().info->predict;
  unsigned char* next = AlignedStart(scratch);
  const auto take = [&](int64_t bytes) {
    next += Aligned(bytes);
    return next - Aligned(bytes);
  };
  auto** const inputs = reinterpret_cast<void**>(
      take((signature.input_count + signature.output_count) * sizeof(void*)));
  void** const outputs = inputs + signature.input_count;
  void* const state = take(Own().info->state_bytes);
  for (int64_t i = 0; i < signature.input_count; ++i) {
    const kerf_tensor& tensor = signature.inputs[i];
    const Elements elements(tensor, inputs[i] = take(tensor.bytes));
    for (int64_t j = 0; j < tensor.bytes / elements.bytes(); ++j)
      elements.Set(j, SampleElement(i, j, elements.is_float()));
  }
  for (int64_t i = 0; i < signature.output_count; ++i)
    outputs[i] = take(signature.outputs[i].bytes);

  kerf_status status = kerf_api_reset(workspace, state);
  if (status == KERF_OK) {
    status = kerf_api_run_sized(workspace, state, signature.batch > 0 ? signature.batch : 1,
                                Own().variants->predict->bounds, inputs, outputs, nullptr);
  }
  // There are no answers if the model refused the sample in the compiler too.
  if (status == KERF_BAD_VALUE || status == KERF_BAD_SIZE)
    return session->header().answer_count == 0 ? KERF_OK : KERF_WRONG_ANSWER;
  for (int64_t i = 0; status == KERF_OK && i < session->header().answer_count; ++i) {
    const Answer& answer = reinterpret_cast<const Answer*>(session->weights + Own().answers)[i];
    const Elements elements(signature.outputs[answer.output], outputs[answer.output]);
    if (!IsRight(answer, elements.Get(answer.position))) status = KERF_WRONG_ANSWER;
  }
  return status;
}

}  // extern "C"
}  // namespace kerf::standalone

// Ranks on Open MPI. The library is loaded on demand, so that one machine needs none installed.
#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "kerf/base/error.h"
#include "kerf/training/distributed/distribution.h"
#include "tensor/ranks.h"

namespace kerf {
namespace {

// In the ABI of libmpi.so.40 (Open MPI 3 to 5) every handle is a pointer, and a predefined one is
// the address of an exported object.
using Handle = void*;
constexpr int kThreadSerialized = 2;
void* const kInPlace = reinterpret_cast<void*>(1);

// MPI counts elements in an int.
constexpr int64_t kLongestMessage = 1 << 30;

// A non-blocking collective advances only inside MPI calls. A gigabit link takes about a
// millisecond to drain a socket's buffer, so this keeps it busy and costs next to no time.
constexpr auto kProgressPeriod = std::chrono::microseconds(500);

class Library {
 public:
  Library() {
    const char* chosen = std::getenv("KERF_MPI_LIBRARY");
    handle_ = dlopen(chosen != nullptr ? chosen : "libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
    if (handle_ == nullptr) {
      throw Error(fmt::format(
          "Cannot load Open MPI ({}). Set KERF_MPI_LIBRARY to the libmpi.so of your mpirun.",
          dlerror()));
    }
  }

  void* Find(const char* name) const {
    if (void* symbol = dlsym(handle_, name)) return symbol;
    throw Error(fmt::format("The MPI library has no \"{}\". Kerf needs Open MPI 3 to 5.", name));
  }

 private:
  void* handle_;
};

template <typename... Parameters>
class Function {
 public:
  Function(const Library& library, const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Parameters...)>(library.Find(name))) {}

  void operator()(Parameters... arguments) const {
    if (const int code = address_(arguments...)) {
      throw Error(fmt::format("{} failed with the code {}.", name_, code));
    }
  }

 private:
  const char* name_;
  int (*address_)(Parameters...);
};

struct Api {
  Library library;
  Handle world = library.Find("ompi_mpi_comm_world");
  Handle byte = library.Find("ompi_mpi_byte"), int32 = library.Find("ompi_mpi_int");
  Handle float32 = library.Find("ompi_mpi_float"), float64 = library.Find("ompi_mpi_double");
  Handle sum = library.Find("ompi_mpi_op_sum"), max = library.Find("ompi_mpi_op_max");
  Function<int*> initialized{library, "MPI_Initialized"};
  Function<int*, char***, int, int*> init_thread{library, "MPI_Init_thread"};
  Function<int*> query_thread{library, "MPI_Query_thread"};
  Function<> finalize{library, "MPI_Finalize"};
  Function<Handle, Handle*> comm_dup{library, "MPI_Comm_dup"};
  Function<Handle, int*> comm_rank{library, "MPI_Comm_rank"}, comm_size{library, "MPI_Comm_size"};
  Function<void*, int, Handle, int, Handle> bcast{library, "MPI_Bcast"};
  Function<void*, void*, int, Handle, Handle, Handle> allreduce{library, "MPI_Allreduce"};
  Function<void*, void*, int, Handle, Handle, Handle, Handle*> iallreduce{library,
                                                                          "MPI_Iallreduce"};
  Function<int, Handle*, int*, void*> testall{library, "MPI_Testall"};
  Function<int, Handle*, void*> waitall{library, "MPI_Waitall"};
};

// Lives until the process ends.
class OpenMpi final : public tensor::Ranks {
 public:
  OpenMpi() {
    int initialized = 0;
    int thread_support = 0;
    mpi_.initialized(&initialized);
    if (initialized == 0) {
      mpi_.init_thread(nullptr, nullptr, kThreadSerialized, &thread_support);
      on_exit(Leave, this);
    }
    mpi_.query_thread(&thread_support);
    mpi_.comm_dup(mpi_.world, &group_);
    mpi_.comm_rank(group_, &rank_);
    mpi_.comm_size(group_, &count_);
    if (thread_support >= kThreadSerialized) std::thread([this] { KeepSumsMoving(); }).detach();
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }

  void Broadcast(Array& array) override {
    const std::lock_guard lock(mutex_);
    const auto size = static_cast<int64_t>(array.byte_size());
    for (int64_t done = 0; done < size; done += kLongestMessage) {
      mpi_.bcast(array.bytes() + done, Piece(size - done), mpi_.byte, 0, group_);
    }
  }

  void Broadcast(std::string& bytes) override {
    int64_t size = std::ssize(bytes);
    Array header = Array::Borrow({}, &size);
    Broadcast(header);
    bytes.resize(size);
    Array body = Array::Borrow({size}, DType::kUInt8, bytes.data());
    Broadcast(body);
  }

  int Max(int value) override {
    const std::lock_guard lock(mutex_);
    mpi_.allreduce(kInPlace, &value, 1, mpi_.int32, mpi_.max, group_);
    return value;
  }

  void StartSum(Array& array, bool in_background) override {
    const std::lock_guard lock(mutex_);
    Handle type = array.dtype() == DType::kFloat64 ? mpi_.float64 : mpi_.float32;
    for (int64_t done = 0; done < array.size(); done += kLongestMessage) {
      void* piece = array.bytes() + done * ByteSize(array.dtype());
      const int size = Piece(array.size() - done);
      if (in_background) {
        mpi_.iallreduce(kInPlace, piece, size, type, mpi_.sum, group_, &pending_.emplace_back());
      } else {
        mpi_.allreduce(kInPlace, piece, size, type, mpi_.sum, group_);
      }
    }
    if (in_background) started_.notify_one();
  }

  void FinishSums() override {
    const std::lock_guard lock(mutex_);
    mpi_.waitall(static_cast<int>(pending_.size()), pending_.data(), nullptr);
    pending_.clear();
  }

  void Abandon() override {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    pending_.clear();  // Their buffers are about to go.
  }

 private:
  static int Piece(int64_t left) { return static_cast<int>(std::min(left, kLongestMessage)); }

  // mpirun ends the whole job when a rank exits without finalizing.
  static void Leave(int status, void* object) {
    auto& self = *static_cast<OpenMpi*>(object);
    const std::lock_guard lock(self.mutex_);
    if (status == 0 && !self.abandoned_) self.mpi_.finalize();
  }

  [[noreturn]] void KeepSumsMoving() {
    std::unique_lock lock(mutex_);
    while (true) {
      started_.wait(lock, [&] { return !pending_.empty(); });
      int finished = 0;
      mpi_.testall(static_cast<int>(pending_.size()), pending_.data(), &finished, nullptr);
      if (finished != 0) pending_.clear();
      started_.wait_for(lock, kProgressPeriod);
    }
  }

  const Api mpi_;
  Handle group_ = nullptr;
  int rank_ = 0;
  int count_ = 1;
  std::mutex mutex_;  // Round every call of MPI.
  std::condition_variable started_;
  std::vector<Handle> pending_;
  bool abandoned_ = false;
};

tensor::Ranks* Join() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (is_set("OMPI_COMM_WORLD_RANK") || is_set("PMIX_RANK")) return new OpenMpi;
  if (is_set("PMI_RANK")) {
    throw Error("This process was started by another MPI than Open MPI. Use Open MPI's mpirun.");
  }
  return nullptr;
}

}  // namespace

Replica Distribute() {
  static tensor::Ranks* const ranks = Join();
  if (ranks == nullptr || ranks->count() == 1) return {};
  tensor::Ranks::SetCurrent(ranks);
  return {ranks->rank(), ranks->count()};
}

void WaitForAllRanks() {
  if (tensor::Ranks* ranks = tensor::Ranks::Current()) ranks->Max(0);
}

}  // namespace kerf

#include "formats/keras/pickled_arrays.h"

#include <set>
#include <vector>

#include "formats/file.h"
#include "formats/stored_array.h"
#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

[[noreturn]] void ThrowDamaged() {
  throw Error("Its model.weights.npz is damaged, or holds something other than arrays.");
}

// Any Python object. A call is the list of what is called, its arguments and its state.
struct Object {
  enum Kind : uint8_t { kAtom, kBytes, kDict, kOther };
  Kind kind = kOther;
  int64_t number = 0;
  std::string_view text{};
  std::vector<size_t> parts{};
};

// Runs the opcodes that protocols 3 and 4 use for such objects, as Python's pickletools lists them.
class Pickle {
 public:
  explicit Pickle(std::string_view program) : rest_(program) {
    for (char code = 0; (code = Consume(1)[0]) != '.';) Step(static_cast<uint8_t>(code));
  }

  const Object& operator[](size_t id) const { return objects_[id]; }

  // The first that passes, depth first.
  template <typename Test>
  const Object& Find(size_t root, Test test) const {
    std::set<size_t> seen;
    for (std::vector<size_t> stack = {root}; !stack.empty();) {
      const Object& object = objects_[stack.back()];
      const bool is_new = seen.insert(stack.back()).second;
      stack.pop_back();
      if (test(object)) return object;
      if (is_new) stack.insert(stack.end(), object.parts.rbegin(), object.parts.rend());
    }
    ThrowDamaged();
  }

  size_t Top() const {
    if (stack_.empty()) ThrowDamaged();
    return stack_.back();
  }

 private:
  std::string_view Consume(uint64_t count) {
    if (count > rest_.size()) ThrowDamaged();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  uint64_t Number(size_t size) {
    uint64_t number = 0;
    for (int shift = 0; const char byte : Consume(size)) {
      number |= uint64_t{static_cast<uint8_t>(byte)} << std::exchange(shift, shift + 8);
    }
    return number;
  }

  void Push(Object object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }
  void PushNumber(uint64_t number) { Push({Object::kAtom, static_cast<int64_t>(number)}); }
  void PushText(Object::Kind kind, size_t size) { Push({kind, 0, Consume(Number(size))}); }

  std::vector<size_t> Pop(size_t count) {
    if (count > stack_.size()) ThrowDamaged();
    std::vector<size_t> top(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return top;
  }

  std::vector<size_t> PopToMark() {
    if (marks_.empty()) ThrowDamaged();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return Pop(count);
  }

  void Extend(const std::vector<size_t>& items) {
    std::vector<size_t>& parts = objects_[Top()].parts;
    parts.insert(parts.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) { memo_[key] = Top(); }
  void Recall(uint64_t key) {
    if (!memo_.contains(key)) ThrowDamaged();
    stack_.push_back(memo_[key]);
  }

  void PushGlobal() {
    for (int line = 0; line < 2; ++line) Consume(rest_.find('\n') + 1);
    Push({});
  }

  // clang-format off
  void Step(uint8_t code) {
    switch (code) {
      case 0x80: Consume(1); break;                                    // PROTO
      case 0x95: Consume(8); break;                                    // FRAME
      case '(':  marks_.push_back(stack_.size()); break;               // MARK
      case 'N': case 0x89: PushNumber(0); break;                       // NONE, NEWFALSE
      case 0x88: PushNumber(1); break;                                 // NEWTRUE
      case 'K':  PushNumber(Number(1)); break;                         // BININT1
      case 'M':  PushNumber(Number(2)); break;                         // BININT2
      case 'J':  PushNumber(Number(4)); break;                         // BININT
      case 'G':  PushNumber(Number(8)); break;                         // BINFLOAT
      case 0x8a: PushText(Object::kAtom, 1); break;                    // LONG1
      case 0x8c: PushText(Object::kAtom, 1); break;                    // SHORT_BINUNICODE
      case 'X':  PushText(Object::kAtom, 4); break;                    // BINUNICODE
      case 'C':  PushText(Object::kBytes, 1); break;                   // SHORT_BINBYTES
      case 'B':  PushText(Object::kBytes, 4); break;                   // BINBYTES
      case 0x8e: PushText(Object::kBytes, 8); break;                   // BINBYTES8
      case 'c':  PushGlobal(); break;                                  // GLOBAL
      case '}':  Push({Object::kDict}); break;                         // EMPTY_DICT
      case ')': case ']': Push({}); break;                             // EMPTY_TUPLE, EMPTY_LIST
      case 't':  Push({.parts = PopToMark()}); break;                  // TUPLE
      case 0x85: case 0x86: case 0x87: Push({.parts = Pop(code - 0x84)}); break;  // TUPLE1 to 3
      case 0x93: case 'R': case 0x81: Push({.parts = Pop(2)}); break;  // STACK_GLOBAL, REDUCE, NEWOBJ
      case 'a': case 'b': Extend(Pop(1)); break;                       // APPEND, BUILD
      case 's':  Extend(Pop(2)); break;                                // SETITEM
      case 'e': case 'u': Extend(PopToMark()); break;                  // APPENDS, SETITEMS
      case 0x94: Remember(memo_.size()); break;                        // MEMOIZE
      case 'q':  Remember(Number(1)); break;                           // BINPUT
      case 'r':  Remember(Number(4)); break;                           // LONG_BINPUT
      case 'h':  Recall(Number(1)); break;                             // BINGET
      case 'j':  Recall(Number(4)); break;                             // LONG_BINGET
      default:   ThrowDamaged();
    }
  }
  // clang-format on

  std::string_view rest_;
  std::vector<Object> objects_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, size_t> memo_;
};

// An ndarray's state is (version, shape, dtype, is Fortran's, bytes), and that of a scalar is
// (dtype, bytes). A dtype is (class, (code, ...), (version, byte order, ...)).
Array DecodeArray(const Pickle& pickle, size_t root, const Array& file) {
  const Object& state = pickle.Find(root, [&](const Object& object) {
    const size_t count = object.parts.size();
    return (count == 5 || count == 2) && pickle[object.parts.back()].kind == Object::kBytes;
  });
  const bool is_scalar = state.parts.size() == 2;
  const auto part = [&](const Object& object, size_t index) -> const Object& {
    if (index >= object.parts.size()) ThrowDamaged();
    return pickle[object.parts[index]];
  };
  const Object& dtype = part(state, is_scalar ? 0 : 2);
  const std::string_view code = part(part(dtype, 1), 0).text;
  if (code.size() != 2) ThrowDamaged();
  StoredLayout layout = {
      .kind = code[0],
      .element_size = static_cast<size_t>(code[1] - '0'),
      .byte_order = part(part(dtype, 2), 1).text == ">" ? std::endian::big : std::endian::little,
      .shape = {},
      .column_major = !is_scalar && part(state, 3).number != 0};
  if (!is_scalar) {
    for (const size_t size : part(state, 1).parts) layout.shape.push_back(pickle[size].number);
  }
  if (std::ranges::any_of(layout.shape, [](int64_t size) { return size < 0; })) ThrowDamaged();
  const std::string_view elements = pickle[state.parts.back()].text;
  const int64_t start = elements.data() - AsText(file).data();
  return DecodeElements(layout, file.Rows(start, start + std::ssize(elements))).Clone();
}

}  // namespace

std::map<std::string, Array> DecodePickledArrays(const Array& bytes) {
  // The header is one line, after ten bytes that give the version and its length.
  const std::string_view text = AsText(bytes);
  const Pickle pickle(text.substr(text.find('\n', 10) + 1));
  const Object& dict =
      pickle.Find(pickle.Top(), [](const Object& object) { return object.kind == Object::kDict; });
  std::map<std::string, Array> arrays;
  for (size_t i = 0; i + 1 < dict.parts.size(); i += 2) {
    arrays[std::string(pickle[dict.parts[i]].text)] = DecodeArray(pickle, dict.parts[i + 1], bytes);
  }
  return arrays;
}

}  // namespace kerf::formats

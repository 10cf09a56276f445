#include "python/arrays.h"

// NumPy's own interface takes a tenth of the time of the buffer protocol, which matters beside a
// prediction of a microsecond.
#define NPY_NO_DEPRECATED_API NPY_API_VERSION
#include <nanobind/stl/string.h>
#include <numpy/arrayobject.h>

#include <array>
#include <bit>
#include <optional>

namespace kerf::python {
namespace {

int NumpyType(DType dtype) {
  const int log_size = std::countr_zero(ByteSize(dtype));
  switch (InfoOf(dtype).kind) {
    case DTypeInfo::kUnsigned:
      return std::array{NPY_UINT8, NPY_UINT16, NPY_UINT32, NPY_UINT64}[log_size];
    case DTypeInfo::kSigned:
      return std::array{NPY_INT8, NPY_INT16, NPY_INT32, NPY_INT64}[log_size];
    case DTypeInfo::kFloat:
      return std::array{NPY_NOTYPE, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64}[log_size];
    case DTypeInfo::kString:
      return NPY_OBJECT;
    case DTypeInfo::kBool:
      break;
  }
  return NPY_BOOL;
}

PyArrayObject* AsArray(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

DType TypeFor(PyArrayObject* array) {
  const char kind = PyArray_DESCR(array)->kind;
  if (const std::optional<DType> dtype = FindDType(kind, PyArray_ITEMSIZE(array))) return *dtype;
  if (kind == DTypeInfo::kFloat) return DType::kFloat64;  // A long double.
  const nb::handle type = reinterpret_cast<PyObject*>(PyArray_DESCR(array));
  const auto name = [&] { return PyObject_GetAttrString(type.ptr(), "name"); };
  if (nb::cast<std::string>(Checked(name)) == "bfloat16") return DType::kBFloat16;  // ml_dtypes's
  throw nb::type_error(
      nb::str("Kerf takes arrays of real numbers or of text, but got one of {}. Convert "
              "it with astype(\"float32\") or astype(str).")
          .format(type)
          .c_str());
}

// Nothing unless each element is a str or bytes.
std::optional<Array> CopyStrings(PyArrayObject* array) {
  if (std::string_view("USTO").find(PyArray_DESCR(array)->kind) == std::string_view::npos)
    return std::nullopt;
  const nb::object objects = Checked([&] {
    return PyArray_FROM_OTF(reinterpret_cast<PyObject*>(array), NPY_OBJECT,
                            NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST);
  });
  Array strings = Array::Uninitialized(
      {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)}, DType::kString);
  for (auto* const* item = static_cast<PyObject**>(PyArray_DATA(AsArray(objects)));
       StringRef& text : strings.values<StringRef>()) {
    PyObject* const object = *item++;
    const bool is_bytes = PyBytes_Check(object);
    if (!is_bytes && !PyUnicode_Check(object)) return std::nullopt;
    Py_ssize_t size = is_bytes ? PyBytes_Size(object) : 0;
    text.data = is_bytes ? PyBytes_AsString(object) : PyUnicode_AsUTF8AndSize(object, &size);
    if (text.data == nullptr) throw nb::python_error();
    text.size = size;
  }
  return strings.Clone();
}

nb::object StringsToPython(const Array& strings) {
  nb::object result = Checked(
      [&] { return PyArray_SimpleNew(strings.rank(), strings.shape().data(), NPY_OBJECT); });
  for (auto** item = static_cast<PyObject**>(PyArray_DATA(AsArray(result)));
       const StringRef& text : strings.values<StringRef>()) {
    *item++ =
        Checked([&] {
          return PyUnicode_DecodeUTF8(text.data, static_cast<Py_ssize_t>(text.size), "replace");
        })
            .release()
            .ptr();
  }
  return result;
}

bool IsSequence(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

// [[1, 2], [3, 4]] is one array, where [a, b] is two.
bool HoldsNumbers(nb::handle object) {
  if (IsSequence(object)) return nb::len(object) > 0 && HoldsNumbers(object[0]);
  return PyArray_IsAnyScalar(object.ptr());
}

}  // namespace

void ImportNumpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Arrays Loan::Borrow(nb::handle nest) {
  if (nest.is_none()) return {};
  if (nb::isinstance<nb::dict>(nest)) {
    Arrays map;
    for (const auto [key, item] : nb::borrow<nb::dict>(nest))
      map.Set(nb::str(key).c_str(), Borrow(item));
    return map;
  }
  if (!IsSequence(nest) || HoldsNumbers(nest)) return BorrowOne(nest);
  std::vector<Arrays> list;
  for (const nb::handle item : nest) list.push_back(Borrow(item));
  return list;
}

Array Loan::BorrowOne(nb::handle object) {
  nb::object array = nb::borrow(object);
  if (!PyArray_Check(object.ptr())) {
    array = Checked([given = object.ptr()] {
      const bool is_sparse = PyObject_HasAttrString(given, "toarray") != 0;  // SciPy's
      return is_sparse ? PyObject_CallMethod(given, "toarray", nullptr) : PyArray_FROM_O(given);
    });
  }
  if (std::optional<Array> strings = CopyStrings(AsArray(array))) return *std::move(strings);
  const DType dtype = TypeFor(AsArray(array));
  const int type = dtype == DType::kBFloat16 ? PyArray_TYPE(AsArray(array)) : NumpyType(dtype);
  const bool lies_in_order = PyArray_ISCARRAY_RO(AsArray(array));
  if (PyArray_TYPE(AsArray(array)) != type || !lies_in_order) {
    array = Checked([&] {
      return PyArray_FROM_OTF(array.ptr(), type, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST);
    });
  }
  PyArrayObject* const dense = AsArray(lent_.emplace_back(std::move(array)));
  return Array::Borrow({PyArray_DIMS(dense), PyArray_DIMS(dense) + PyArray_NDIM(dense)}, dtype,
                       PyArray_DATA(dense));
}

nb::object ToPython(const Array& array) {
  if (array.dtype() == DType::kString) return StringsToPython(array);
  // NumPy has no bfloat16.
  const bool is_brain_float = array.dtype() == DType::kBFloat16;
  auto* const kept = new Array(is_brain_float ? array.AsType(DType::kFloat32) : array);
  nb::capsule owner(kept, [](void* owned) noexcept { delete static_cast<Array*>(owned); });
  nb::object result = Checked([&] {
    return PyArray_SimpleNewFromData(kept->rank(), kept->shape().data(), NumpyType(kept->dtype()),
                                     kept->bytes());
  });
  PyArray_SetBaseObject(AsArray(result), owner.release().ptr());
  return result;
}

nb::object ToPython(const Arrays& arrays) {
  if (arrays.is_leaf()) return ToPython(arrays.leaf());
  if (arrays.is_map()) {
    nb::dict map;
    for (size_t i = 0; i < arrays.size(); ++i)
      map[arrays.keys()[i].c_str()] = ToPython(arrays.at(i));
    return map;
  }
  nb::list list;
  for (const Arrays& item : arrays.items()) list.append(ToPython(item));
  return list;
}

}  // namespace kerf::python

#include "formats/keras/hdf5_image.h"

#include <fmt/format.h>
#include <hdf5.h>

#include <mutex>
#include <optional>

#include "base/limits.h"
#include "formats/file.h"
#include "formats/keras/hdf5_driver.h"

namespace kerf::formats {
namespace {

// Held during every use of the library, which may be built without locks, and which prints its
// errors and loads plugins unless told not to. The host program's choices are restored afterwards.
class LibraryAccess {
 public:
  LibraryAccess() {
    H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    H5PLget_loading_state(&plugins_);
    H5PLset_loading_state(0);
  }
  LibraryAccess(const LibraryAccess&) = delete;
  LibraryAccess& operator=(const LibraryAccess&) = delete;
  ~LibraryAccess() {
    H5PLset_loading_state(plugins_);
    H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
  }

 private:
  static inline std::mutex mutex_;
  std::lock_guard<std::mutex> lock_{mutex_};
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
  unsigned plugins_ = 0;
};

// Every HDF5 function reports failure by a negative result.
template <typename Result>
Result Check(Result result) {
  if (result < 0) throw Error("Its HDF5 data is truncated or damaged. Copy or download it again.");
  return result;
}

// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(Check(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }

  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

// A file in memory needs a name that none on disk has, and no file can be below /dev/null.
constexpr char kNoFile[] = "/dev/null/weights.h5";

// Wherever the library would make a copy of the bytes, it is given the bytes themselves.
hid_t OpenImage(Array& bytes) {
  using Operation = H5FD_file_image_op_t;
  H5FD_file_image_callbacks_t borrow = {
      .image_malloc = [](size_t, Operation, void* image) { return image; },
      .image_memcpy = [](void* to, const void*, size_t, Operation, void*) { return to; },
      .image_realloc = [](void*, size_t, Operation, void*) -> void* { return nullptr; },
      .image_free = [](void*, Operation, void*) -> herr_t { return 0; },
      .udata_copy = [](void* image) { return image; },
      .udata_free = [](void*) -> herr_t { return 0; },
      .udata = bytes.bytes()};
  const Handle in_memory(H5Pcreate(H5P_FILE_ACCESS));
  Check(H5Pset_fapl_core(*in_memory, /*increment=*/1, /*backing_store=*/false));
  Check(H5Pset_file_image_callbacks(*in_memory, &borrow));
  Check(H5Pset_file_image(*in_memory, bytes.bytes(), bytes.byte_size()));
  return H5Fopen(kNoFile, H5F_ACC_RDONLY, *in_memory);
}

// HDF5's description of the elements as an Array holds them.
hid_t NewMemoryType(DType dtype) {
  const DTypeInfo& info = InfoOf(dtype);
  const hid_t integer = IsSignedInteger(dtype) ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
  const hid_t type = Check(H5Tcopy(IsFloat(dtype) ? H5T_NATIVE_DOUBLE : integer));
  if (IsFloat(dtype)) {
    const int fraction = info.digits - 1, exponent = info.bits - info.digits;
    H5Tset_fields(type, info.bits - 1, fraction, exponent, 0, fraction);
    H5Tset_ebias(type, (1 << (exponent - 1)) - 1);
  }
  H5Tset_precision(type, info.bits);
  H5Tset_size(type, ByteSize(dtype));
  return type;
}

DType ElementType(hid_t type, const std::string& path) {
  const size_t size = H5Tget_size(type);
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_ENUM && size == 1) return DType::kUInt8;       // h5py's bool.
  if (kind == H5T_OPAQUE && size == 2) return DType::kBFloat16;  // As Keras stores it.
  std::optional<DType> dtype;
  if (kind == H5T_FLOAT) dtype = FindDType(DTypeInfo::kFloat, size);
  if (kind == H5T_INTEGER) {
    const bool is_signed = H5Tget_sign(type) == H5T_SGN_2;
    dtype = FindDType(is_signed ? DTypeInfo::kSigned : DTypeInfo::kUnsigned, size);
  }
  if (dtype) return *dtype;
  throw Error(
      fmt::format("The array \"{}\" holds text or records, and weights are numbers. Give a file "
                  "that Keras's save or save_weights wrote.",
                  path));
}

Shape ShapeOf(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  std::vector<hsize_t> sizes(Check(H5Sget_simple_extent_ndims(*space)));
  Check(H5Sget_simple_extent_dims(*space, sizes.data(), nullptr));
  Shape shape(sizes.begin(), sizes.end());
  for (const int64_t size : shape) Check(size);
  return shape;
}

// What would have the library open other files on this machine, or load a plugin.
void RefuseWhatIsElsewhere(hid_t dataset, const std::string& path) {
  const Handle creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(*creation) == H5D_VIRTUAL || H5Pget_external_count(*creation) != 0) {
    throw Error(fmt::format("The array \"{}\" refers to data outside the file.", path));
  }
  for (int i = 0; i < Check(H5Pget_nfilters(*creation)); ++i) {
    const H5Z_filter_t filter =
        H5Pget_filter2(*creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    if (filter == H5Z_FILTER_DEFLATE || filter == H5Z_FILTER_SHUFFLE ||
        filter == H5Z_FILTER_FLETCHER32)
      continue;
    throw Error(
        fmt::format("The array \"{}\" needs HDF5's filter {}, and Kerf reads only gzip. Run "
                    "h5repack -f NONE on the file.",
                    path, filter));
  }
}

// A chunk is unpacked whole, and may be larger than its array.
uint64_t UnpackedBytes(hid_t dataset) {
  const Handle creation(H5Dget_create_plist(dataset));
  const Shape shape = ShapeOf(dataset);
  std::vector<hsize_t> chunk(shape.size());
  if (H5Pget_layout(*creation) == H5D_CHUNKED) {
    Check(H5Pget_chunk(*creation, static_cast<int>(chunk.size()), chunk.data()));
  }
  const size_t element = std::clamp<size_t>(H5Tget_size(*Handle(H5Dget_type(dataset))), 4, 8);
  return std::max(ElementCount(shape), ElementCount({chunk.begin(), chunk.end()})) * element;
}

Array ReadDataset(hid_t dataset, const std::string& path) {
  const Handle type(H5Dget_type(dataset));
  Array array = Array::Uninitialized(ShapeOf(dataset), ElementType(*type, path));
  const Handle in_memory(H5Tget_class(*type) == H5T_OPAQUE ? H5Tcopy(*type)
                                                           : NewMemoryType(array.dtype()));
  Check(H5Dread(dataset, *in_memory, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.bytes()));
  return array;
}

std::vector<std::string> ReadTexts(hid_t attribute) {
  const Handle type(H5Aget_type(attribute));
  if (H5Tget_class(*type) != H5T_STRING) return {};
  const size_t count = Check(H5Sget_simple_extent_npoints(*Handle(H5Aget_space(attribute))));
  Check(count <= H5Aget_storage_size(attribute) ? 0 : -1);
  std::vector<std::string> texts;
  if (count == 0) return texts;
  if (H5Tis_variable_str(*type) > 0) {
    std::vector<char*> pointers(count);
    Check(H5Aread(attribute, *type, static_cast<void*>(pointers.data())));
    for (char* text : pointers) {
      texts.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return texts;
  }
  const size_t width = H5Tget_size(*type);
  std::string padded(count * width, '\0');
  Check(H5Aread(attribute, *type, padded.data()));
  for (size_t i = 0; i < count; ++i) {
    const std::string_view text = std::string_view(padded).substr(i * width, width);
    texts.emplace_back(text.substr(0, text.find('\0')));
  }
  return texts;
}

void ReadAttributes(hid_t group, const std::string& path, Hdf5Tree& tree) {
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5A_info_t*, void* out) -> herr_t {
    static_cast<decltype(&names)>(out)->emplace_back(name);
    return 0;
  };
  Check(H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names));
  for (const std::string& name : names) {
    tree.texts[path][name] = ReadTexts(*Handle(H5Aopen(group, name.c_str(), H5P_DEFAULT)));
  }
}

// As h5py writes strings: of variable length, and a single one as a scalar.
void WriteTexts(hid_t group, const std::string& name, const std::vector<std::string>& values) {
  const Handle type(H5Tcopy(H5T_C_S1));
  Check(H5Tset_size(*type, H5T_VARIABLE));
  Check(H5Tset_cset(*type, H5T_CSET_UTF8));
  const hsize_t count = values.size();
  const Handle space(H5Screate_simple(count == 1 ? 0 : 1, &count, nullptr));
  const Handle attribute(H5Acreate2(group, name.c_str(), *type, *space, H5P_DEFAULT, H5P_DEFAULT));
  std::vector<const char*> texts;
  for (const std::string& value : values) texts.push_back(value.c_str());
  if (count > 0) Check(H5Awrite(*attribute, *type, static_cast<const void*>(texts.data())));
}

void WriteTree(const Hdf5Tree& tree, hid_t file, Hdf5Output& output) {
  const Handle with_groups(H5Pcreate(H5P_LINK_CREATE));
  Check(H5Pset_create_intermediate_group(*with_groups, 1));
  // A group sorts before those inside it, so none has been made on the way to another.
  for (const auto& [path, attributes] : tree.texts) {
    const Handle group(
        path.empty() ? H5Gopen2(file, "/", H5P_DEFAULT)
                     : H5Gcreate2(file, path.c_str(), *with_groups, H5P_DEFAULT, H5P_DEFAULT));
    for (const auto& [name, texts] : attributes) WriteTexts(*group, name, texts);
  }
  for (const auto& [path, given] : tree.datasets) {
    // h5py has no bfloat16.
    const Array array = given.dtype() == DType::kBFloat16 ? given.AsType(DType::kFloat32) : given;
    const std::vector<hsize_t> sizes(array.shape().begin(), array.shape().end());
    const Handle space(H5Screate_simple(array.rank(), sizes.data(), nullptr));
    const Handle type(NewMemoryType(array.dtype()));
    const Handle dataset(
        H5Dcreate2(file, path.c_str(), *type, *space, *with_groups, H5P_DEFAULT, H5P_DEFAULT));
    output.dataset = array;
    Check(H5Dwrite(*dataset, *type, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.bytes()));
  }
  Check(H5Fflush(file, H5F_SCOPE_LOCAL));
}

// Soft and external links are not followed.
std::vector<std::string> ObjectPaths(hid_t file) {
  std::vector<std::string> paths;
  const auto collect = [](hid_t, const char* path, const H5L_info2_t* link, void* out) -> herr_t {
    if (link->type == H5L_TYPE_HARD) static_cast<decltype(&paths)>(out)->emplace_back(path);
    return 0;
  };
  Check(H5Lvisit2(file, H5_INDEX_NAME, H5_ITER_NATIVE, collect, &paths));
  return paths;
}

}  // namespace

std::string Hdf5Version() {
  return fmt::format("{}.{}.{}", H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE);
}

bool IsHdf5(std::string_view bytes) { return bytes.starts_with("\x89HDF"); }

const std::vector<std::string>* Hdf5Tree::FindTexts(const std::string& group,
                                                    const std::string& name) const {
  const auto attributes = texts.find(group);
  if (attributes == texts.end()) return nullptr;
  const auto found = attributes->second.find(name);
  return found == attributes->second.end() ? nullptr : &found->second;
}

std::string Hdf5Tree::Text(const std::string& group, const std::string& name) const {
  const std::vector<std::string>* found = FindTexts(group, name);
  return found != nullptr && found->size() == 1 ? found->front() : "";
}

Hdf5Tree DecodeHdf5(Array bytes) {
  constexpr size_t kWorthEvicting = 256 << 10;
  const LibraryAccess access;
  const Handle file(OpenImage(bytes));
  Hdf5Tree tree;
  const Handle root(H5Gopen2(*file, "/", H5P_DEFAULT));
  if (H5Aexists(*root, "PYTABLES_FORMAT_VERSION") > 0) {
    throw Error(
        "It is a table that pandas or PyTables wrote, and no model. To use it as data, save it as "
        "CSV with to_csv.");
  }
  ReadAttributes(*root, "", tree);
  std::vector<std::string> datasets;
  uint64_t unpacked = 0;
  for (const std::string& path : ObjectPaths(*file)) {
    const Handle object(H5Oopen(*file, path.c_str(), H5P_DEFAULT));
    if (H5Iget_type(*object) == H5I_DATASET) {
      RefuseWhatIsElsewhere(*object, datasets.emplace_back(path));
      limits::CheckExpansion(bytes.byte_size(), unpacked += UnpackedBytes(*object));
    } else {
      ReadAttributes(*object, path, tree);
    }
  }
  for (const std::string& path : datasets) {
    tree.datasets[path] = ReadDataset(*Handle(H5Dopen2(*file, path.c_str(), H5P_DEFAULT)), path);
    if (tree.datasets[path].byte_size() > kWorthEvicting) Evict(bytes);
  }
  return tree;
}

FileImage EncodeHdf5(const Hdf5Tree& tree) {
  const LibraryAccess access;
  Hdf5Output output;
  Hdf5Output* const driver_info = &output;
  const Handle driver(RegisterImageDriver());
  const Handle in_memory(H5Pcreate(H5P_FILE_ACCESS));
  Check(H5Pset_driver(*in_memory, *driver, static_cast<const void*>(&driver_info)));
  {
    const Handle file(H5Fcreate(kNoFile, H5F_ACC_TRUNC, H5P_DEFAULT, *in_memory));
    WriteTree(tree, *file, output);
  }
  // A Handle reports no failure to close, and closing writes.
  if (output.is_out_of_memory) throw Error("Out of memory while building an HDF5 file.");
  return std::move(output.image);
}

}  // namespace kerf::formats

# find_package(Kerf) gives the library Kerf::kerf, the program Kerf::command, and kerf_add_model.
get_filename_component(_kerf_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET Kerf::kerf)
  add_library(Kerf::kerf SHARED IMPORTED)
  set_target_properties(Kerf::kerf PROPERTIES
    IMPORTED_LOCATION "${_kerf_prefix}/lib/libkerf.so"
    IMPORTED_SONAME libkerf.so
    INTERFACE_INCLUDE_DIRECTORIES "${_kerf_prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  add_executable(Kerf::command IMPORTED)
  set_target_properties(Kerf::command PROPERTIES IMPORTED_LOCATION "${_kerf_prefix}/bin/kerf")
endif()
set(KERF_EXECUTABLE "${_kerf_prefix}/bin/kerf")
include("${CMAKE_CURRENT_LIST_DIR}/KerfModel.cmake")
unset(_kerf_prefix)

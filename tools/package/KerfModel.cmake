# kerf_add_model(NAME MODEL [FLAGS...]) makes a Keras file a library target with the header NAME.h.
# The flags go to `kerf compile`. KERF_EXECUTABLE names the program, if it is not on the PATH.
function(kerf_add_model name model)
  find_program(KERF_EXECUTABLE kerf REQUIRED)
  find_package(Threads REQUIRED)
  get_filename_component(model "${model}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.kerf")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND "${KERF_EXECUTABLE}" compile "${model}" --output "${folder}/${name}.o" ${ARGN}
    DEPENDS "${model}" "${KERF_EXECUTABLE}"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.o" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE m Threads::Threads)
endfunction()

# find_package(tenon) gives tenon::command, tenon::library, tenon::static_library and:
#
#   tenon_add_model(NAME FILE [OPTION...])
#
# which makes a static library NAME of the model in FILE, with its header on the include path. The options are those of
# `tenon build`, with paths relative to the current source folder.
cmake_policy(VERSION 3.20)
include(${CMAKE_CURRENT_LIST_DIR}/tenon-command.cmake)
get_property(tenon_can_link GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
if(tenon_can_link) # firmware has a use only for the command
  include(${CMAKE_CURRENT_LIST_DIR}/tenon-libraries.cmake)
endif()

function(tenon_add_model name file)
  if(CMAKE_CROSSCOMPILING AND NOT "${ARGN}" MATCHES "(^|;)--target[;=]")
    message(FATAL_ERROR "tenon_add_model(${name}): when cross-compiling, say what the code is for: --target c suits "
                        "any machine, and `tenon targets` lists faster ones")
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/tenon/${name})
  get_target_property(command tenon::command LOCATION)
  set(build ${command} build ${file} -o ${folder} --name ${name} --project cmake --depfile ${folder}.d ${ARGN})

  # The library's sources and flags depend on the model and the target, so it is first built while configuring.
  if(NOT EXISTS ${folder}/${name}.c OR NOT "${build}" STREQUAL "${TENON_BUILT_${name}}")
    execute_process(COMMAND ${build} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
    set(TENON_BUILT_${name} "${build}" CACHE INTERNAL "")
  endif()
  add_subdirectory(${folder} ${folder}.build)

  get_target_property(others ${name} SOURCES)
  list(REMOVE_ITEM others ${name}.c)
  list(TRANSFORM others PREPEND ${folder}/)
  add_custom_command(
    OUTPUT ${folder}/${name}.c
    BYPRODUCTS ${folder}/${name}.h ${others}
    COMMAND ${build}
    DEPFILE ${folder}.d
    DEPENDS tenon::command
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  add_custom_target(${name}_sources DEPENDS ${folder}/${name}.c)
  add_dependencies(${name} ${name}_sources)
endfunction()

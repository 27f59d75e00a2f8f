# @MARK@. Use it with add_subdirectory(THIS_FOLDER) and target_link_libraries(YOURS PRIVATE @NAME@).
cmake_minimum_required(VERSION 3.13)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY) # a bare CPU's compiler cannot link without a board
endif()
project(@NAME@ LANGUAGES C)

set(cpu_flags @FLAGS@)
get_directory_property(inherited COMPILE_OPTIONS)
if(@IS_BARE@ AND "${CMAKE_C_FLAGS};${inherited}" MATCHES "-m(cpu|arch)=")
  set(cpu_flags "") # the firmware has chosen its own CPU and ABI
endif()
if(DEFINED @MACRO@_CPU_FLAGS)
  set(cpu_flags ${@MACRO@_CPU_FLAGS})
endif()

add_library(@NAME@ STATIC @SOURCES@)
target_compile_features(@NAME@ PRIVATE c_std_99)
target_compile_options(@NAME@ PRIVATE -O2 -ffp-contract=off ${cpu_flags})
target_include_directories(@NAME@ PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE @DEVICE_INCLUDES@)
target_link_libraries(@NAME@ PUBLIC @LIBRARIES@)

cmake_minimum_required(VERSION 3.18)
project(tenon VERSION 0.1.0 LANGUAGES C)

option(TENON_WERROR "Treat warnings as errors" OFF)
option(TENON_SANITIZE "Build with ASan and UBSan" OFF)
option(TENON_FUZZ "Build the fuzzer; needs Clang, and implies TENON_SANITIZE" OFF)
option(TENON_TESTS "Build the unit tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2") # Without NDEBUG: assertions guard Tenon's own invariants in every build.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The interpreter and constant folding must round the same way on every host.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -ffp-contract=off)
add_compile_definitions(_XOPEN_SOURCE=700 TENON_VERSION="${PROJECT_VERSION}")
add_compile_definitions(TENON_VERIFY_PASSES=$<OR:$<NOT:$<CONFIG:Release>>,$<BOOL:${TENON_SANITIZE}>,$<BOOL:${TENON_FUZZ}>>)
if(TENON_WERROR)
  add_compile_options(-Werror)
endif()
if(TENON_FUZZ)
  # Tracing comparisons took a third of the time, and tests/fuzz/mutate.c supplies the numbers that it would find.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
endif()
if(TENON_SANITIZE OR TENON_FUZZ)
  add_compile_definitions(TENON_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/dependencies.cmake)

file(GLOB_RECURSE embedded_files CONFIGURE_DEPENDS targets/* runtime/*)
add_custom_command(
  OUTPUT embedded_files.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=embedded_files.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded_files} cmake/embed.cmake)

add_custom_command(
  OUTPUT onnx.pb-c.c onnx.pb-c.h
  COMMAND ${PROTOC_C} --c_out=. --proto_path=${PROJECT_SOURCE_DIR}/src/import/onnx onnx.proto
  DEPENDS src/import/onnx/onnx.proto)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
# For the command and the tests. The static library that is installed hides its internal symbols.
add_library(tenon_static STATIC ${library_sources} embedded_files.c onnx.pb-c.c onnx.pb-c.h)
target_include_directories(tenon_static PUBLIC include PRIVATE src)
target_include_directories(tenon_static SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(tenon_static PUBLIC PkgConfig::DEPENDENCIES m ${CMAKE_DL_LIBS})

# It exports only what tenon.h declares.
add_library(tenon_shared SHARED $<TARGET_OBJECTS:tenon_static>)
set_target_properties(tenon_shared PROPERTIES OUTPUT_NAME tenon)
target_include_directories(tenon_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tenon_shared PRIVATE PkgConfig::DEPENDENCIES m)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(tenon ${command_sources})
target_link_libraries(tenon PRIVATE tenon_static)

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
endif()

if(TENON_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()

if(TENON_FUZZ)
  add_executable(fuzz tests/fuzz/fuzz.c tests/fuzz/mutate.c tests/unit/readers.c)
  target_include_directories(fuzz PRIVATE src)
  target_link_libraries(fuzz PRIVATE tenon_static -fsanitize=fuzzer)
endif()

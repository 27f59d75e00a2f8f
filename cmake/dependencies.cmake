# The libraries and tools that the build needs. If any is missing, the last lines say what to install, as those are all
# that a user of pip may see.
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(DEPENDENCIES IMPORTED_TARGET isl jansson sqlite3 libprotobuf-c libarchive libelf nettle)
endif()
find_program(PROTOC_C NAMES protoc-c protoc)

if(NOT DEPENDENCIES_FOUND OR NOT PROTOC_C)
  execute_process(COMMAND sh ${PROJECT_SOURCE_DIR}/scripts/require.sh --list build OUTPUT_VARIABLE missing)
  message(FATAL_ERROR "Tenon is compiled from source, and this machine lacks some system packages. Install them, or "
                      "your system's equivalents, and try again. On Debian or Ubuntu:\n  sudo apt install ${missing}")
endif()

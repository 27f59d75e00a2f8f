# What `cmake --install` and the Debian package hold.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# One object, in which every symbol that tenon.h does not declare is local.
add_custom_command(
  OUTPUT tenon.o
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o tenon.o -Wl,--whole-archive $<TARGET_FILE:tenon_static> -Wl,--no-whole-archive
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden tenon.o
  DEPENDS tenon_static
  VERBATIM)
add_library(tenon_archive STATIC ${PROJECT_BINARY_DIR}/tenon.o)
set_target_properties(tenon_archive PROPERTIES OUTPUT_NAME tenon LINKER_LANGUAGE C EXPORT_NAME static_library)
target_link_libraries(tenon_archive INTERFACE ${DEPENDENCIES_LDFLAGS} m ${CMAKE_DL_LIBS})

set_target_properties(tenon_shared PROPERTIES SOVERSION 1 EXPORT_NAME library)
set_target_properties(tenon PROPERTIES EXPORT_NAME command)
install(TARGETS tenon EXPORT tenon-command)
install(TARGETS tenon_shared tenon_archive EXPORT tenon-libraries INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/tenon.h TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
install(EXPORT tenon-command NAMESPACE tenon:: DESTINATION ${package_folder})
install(EXPORT tenon-libraries NAMESPACE tenon:: DESTINATION ${package_folder})
# A firmware project runs the command, so its own pointer size does not matter.
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/tenon-config.cmake ${PROJECT_BINARY_DIR}/tenon-config-version.cmake DESTINATION ${package_folder})

# Relative to the file itself, so that any prefix works.
file(RELATIVE_PATH prefix_from_pkgconfig /prefix/${CMAKE_INSTALL_LIBDIR}/pkgconfig /prefix)
# libarchive.pc leaves out what its XML library needs in turn: ICU, which is C++.
pkg_check_modules(XML QUIET libxml-2.0)
if(XML_FOUND)
  list(APPEND DEPENDENCIES_STATIC_LDFLAGS ${XML_STATIC_LDFLAGS} -lstdc++)
endif()
list(JOIN DEPENDENCIES_STATIC_LDFLAGS " " private_libraries)
configure_file(cmake/tenon.pc.in tenon.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tenon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The manual page and the completion both come from the command's own help, so they cannot fall behind it.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(
    OUTPUT tenon.1
    COMMAND sh ${PROJECT_SOURCE_DIR}/scripts/manual.sh $<TARGET_FILE:tenon> tenon.1
    DEPENDS tenon scripts/manual.sh
    VERBATIM)
  add_custom_target(manual ALL DEPENDS tenon.1)
  install(FILES ${PROJECT_BINARY_DIR}/tenon.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
install(FILES scripts/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tenon)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Tenon project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Tensor compiler that writes plain C")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc | clang, libc6-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS # for libtenon.a
  "libacl1-dev, libarchive-dev, libbz2-dev, libelf-dev, libgmp-dev, libisl-dev, libjansson-dev, liblz4-dev, liblzma-dev, \
libprotobuf-c-dev, libsqlite3-dev, libxml2-dev, libzstd-dev, nettle-dev")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_STRIP_FILES ON)
include(CPack)

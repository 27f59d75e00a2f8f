# What a Python wheel holds besides python/tenon: the library, its header, the command, and the libraries that they
# need other than those of C and C++, which other packages in the process share.
add_executable(wheel_command ${command_sources})
target_link_libraries(wheel_command PRIVATE tenon_shared PkgConfig::DEPENDENCIES m)
set_target_properties(wheel_command PROPERTIES OUTPUT_NAME tenon RUNTIME_OUTPUT_DIRECTORY wheel)

# RPATH, unlike RUNPATH, also serves the dependencies of dependencies: isl needs GMP.
foreach(target tenon_shared wheel_command)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS tenon_shared wheel_command DESTINATION tenon/native)
install(FILES include/tenon.h DESTINATION tenon/native)

# A wheel cannot hold links, so each library goes in once, under the name that the loader asks for.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:tenon_shared> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
  foreach(library IN LISTS libraries)
    get_filename_component(name ${library} NAME)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/tenon/native/${name})
  endforeach()
]])

# One library per directory, so that the linker keeps the dependencies pointing one way.
function(add_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp */${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC fmt::fmt ${ARGN})
endfunction()

add_layer(qemu prealloc nlohmann_json::nlohmann_json)
add_layer(plan qemu)
add_layer(status qemu)
add_layer(service plan)
add_layer(launch service status)
add_layer(libvirt launch)
add_layer(gateway libvirt ${LIBVIRT_LIBRARY} LibXml2::LibXml2)
add_layer(server libvirt ${SYSTEMD_LIBRARY})
# In a unity build, GCC warns falsely about every lambda in a coroutine.
target_compile_options(server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
add_layer(doctor config libvirt)
add_layer(bench launch)
add_layer(steal status)
add_layer(config plan tomlplusplus::tomlplusplus)
add_layer(history launch)
add_layer(report config doctor bench history)
add_layer(cli report steal CLI11::CLI11)

add_executable(qemu-prealloc cli/main.cpp)
target_compile_definitions(qemu-prealloc PRIVATE QEMU_PREALLOC_VERSION="${PROJECT_VERSION}")
target_link_libraries(qemu-prealloc PRIVATE cli)
set_target_properties(qemu-prealloc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Whatever links libsystemd is a program of its own, so that a launch does not load it.
add_executable(qemu-prealloc-service service/server/main.cpp)
target_link_libraries(qemu-prealloc-service PRIVATE server cli)
set_target_properties(qemu-prealloc-service PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# So is whatever links libvirt.
add_executable(qemu-prealloc-libvirt libvirt/gateway/main.cpp)
target_link_libraries(qemu-prealloc-libvirt PRIVATE gateway)
set_target_properties(qemu-prealloc-libvirt PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(qemu-prealloc qemu-prealloc-service qemu-prealloc-libvirt)
file(RELATIVE_PATH own_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/qemu-prealloc)
set_source_files_properties(launch/program.cpp libvirt/wrapper.cpp PROPERTIES
                            COMPILE_DEFINITIONS OWN_PROGRAMS="${own_programs}")

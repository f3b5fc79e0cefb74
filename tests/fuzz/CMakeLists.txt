# A project of its own, as it needs Clang and only the parsers' sources. tools/fuzz builds it.
cmake_minimum_required(VERSION 3.22)
project(qemu-prealloc-fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
get_filename_component(top ../.. ABSOLUTE)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
# Clang 14's AddressSanitizer cannot start where a newer kernel puts position-independent code.
add_link_options(-fsanitize=fuzzer,address,undefined -no-pie)

file(GLOB qemu_sources CONFIGURE_DEPENDS ${top}/src/qemu/*.cpp)
list(FILTER qemu_sources EXCLUDE REGEX "/(qmp|processes)\\.cpp$")
set(other_sources system/descriptor system/error system/id_set system/memory_policy pools/pools
                  system/sizes system/sysroot system/text)
list(TRANSFORM other_sources REPLACE ".+" "${top}/prealloc/\\0.cpp")
add_library(parsers STATIC ${qemu_sources} ${other_sources} ${top}/src/config/values.cpp
                           ${top}/src/warm/protocol.cpp)
set_target_properties(parsers PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${qemu_sources} PROPERTIES UNITY_GROUP qemu)
set_source_files_properties(${other_sources} PROPERTIES UNITY_GROUP prealloc)
target_include_directories(parsers PUBLIC ${top} ${top}/src)
target_link_libraries(parsers PUBLIC numa fmt::fmt nlohmann_json::nlohmann_json)

foreach(name command_line readconfig values protocol)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE parsers)
endforeach()

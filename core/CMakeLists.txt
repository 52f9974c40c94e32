# A new file needs no line here. Tests lie beside what they test, as *_test.cpp.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(tests ${sources})
list(FILTER tests INCLUDE REGEX "_test\\.cpp$")
list(FILTER sources EXCLUDE REGEX "_(test|fuzzer)\\.cpp$")

# Headers take most of the time, so the files of a folder are compiled as one. Their local names must differ.
foreach(file IN LISTS sources tests)
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${file})
  cmake_path(GET path PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_source_files_properties(base/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # fmt/format.h must come first
set(by_folder UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

include_directories(.)
include_directories(SYSTEM ${FMT_INCLUDE_DIR})
add_library(willfit_core STATIC)
set_target_properties(willfit_core PROPERTIES ${by_folder})
target_include_directories(willfit_core INTERFACE .)
target_include_directories(willfit_core SYSTEM INTERFACE ${FMT_INCLUDE_DIR})
if(NOT MSVC)
  target_compile_options(willfit_core PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(willfit_core PUBLIC -Wno-restrict) # GCC 12 raises it falsely for "text" + std::string
  target_compile_options(willfit_core PUBLIC -Wno-maybe-uninitialized) # and this one for std::optional
  target_compile_options(willfit_core PUBLIC -Wno-subobject-linkage) # it takes a folder's files for headers
elseif(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  target_compile_options(willfit_core PUBLIC -Wno-unknown-warning-option -Wno-missing-designated-field-initializers
                                             -Wno-deprecated-declarations) # the last is raised in GCC 12's own headers
endif()

if(WILLFIT_SANITIZE)
  # Optimising under the sanitizers is slow, so only the folders in which a simulation spends its time get it.
  set(hot ${sources})
  list(FILTER hot INCLUDE REGEX "/core/(allocator|base|device|tensor)/")
  list(REMOVE_ITEM sources ${hot})
  add_library(willfit_hot OBJECT ${hot})
  set_target_properties(willfit_hot PROPERTIES ${by_folder})
  set(coverage -fsanitize-coverage=inline-8bit-counters,pc-table)
  target_compile_options(willfit_hot PRIVATE -O1 -w ${coverage})
  target_compile_options(willfit_core PRIVATE ${coverage})
  target_sources(willfit_core PRIVATE $<TARGET_OBJECTS:willfit_hot>)
  set(common_headers <algorithm> <array> <cmath> <functional> <map> <memory> <optional> <ranges> <set> <span> <string>
                     <unordered_map> <variant> <vector>)
  target_precompile_headers(willfit_core PRIVATE ${common_headers})
endif()
target_sources(willfit_core PRIVATE ${sources})

if(WILLFIT_TESTS)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)

  add_executable(willfit_tests ${tests})
  set_target_properties(willfit_tests PROPERTIES ${by_folder})
  target_link_libraries(willfit_tests PRIVATE willfit_core GTest::gmock_main rapidcheck)
  # The tests themselves need no speed, and compile three times faster without it.
  target_compile_options(willfit_tests PRIVATE -O0)

  add_executable(willfit_fuzzer EXCLUDE_FROM_ALL testing/parsers_fuzzer.cpp)
  target_link_libraries(willfit_fuzzer PRIVATE willfit_core -fsanitize=fuzzer)
  if(WILLFIT_SANITIZE)
    target_precompile_headers(willfit_tests PRIVATE ${common_headers} <gmock/gmock.h>)
  endif()
endif()

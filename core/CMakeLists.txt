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

add_library(willfit_core STATIC ${sources})
set_target_properties(willfit_core PROPERTIES ${by_folder})
target_include_directories(willfit_core PUBLIC .)
target_include_directories(willfit_core SYSTEM PUBLIC ${FMT_INCLUDE_DIR})
target_compile_options(willfit_core PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(willfit_core PUBLIC -Wno-restrict) # GCC 12 raises it falsely for "text" + std::string
  target_compile_options(willfit_core PUBLIC -Wno-maybe-uninitialized) # and this one for std::optional
  target_compile_options(willfit_core PUBLIC -Wno-subobject-linkage) # it takes a folder's files for headers
endif()

if(WILLFIT_TESTS)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)

  add_executable(willfit_tests ${tests})
  set_target_properties(willfit_tests PROPERTIES ${by_folder})
  target_link_libraries(willfit_tests PRIVATE willfit_core GTest::gmock_main rapidcheck)
  # The tests themselves need no speed, and compile three times faster without it.
  target_compile_options(willfit_tests PRIVATE -O0)

  # scripts/fuzz links them. Here they are only compiled, so that they cannot rot.
  file(GLOB_RECURSE fuzzers CONFIGURE_DEPENDS *_fuzzer.cpp)
  add_library(willfit_fuzzers OBJECT ${fuzzers})
  target_link_libraries(willfit_fuzzers PRIVATE willfit_core)
endif()

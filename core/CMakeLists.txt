# A new file needs no line here. Tests lie beside what they test, as *_test.cpp.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(tests ${sources})
list(FILTER tests INCLUDE REGEX "_test\\.cpp$")
list(FILTER sources EXCLUDE REGEX "_(test|benchmark|fuzzer)\\.cpp$")

add_library(willfit_core STATIC ${sources})
target_include_directories(willfit_core PUBLIC .)
target_include_directories(willfit_core SYSTEM PUBLIC ${FMT_INCLUDE_DIR})
target_compile_options(willfit_core PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(willfit_core PUBLIC -Wno-restrict) # GCC 12 raises it falsely for "text" + std::string
endif()

if(WILLFIT_TESTS)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)
  find_package(benchmark REQUIRED)

  add_executable(willfit_tests ${tests})
  target_link_libraries(willfit_tests PRIVATE willfit_core GTest::gmock_main rapidcheck)
  # The tests themselves need no speed, and compile three times faster without it.
  target_compile_options(willfit_tests PRIVATE -O0)

  add_executable(willfit_benchmark loops/train_benchmark.cpp)
  target_link_libraries(willfit_benchmark PRIVATE willfit_core benchmark::benchmark)
endif()

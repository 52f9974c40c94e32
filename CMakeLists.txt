cmake_minimum_required(VERSION 3.21)
project(willfit LANGUAGES CXX)

option(WILLFIT_PYTHON "Build the Python extension" ON)
option(WILLFIT_TESTS "Build the core's tests" OFF)
option(WILLFIT_SANITIZE "Build under ASan and UBSan, with the fuzzer. It needs Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# -O3 makes the simulation no faster, and the build slower.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

if(MSVC)
  add_compile_options(/utf-8 /bigobj /D_CRT_SECURE_NO_WARNINGS)
endif()

find_program(CCACHE ccache)
if(WILLFIT_SANITIZE)
  # The checks that are left out make most of the code. ASan sees a null pointer anyway, and nothing is cast freely.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=alignment,function,null,pointer-overflow,vptr)
  add_compile_options(${sanitizers} -gline-tables-only -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
elseif(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

if(WILLFIT_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  # Where pip put the build requirements. An isolated build's are on the path, not in site-packages.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(filter(None, sys.path)), end='')"
                  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
endif()

# Only the headers of fmt 11 or later are used: the system's, or else those of the cmeel-fmt build requirement.
find_path(FMT_INCLUDE_DIR fmt/base.h PATHS ${python_path} PATH_SUFFIXES cmeel.prefix/include REQUIRED)

add_subdirectory(core)
if(WILLFIT_PYTHON)
  add_subdirectory(python/bindings)
endif()

find_package(nanobind CONFIG REQUIRED PATHS ${python_path} PATH_SUFFIXES nanobind/cmake)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS data_rows.cpp module.cpp python_sources.cpp recordings.cpp remains.cpp
                    syntax_trees.cpp timelines.cpp values.cpp)
target_link_libraries(_core PRIVATE willfit_core)
install(TARGETS _core LIBRARY DESTINATION willfit)

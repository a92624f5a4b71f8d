# The crate's copy of ggml lacks a file that a standalone build needs, so it is built as a subproject.
cmake_minimum_required(VERSION 3.18)
project(pinned_ggml C CXX)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_subdirectory(${GGML_SOURCE} ggml)

# The tests compile their planted faults against these.
file(COPY ${GGML_SOURCE}/include DESTINATION ${CMAKE_BINARY_DIR})

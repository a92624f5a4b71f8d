# The bundled crate builds all of llama.cpp, of which only ggml is used. This leaves the library `llama` empty.
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
    file(TOUCH "${CMAKE_BINARY_DIR}/empty.cpp")
    cmake_language(DEFER CALL set_target_properties llama PROPERTIES SOURCES "${CMAKE_BINARY_DIR}/empty.cpp")
endif()

add_executable(fashion fashion.cpp)
target_link_libraries(fashion PRIVATE ferry::ferry)
set_target_properties(fashion PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

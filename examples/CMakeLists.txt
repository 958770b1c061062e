set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(fashion fashion.cpp)
target_link_libraries(fashion PRIVATE ferry::ferry)

# Each of these fails unless it has learnt its task.
foreach(name regression dcgan unet3d char_lstm transformer)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ferry::ferry)
  add_test(NAME examples_${name} COMMAND ${name})
  set_tests_properties(examples_${name} PROPERTIES
    ENVIRONMENT FERRY_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache)
endforeach()

add_executable(fine_tune fine_tune.cpp)
target_link_libraries(fine_tune PRIVATE ferry::ferry)
add_test(NAME examples_fine_tune COMMAND fine_tune ${CMAKE_CURRENT_SOURCE_DIR}/five_garments.onnx)
set_tests_properties(examples_fine_tune PROPERTIES
  ENVIRONMENT FERRY_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache)

add_executable(speak speak.cpp)
target_link_libraries(speak PRIVATE ferry::ferry nlohmann_json::nlohmann_json)

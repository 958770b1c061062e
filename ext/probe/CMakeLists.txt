add_executable(ferry_probe main.cpp)
target_link_libraries(ferry_probe PRIVATE ferry_core)
set_target_properties(ferry_probe PROPERTIES OUTPUT_NAME probe)
ferry_make_private(ferry_probe)

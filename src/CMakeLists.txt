ferry_sources(core_sources base ops reference runtime cpu gpu compile)
add_library(ferry_core SHARED ${core_sources})
target_include_directories(ferry_core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ferry_core PUBLIC
  FERRY_VERSION_MAJOR=${PROJECT_VERSION_MAJOR}
  FERRY_VERSION_MINOR=${PROJECT_VERSION_MINOR}
  FERRY_VERSION="${PROJECT_VERSION}")
target_compile_options(ferry_core PRIVATE -fno-semantic-interposition)
target_link_libraries(ferry_core
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The CPU's inner loops are built for AVX-512, AVX2 and the baseline. They read one type's bits as
# another's, and must round alike in vectors and in the scalar code that ends them. Only GCC needs
# to be told to unroll a block; Clang and clang-tidy ignore that flag.
ferry_sources(simd_sources cpu/simd)
set(unused_targets "HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
set_property(SOURCE ${simd_sources} PROPERTY
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused_targets})")
set_property(SOURCE ${simd_sources} PROPERTY
  COMPILE_OPTIONS -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math
    -fpeel-loops -Wno-ignored-optimization-argument)

ferry_sources(library_sources tensor nn optim formats data onnx models distributed)
add_library(ferry SHARED ${library_sources})
add_library(ferry::ferry ALIAS ferry)
target_compile_features(ferry PUBLIC cxx_std_20)
target_compile_options(ferry PRIVATE -fno-semantic-interposition -fopenmp-simd)
target_include_directories(ferry PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(ferry PRIVATE ferry_core dlpack::dlpack nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_link_libraries(ferry PRIVATE ${format_libraries})

set_property(SOURCE ${simd_sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
ferry_precompile(ferry_core)
ferry_precompile(ferry)
set_target_properties(ferry_core ferry PROPERTIES
  VISIBILITY_INLINES_HIDDEN ON
  INSTALL_RPATH "$ORIGIN")

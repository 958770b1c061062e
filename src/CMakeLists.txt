ferry_sources(core_sources platform base ir reference device plugins autotune backends compile)
add_library(ferry_core SHARED ${core_sources})
target_include_directories(ferry_core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ferry_core PUBLIC
  FERRY_VERSION_MAJOR=${PROJECT_VERSION_MAJOR}
  FERRY_VERSION_MINOR=${PROJECT_VERSION_MINOR}
  FERRY_VERSION="${PROJECT_VERSION}")
target_compile_options(ferry_core PRIVATE -fno-semantic-interposition)
# Its threads and its signal handler outlive a dlclose.
target_link_options(ferry_core PRIVATE LINKER:-z,nodelete)
target_link_libraries(ferry_core
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The CPU's inner loops are built for AVX-512, AVX2 and the baseline. They read one type's bits as
# another's, and must round alike in vectors and in the scalar code that ends them. Only GCC needs
# to be told to unroll a block; Clang and clang-tidy ignore that flag.
ferry_sources(simd_sources backends/cpu/simd)
# The bits below AVX3's are newer Highways' variants of it. They would be chosen in its place, and
# the loops would then take themselves to have 16 registers and no dot products.
set(unused_targets "(HWY_AVX3-1)|HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
set_property(SOURCE ${simd_sources} PROPERTY
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused_targets})")
set_property(SOURCE ${simd_sources} PROPERTY
  COMPILE_OPTIONS -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math
    -fpeel-loops -Wno-ignored-optimization-argument)

set_property(SOURCE ${simd_sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
ferry_precompile(ferry_core)
set_target_properties(ferry_core PROPERTIES
  VISIBILITY_INLINES_HIDDEN ON
  SOVERSION ${ferry_soversion})

# libferry's code, for the tests that reach what libferry does not export.
ferry_sources(library_sources tensor io hub text nn optim saving data distributed onnx
  descriptions models language train doctor)
add_library(ferry_parts STATIC ${library_sources})
target_compile_options(ferry_parts PRIVATE -fno-semantic-interposition -fopenmp-simd)
target_link_libraries(ferry_parts
  PUBLIC ferry_core dlpack::dlpack nlohmann_json::nlohmann_json
  PRIVATE GIF::GIF JPEG::JPEG PNG::PNG ZLIB::ZLIB ${FERRY_EXIF_LIBRARY} ${FERRY_WEBP_LIBRARY}
    ${FERRY_WEBPDEMUX_LIBRARY} ${FERRY_PCRE2_LIBRARY} ${FERRY_UTF8PROC_LIBRARY}
    ${FERRY_ISAL_LIBRARY})
# For tensor/wrapped_calls.cpp.
foreach(symbol _Znwm __cxa_guard_acquire __cxa_guard_release __cxa_guard_abort)
  target_link_options(ferry_parts INTERFACE LINKER:--wrap=${symbol})
endforeach()
ferry_credit_header(dlpack/dlpack.h)
ferry_credit_header(nlohmann/json.hpp)
ferry_precompile(ferry_parts)

ferry_sources(c_sources ${PROJECT_SOURCE_DIR}/bindings/c)
add_library(ferry SHARED ${c_sources})
add_library(ferry::ferry ALIAS ferry)
target_compile_features(ferry PUBLIC cxx_std_20)
target_include_directories(ferry PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ferry PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,ferry_parts>)
target_link_options(ferry PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ferry_parts ferry PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
set_target_properties(ferry PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${ferry_soversion}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  INSTALL_RPATH "$ORIGIN/ferry")
ferry_make_private(ferry_core)

# Builds ferry without root, as on a cluster:
#
#   conda env create -f environment.yml && conda activate ferry && scripts/build
#
# What this builds starts on any x86-64 Linux with glibc 2.28 or later.
name: ferry
channels:
  - conda-forge
dependencies:
  - gxx=12
  - gxx_linux-64=12
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - pkg-config
  - python>=3.10
  - pip
  - cli11
  - dlpack
  - fmt
  - giflib
  - isa-l
  - libcurl>=7.85
  - libexif
  - libhwy
  - libjpeg-turbo
  - libpng
  - libtiff>=4.5
  - libutf8proc
  - libvulkan-headers
  - libwebp-base
  - nlohmann_json
  - openssl
  - pcre2>=10.40
  - zlib
  - onednn=3.*=omp_*

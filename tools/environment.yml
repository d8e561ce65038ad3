# The toolchain, for systems without apt and for people without root:
#   conda env create -f tools/environment.yml && conda activate willfit
name: willfit
channels:
  - conda-forge
dependencies:
  - antlr=4.13
  - antlr-cpp-runtime=4.13
  - c-compiler
  - cxx-compiler
  - cmake>=3.20
  - fmt>=9
  - hdf5
  - libboost-headers
  - libcurl
  - libprotobuf
  - lit
  - llvm-tools=22
  - llvmdev=22
  - minizip
  - ninja
  - pip
  - python>=3.10
  - scikit-build-core>=1.1
  - yaml
  - zlib
  - zstd

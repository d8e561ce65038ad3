# A Python that can make and install the wheel with no package index.
name: willfit-pip
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - scikit-build-core>=1.1

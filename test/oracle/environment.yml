# PyTorch for the oracle, Neovim and Node.js for the editors' tests, and linters.
name: willfit-oracle
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.10=cpu*
  - keras=3.15
  - transformers=5.17
  - accelerate=1
  - diffusers=0.35
  - onnx=1.21
  - torchvision=0.25
  - timm=1.0
  - torchinfo
  - lightning=2
  - nvim>=0.10
  - nodejs=22
  - mypy
  - ruff
  - shellcheck

channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pytorch-cpu>=2.13
  - torchvision

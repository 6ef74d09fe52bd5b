# conda env create -f environment.yml && conda activate hmead && hmead serve
name: hmead
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pip
  - pip:
      - -e .  # with the libraries in pyproject.toml

# Run from the checkout: conda env create -f environment.yml
name: ciquery
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - bc-detect-secrets>=1.5.45
  - click>=8.2
  - python-duckdb>=1.5
  - filelock>=3.16
  - google-re2>=1.1
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - itables>=2.6
  - jinja2>=3.1
  - jupyterlab>=4.3
  - matplotlib-base>=3.10
  - mistune>=3.1
  - nbclient>=0.10
  - nbformat>=5.10
  - numpy>=2.0
  - pandas>=3.0
  - platformdirs>=4.2
  - pyarrow>=25
  - pydantic>=2.9
  - pyyaml>=6.0
  - requests>=2.32
  - tqdm>=4.66
  - python-tzdata>=2024.1
  - aiosmtpd>=1.4
  - hatchling>=1.27
  - hypothesis>=6.100
  - pytest>=8
  - pytest-xdist>=3.6
  - scipy>=1.14
  - pip
  - pip:
      - --editable .

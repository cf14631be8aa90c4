# The project's environment. scripts/run builds it on first use.
# conda-forge's ADIOS2 has the DataMan engine; the wheel on PyPI does not.
name: delta
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # Run time
  - adios2>=2.10.1=nompi*
  - charset-normalizer>=3.3
  - click>=8.2
  - crc32c>=2.7
  - cryptography>=47
  - freeqdsk>=0.5.1
  - h5netcdf>=1.3
  - h5py>=3.12.1=nompi*
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - mongodb
  - mpi4py>=4.1
  - mpich>=4.3.1
  - msgspec>=0.21
  - numcodecs>=0.16.1
  - numpy>=2.0
  - pandas>=2.2.2
  - plotly>=6
  - prometheus_client>=0.20
  - psutil>=5.9.4
  - pymongo>=4.7
  - python-xxhash>=3.2
  - pywavelets>=1.6
  - pyyaml>=6
  - rich>=13
  - scikit-learn>=1.5
  - scipy>=1.13
  - starlette>=0.40
  - threadpoolctl>=3.1
  - uvicorn>=0.30
  - xarray>=2025.7.1
  - zarr>=3.1.1
  # Building the kernels
  - c-compiler
  - cython>=3.0
  - setuptools>=77.0.1
  # Tests and checks
  - asyncssh
  - ccache
  - cython-lint
  - hypothesis
  - ipykernel
  - jsonschema
  - mypy
  - nbclient
  - pytest>=9
  - pytest-timeout
  - pytest-xdist
  - ruff
  - scikit-image
  - types-pyyaml
  # Building the manual
  - furo
  - myst-parser
  - numpydoc
  - sphinx>=8
  - pip:
      - import-linter>=2.18
      - mdsthin>=1.7.1
      - nptdms>=1.11
      - playwright

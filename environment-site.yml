# The environment for a machine that has its own MPI. scripts/install-site creates it.
# It must have no MPI, libfabric or compiler, because they would be used instead of the site's.
name: delta
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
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
  - scipy>=1.13
  - starlette>=0.40
  - threadpoolctl>=3.1
  - uvicorn>=0.30
  - xarray>=2025.7.1
  - zarr>=3.1.1
  - pip:
      - mdsthin>=1.7.1

name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    container: python:3.12-bookworm # The Arm check takes its packages from Debian.
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      OPENBLAS_NUM_THREADS: "1"
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -e ".[test]" -e plugins/numba_jit -e plugins/cuda
      - run: python examples/quickstart.py
      - run: python -m pytest --numprocesses auto --dist loadfile
      - run: python -m pytest --numprocesses auto -m slow tests/numba/test_conformance.py -k test_every_kernel
      - run: python -m pytest tests/arm/check_arm.py

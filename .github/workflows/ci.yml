name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run

  contract:
    name: Contract suite on ArangoDB ${{ matrix.version }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { version: "3.11", port: 8511 }
          - { version: "3.12", port: 8512 }
    env:
      ATHENA_ANALYTICS_TEST_ARANGO_URL: http://127.0.0.1:${{ matrix.port }}
      ATHENA_ANALYTICS_TEST_ARANGO_PASSWORD: contract
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: docker compose up --wait arangodb-${{ matrix.version }}
      - run: make test ARGS="tests/stores/contract -k real"
      - if: failure()
        run: docker compose logs

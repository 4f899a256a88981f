# A GitHub Actions workflow for the repository that holds your photos. Copy it into .github/workflows/.
# It exports a model, serves it, and publishes the pool only if that is accurate and fast enough.
# Set the repository variable EDGED_GIT_URL to a git URL of edged's source, ending in @COMMIT.
name: Export and gate
on:
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
env:
  MODEL: timm:mobilenetv2_100.ra_in1k
  CALIBRATION_PHOTOS: photos/calibration
  TEST_PHOTOS: photos/test # In subfolders named for their classes.
  MIN_ACCURACY: "0.7"
  MAX_P99_MS: "250"
jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          EDGED_GIT_URL: ${{ vars.EDGED_GIT_URL }}
        run: pip install "edged[train,bench] @ git+$EDGED_GIT_URL"
      - name: Export
        run: edged-export "$MODEL" --out pool --int8 "$CALIBRATION_PHOTOS"
      - name: Gate
        run: |
          edged serve pool &
          trap 'kill %1; wait' EXIT
          edged-bench latency "$TEST_PHOTOS" --wait-s 300 --min-accuracy "$MIN_ACCURACY" --max-p99-ms "$MAX_P99_MS"
      - uses: actions/upload-artifact@v4
        with:
          name: pool
          path: pool

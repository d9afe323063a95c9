# Runs the sweeps on self-hosted p150a runners and compares them with the last good night.
# docs/nightly.md says how to set the runners up.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept any regression, and make this run the new baseline
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

defaults:
  run:
    shell: bash

jobs:
  build:
    # No newer than the runners' own system, so that the binary runs there.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - uses: actions/upload-artifact@v4
        with:
          name: binary
          path: target/release/gr00t-bench
          retention-days: 7
          overwrite: true

  sweep:
    needs: build
    runs-on: [self-hosted, p150a]
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        workload: [prefill-matmul, dit-block, batched-gemm, attention]
        shard: [1, 2]
    env:
      WORKLOAD: ${{ matrix.workload }}
      SHARD: ${{ matrix.shard }}
      SHARDS: 2
    steps:
      # Also clears what an earlier job left in the workspace.
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: binary
      - name: Run the shard
        # With `--backend auto`, a card that had vanished would give way to the emulator.
        run: |
          chmod +x gr00t-bench
          ./gr00t-bench "$WORKLOAD" --backend device --shard "$SHARD/$SHARDS" --out "parts/shard-$SHARD.json"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: part-${{ matrix.workload }}-${{ matrix.shard }}
          path: parts/
          retention-days: 7
          overwrite: true

  judge:
    needs: [build, sweep]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-22.04
    permissions:
      actions: read
    strategy:
      fail-fast: false
      matrix:
        workload: [prefill-matmul, dit-block, batched-gemm, attention]
    env:
      WORKLOAD: ${{ matrix.workload }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: binary
      - uses: actions/download-artifact@v4
        with:
          pattern: part-${{ matrix.workload }}-*
          merge-multiple: true
          path: parts
      - name: Merge the shards
        run: |
          chmod +x gr00t-bench
          ./gr00t-bench merge parts/shard-*.json --out "out/$WORKLOAD.json" 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Fetch the good nights
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          BRANCH: ${{ github.event.repository.default_branch || github.ref_name }}
        run: |
          mkdir -p history
          runs=$(gh run list --workflow nightly.yml --branch "$BRANCH" --status success --limit 7 \
            --json databaseId --jq '.[].databaseId')
          for run in $runs; do
            if gh run download "$run" --name "report-$WORKLOAD" --dir "fetched/$run"; then
              cp "fetched/$run/$WORKLOAD.json" "history/run-$run.json"
              [ -e last-good.json ] || cp "history/run-$run.json" last-good.json
            fi
          done
          if [ -n "$runs" ] && [ ! -e last-good.json ] && [ "${{ inputs.accept }}" != true ]; then
            echo "::error::No good night's report could be fetched. Run with 'accept' to start afresh."
            exit 1
          fi
      - name: Compare with the last good night
        if: ${{ !cancelled() }}
        continue-on-error: ${{ inputs.accept == true }}
        run: |
          if [ -e last-good.json ]; then
            ./gr00t-bench compare last-good.json "out/$WORKLOAD.json" --markdown 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
          else
            echo "There is no earlier good night to compare with." >> "$GITHUB_STEP_SUMMARY"
          fi
      - name: Write the summary and the page
        if: ${{ !cancelled() }}
        run: |
          shopt -s nullglob
          ./gr00t-bench export "out/$WORKLOAD.json" --format markdown --winners >> "$GITHUB_STEP_SUMMARY"
          ./gr00t-bench export "out/$WORKLOAD.json" --format junit --out "out/$WORKLOAD.xml"
          ./gr00t-bench report history/*.json "out/$WORKLOAD.json" --html "out/$WORKLOAD.html"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.workload }}
          path: out/
          overwrite: true

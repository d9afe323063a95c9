# Runs the sweeps on self-hosted p150a runners and compares each workload with its baselines.
# scripts/nightly.sh holds the steps, and docs/nightly.md says how to set the runners up.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept any regression or fault, and move both baselines to this run
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

defaults:
  run:
    shell: bash

env:
  GR00T_BENCH: ./gr00t-bench
  ACCEPT: ${{ inputs.accept == true }}

jobs:
  build:
    runs-on: ubuntu-24.04
    # Its C library is older than Ubuntu 22.04's, so the binary runs on the cards' hosts.
    container: rust:1.89-bullseye
    steps:
      - uses: actions/checkout@v6
      - run: |
          git config --global --add safe.directory "$PWD"
          cargo build --release --locked
      - uses: actions/upload-artifact@v7
        with:
          name: binary
          path: target/release/gr00t-bench
          retention-days: 7
          overwrite: true

  baselines:
    runs-on: ubuntu-24.04
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v6
      - name: Fetch each workload's baselines
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          BRANCH: ${{ github.event.repository.default_branch || github.ref_name }}
        run: |
          for workload in prefill-matmul dit-block batched-gemm attention; do
            scripts/nightly.sh fetch "$workload"
          done
          # The first night has no baseline, and an artifact cannot be empty.
          date -u > baseline/fetched
      - uses: actions/upload-artifact@v7
        with:
          name: baselines
          path: baseline/
          retention-days: 7
          overwrite: true

  sweep:
    needs: [build, baselines]
    # Each shard keeps to one card, since two cards differ by more than two nights do.
    runs-on: [self-hosted, p150a, "card-${{ matrix.shard }}"]
    timeout-minutes: 600
    strategy:
      fail-fast: false
      matrix:
        workload: [prefill-matmul, dit-block, batched-gemm, attention]
        shard: [1, 2]
    env:
      WORKLOAD: ${{ matrix.workload }}
      SHARD: ${{ matrix.shard }}/2
      GR00T_BENCH_LOCK_WAIT: 30m
    steps:
      # This also clears what an earlier job left in the workspace.
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: binary
      - uses: actions/download-artifact@v8
        with:
          name: baselines
          path: baseline
      - name: Run the shard, and its suspects again
        # A cancel signals only this step's shell, so the script takes its place.
        run: |
          chmod +x gr00t-bench
          exec scripts/nightly.sh measure "$WORKLOAD" "$SHARD"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: part-${{ matrix.workload }}-${{ matrix.shard }}
          path: parts/
          retention-days: 7
          overwrite: true
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: logs-${{ matrix.workload }}-${{ matrix.shard }}
          path: logs/
          retention-days: 30
          overwrite: true

  judge:
    needs: [build, baselines, sweep]
    if: ${{ !cancelled() && needs.build.result == 'success' && needs.baselines.result == 'success' }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        workload: [prefill-matmul, dit-block, batched-gemm, attention]
    env:
      WORKLOAD: ${{ matrix.workload }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: binary
      - uses: actions/download-artifact@v8
        with:
          name: baselines
          path: baseline
      - uses: actions/download-artifact@v8
        with:
          pattern: part-${{ matrix.workload }}-*
          merge-multiple: true
          path: parts
      - name: Merge the shards and compare
        run: |
          chmod +x gr00t-bench
          scripts/nightly.sh judge "$WORKLOAD" | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.workload }}
          path: out/
          overwrite: true
      # A failed night hands the baselines on unchanged, so that they never expire.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: baseline-${{ matrix.workload }}
          path: baseline/${{ matrix.workload }}/
          overwrite: true

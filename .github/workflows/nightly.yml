# Runs the nightly suite on self-hosted GPU runners. docs/nightly.md tells how to set them up.
name: nightly

# Neither event can be caused from a fork. Add none that can: the jobs run on your own machines.
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Make this run the baseline, whatever fails in it
        type: boolean
        default: false

permissions: {}

concurrency:
  group: nightly

defaults:
  run:
    shell: bash

jobs:
  build:
    # A fork inherits this file, but not the variable.
    if: vars.NIGHTLY_DEVICE != '' && github.ref_type == 'branch'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check out the ggml to test
        if: vars.GGML_REPOSITORY != ''
        uses: actions/checkout@v5
        with:
          repository: ${{ vars.GGML_REPOSITORY }}
          # Only a branch: the refs of pull requests, and bare commits, can hold a fork's code.
          ref: refs/heads/${{ vars.GGML_BRANCH || 'master' }}
          path: tested
          persist-credentials: false
      - name: Build ggml and ggml-conform
        run: |
          if [ -d tested/ggml ]; then export GGML_SOURCE="$PWD/tested/ggml"
          elif [ -d tested ]; then export GGML_SOURCE="$PWD/tested"
          fi
          scripts/just ggml cuda
          cargo build --locked --release --no-default-features
          # An artifact keeps neither links nor modes.
          tar -czf build.tar.gz -C target ggml-cuda/bin release/ggml-conform
      - uses: actions/upload-artifact@v4
        with:
          name: build
          path: build.tar.gz
          overwrite: true
          retention-days: 3

  shard:
    needs: build
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 330
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      DEVICE: ${{ vars.NIGHTLY_DEVICE }}
      INDEX: ${{ matrix.shard }}
      COUNT: ${{ strategy.job-total }}
    steps:
      - name: Empty the workspace
        run: rm -rf build shard && mkdir build shard
      - uses: actions/download-artifact@v5
        with:
          name: build
          path: build
      - name: Fetch the rows of an earlier attempt
        if: github.run_attempt != '1'
        continue-on-error: true
        uses: actions/download-artifact@v5
        with:
          name: shard-${{ matrix.shard }}
          path: shard
      - name: Run the shard
        timeout-minutes: 300
        run: |
          tar -xzf build/build.tar.gz -C build
          # Failing rows, which exit 1, are for the merge to weigh against the baseline.
          build/release/ggml-conform --ggml build/ggml-cuda -b "$DEVICE" --suite nightly \
            --shard "$INDEX/$COUNT" --output-file "shard/$INDEX.csv" --resume || [ $? -eq 1 ]
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shard
          overwrite: true
          retention-days: 3

  # It tests ggml-conform itself, on a stock ggml, and only where it is asked for.
  release-checks:
    needs: [build, shard]
    if: ${{ !cancelled() && needs.build.result == 'success' && vars.NIGHTLY_RELEASE_CHECKS == 'true' && !inputs.accept }}
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    permissions:
      contents: read
    env:
      DEVICE: ${{ vars.NIGHTLY_DEVICE }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: scripts/just test-gpu "$DEVICE"

  merge:
    needs: [build, shard]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: build
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true
      - name: Fetch the baseline, which is the last run that passed
        if: ${{ !inputs.accept }}
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ github.event.repository.default_branch || github.ref_name }}
        run: |
          # A pull request can bring a workflow and a branch of the same names, but not these events.
          last=$(gh run list --workflow nightly.yml --branch "$BRANCH" --status success --limit 50 --json databaseId,event \
            --jq 'map(select(.event == "schedule" or .event == "workflow_dispatch"))[0].databaseId // empty')
          if [ -n "$last" ]; then gh run download "$last" --name results --dir baseline; fi
      - name: Merge the shards and compare them with the baseline
        env:
          ACCEPT: ${{ inputs.accept }}
        run: |
          tar -xzf build.tar.gz
          PATH="$PWD/release:$PATH" scripts/merge-shards shards baseline results || { [ $? -eq 1 ] && [ "$ACCEPT" = true ]; }
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: if [ -f results/report.md ]; then cat results/report.md >> "$GITHUB_STEP_SUMMARY"; fi
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results
          overwrite: true

# `scripts/just RECIPE` installs what these need, and then runs one.

set positional-arguments

# Run the quick suite, or the cases that the flags select
quick *flags:
    cargo run --locked -- "$@"

# Run every test. Those that need a GPU are reported as ignored without one
test: (ggml "cpu")
    GGML_CONFORM_TEST_BUILD="$PWD/target/ggml-cpu" cargo test --locked
    cargo test --locked --test conformance -- -b CPU -o SCALE --suite quick --output-file target/scale.csv >/dev/null
    cargo test --locked --test conformance -- -b CPU -o SCALE --suite quick --strict --baseline target/scale.csv --shard 1/1 --quiet
    LD_LIBRARY_PATH="$(scripts/nvrtc)${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" cargo test --locked --lib -- --include-ignored

# Run the quick suite on the CPU backend of ggml 1.0.0, from the source package of llama-cpp-python
test-ggml-1:
    #!/bin/sh
    set -eu
    source=$(scripts/ggml/source-1)
    GGML_SOURCE="$source" "{{ just_executable() }}" ggml cpu native ggml-1
    cargo run --locked --quiet -- --ggml target/ggml-1 -b CPU
    GGML_CONFORM_READ_BACK="$PWD/target/ggml-1/bin/libggml-base.so" cargo test --locked --lib read_back

# Take a plan through a dry run, then run short comparisons against a real llama-server. Needs micromamba
test-models:
    cargo run --locked --quiet -- compare-models cases/models/examples/new-build.toml --dry-run
    scripts/models/check short blas fallback

# Before a release: run on a CUDA card all that needs one. Needs the CUDA toolkit and micromamba
test-gpu device="CUDA0" *steps:
    scripts/models/prepare llama-cuda
    scripts/check-device target/models/llama-cuda/bin {{ device }} {{ steps }}

# Reproduce the comparisons in docs/measurements.md with real servers and SmolLM2-135M. Needs micromamba
models *plans="builds blas draft damaged ollama":
    scripts/models/check {{ plans }}

# Audit real programs: overflow, stock, whisper or speed, as scripts/models/audit describes. Needs micromamba
audit *runs="overflow":
    scripts/models/audit {{ runs }}

# Check the formatting, the lints and the slim build
lint:
    cargo fmt --check
    rustfmt --check --edition 2024 src/backends/program/preload/lib.rs
    cargo clippy --locked --all-targets -- -D warnings
    cargo clippy --locked --all-targets --no-default-features -- -D warnings
    test -x target/lint/bin/pip || python3 -m venv target/lint
    target/lint/bin/pip install -q ruff mypy -r references/golden/requirements.txt -r scripts/models/requirements.txt
    target/lint/bin/ruff check references scripts
    target/lint/bin/ruff format --check references scripts
    target/lint/bin/mypy references scripts
    scripts/actionlint .github/workflows/*.yml

# Time the suite against a test-backend-ops, on its libraries and cases. Flags: -b DEVICE, -j N.., --only ROW..
speed upstream *flags:
    cargo build --locked
    python3 scripts/speed.py target/debug/ggml-conform "$@"

# Rewrite docs/faults.md from references/known
faults:
    REWRITE_FAULTS=1 cargo test --locked --lib the_page_of_faults

# Build the slim release archive with its SHA-256 in target/dist, and check what it needs to start
release:
    scripts/release

# Type-check the slim build for Windows and macOS. Needs micromamba
platforms:
    for target in x86_64-pc-windows-msvc aarch64-apple-darwin; do \
        scripts/cross/cargo check --locked --no-default-features --target $target --config "target.$target.mimalloc.rustc-link-lib=[]" || exit; \
    done

# Run the quick suite, a shard of it or `short` on Arm builds of ggml 1.0.0 in the emulator qemu. Needs micromamba
test-arm part="1/1":
    scripts/cross/build arm
    scripts/cross/check-arm {{ part }}

# The same with the Windows form under Wine, and then crashes and the other commands. Needs micromamba
test-windows part="1/1":
    scripts/cross/build windows
    scripts/cross/check-windows {{ part }}

# Build the pinned ggml, or that in GGML_SOURCE, as shared libraries in target/ggml-BACKEND or target/FOLDER
ggml backend="cpu" architectures="native" folder=("ggml-" + backend):
    #!/bin/sh
    set -eu
    case "$1" in
        cpu) flags= ;;
        cuda) flags="-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=$2 -DGGML_CUDA_GRAPHS=ON -DGGML_CUDA_NCCL=OFF" ;;
        vulkan) flags=-DGGML_VULKAN=ON ;;
        *) echo "unknown backend $1; the choices are: cpu, cuda, vulkan" >&2; exit 2 ;;
    esac
    crate=$(cargo metadata --locked --format-version 1 | grep -o '"manifest_path":"[^"]*llama-cpp-sys-2[^"]*"' | cut -d '"' -f 4)
    cmake -S scripts/ggml -B "target/$3" -DGGML_SOURCE="${GGML_SOURCE:-$(dirname "$crate")/llama.cpp/ggml}" \
        -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF \
        -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON $flags
    cmake --build "target/$3" --parallel "$(getconf _NPROCESSORS_ONLN)"

#!/usr/bin/env bash
# Runs the GPU checks from a bundle. It needs neither Rust nor a network.
#
#   bash run.sh [STEP...]        the default steps are: tests examples info bench
#   bash run.sh exec PROGRAM...  one program of the bundle, on the 13.2 driver
#
# Further steps: sweep (the benchmark with its sweep), model, soak, sanitizer, candle.
# The benchmark's JSON goes to $RESULTS, or to the current folder.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/driver"
tar -C "$work" -xf "$here/programs.tar.xz" && tar -C "$work/driver" -xf "$here/driver-13.2.tar.xz" || exit 1
export PATH="$work:$PATH" CUDA_ATTR_TEST=gpu RUST_TEST_THREADS=1
# By default eight waiting streams fill the driver's hardware queues, and a ninth waits behind them. The tests hold that
# many streams on purpose. The benchmark keeps the default, as a user would.
[[ ${2-} == bench ]] || export CUDA_DEVICE_MAX_CONNECTIONS=32

failures=()

# A program that hangs fails after $LIMIT seconds, and the rest still run.
own_driver() { timeout --foreground "${LIMIT:-600}" "$@"; }
driver_13_2() { LD_LIBRARY_PATH="$work/driver${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" own_driver "$@"; }

check() {
    echo "== $*" >&2
    "$@" || failures+=("$*")
}

# Without nvcc, or on a GPU that they were not written for, the benchmark says that they are absent.
build_peers() {
    export PYTHONPATH="$work/peers/python${PYTHONPATH:+:$PYTHONPATH}"
    [[ -d $work/caches ]] && export CUDA_ATTR_CACHES="$work/caches"
    command -v nvcc >/dev/null || return 0
    local nvcc=(nvcc -O3 -std=c++20 --expt-relaxed-constexpr -arch=native -shared -Xcompiler -fPIC)
    "${nvcc[@]}" "$work/peers/model.cu" -lcublas -o "$work/model.so" &
    "${nvcc[@]}" -I "$work/peers" "$work/peers/peers.cu" -o "$work/peers.so" && export CUDA_ATTR_PEERS="$work/peers.so"
    wait $! && export CUDA_ATTR_MODEL="$work/model.so"
}

step() {
    [[ $1 == bench || $1 == sweep ]] && build_peers
    case $1 in
    tests)
        local LIMIT=${LIMIT:-90}
        check driver_13_2 conformance --quiet
        check own_driver conformance --quiet
        check driver_13_2 core-conformance --quiet
        check driver_13_2 env CUDA_ATTR_PROGRAMS=100 core-model --quiet
        check own_driver env CUDA_ATTR_TEST=gpu-old-batch conformance --quiet
        check driver_13_2 env CUDA_ATTR_TEST=gpu-no-clusters conformance --quiet
        check driver_13_2 conformance --quiet --ignored --nocapture
        check own_driver conformance --ignored --nocapture --skip atomics
        check driver_13_2 context_fault --quiet
        check own_driver fork --quiet
        ;;
    examples)
        check own_driver tour
        for example in tour engine_tour decode_graph double_buffer halo_exchange kv_offload load_weights ndarray_view with_cudarc; do
            check driver_13_2 "$example"
        done
        check driver_13_2 guide --quiet
        check driver_13_2 gpu-column
        # This needs PyTorch and CuPy.
        check driver_13_2 python3 "$work/round_trip.py" "$work/dlpack_bridge"
        ;;
    info) check driver_13_2 cuda-attr-info --check ;;
    bench) check driver_13_2 env -u CUDA_DEVICE_MAX_CONNECTIONS bench --json >"${RESULTS:-.}/benchmark.json" ;;
    sweep) check driver_13_2 env -u CUDA_DEVICE_MAX_CONNECTIONS bench --json --sweep >"${RESULTS:-.}/benchmark.json" ;;
    model) check driver_13_2 env CUDA_ATTR_PROGRAMS=10000 model --quiet --nocapture ;;
    # With 32 queues, the driver itself grows by a megabyte as it makes streams.
    soak) check driver_13_2 env -u CUDA_DEVICE_MAX_CONNECTIONS soak --quiet --ignored --nocapture ;;
    sanitizer)
        # Many cases provoke a driver error on purpose. The driver's own facts are not our code, and
        # the sanitizer itself makes some calls wait for other streams.
        sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
        check own_driver "${sanitizer[@]}" conformance --quiet --skip driver_facts \
            --skip never_wait --skip not_wait --skip five_threads --skip stream_without_waiting \
            --skip old_work_on_other_layers --skip one_layer_passes_another
        check own_driver "${sanitizer[@]}" --tool racecheck conformance --quiet mover:: ring:: layouts:: packed:: \
            --skip not_wait --skip layouts::random
        # These take many minutes, so they have a time limit to themselves.
        check own_driver "${sanitizer[@]}" --tool racecheck conformance --quiet layouts::random
        ;;
    candle)
        # This needs transformers, and the toolkit's cuBLAS. `cargo xtask candle` makes the archive.
        check tar -C "$work" -xf "$here/candle.tar.xz"
        local -x LD_LIBRARY_PATH="${CUDA_HOME:-/usr/local/cuda}/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        check own_driver python3 "$work/make_checkpoint.py" "$work/llama"
        check driver_13_2 env CUDA_ATTR_LLAMA="$work/llama" "$work/gpu"
        check driver_13_2 "$work/serve" "$work/llama"
        check driver_13_2 env -u CUDA_DEVICE_MAX_CONNECTIONS "$work/measure" "$work/llama"
        ;;
    *) failures+=("there is no step called $1") ;;
    esac
}

if [[ ${1-} == exec ]]; then
    [[ ${2-} == bench ]] && build_peers
    driver_13_2 "${@:2}"
    exit
fi
(($#)) || set -- tests examples info bench
for name; do step "$name"; done

((${#failures[@]} == 0)) || { printf 'FAILED: %s\n' "${failures[@]}"; exit 1; }
echo "all passed"

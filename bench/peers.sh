#!/bin/sh
# Installs edged's peers for `edged-bench race`, each in its own virtual environment:
#     bench/peers.sh FOLDER [triton] [mlserver] [mosec] [perf]
# Needs x86-64 Linux and a Python 3.11 with a shared libpython. perf_analyzer also needs Debian's libb64-0d.
set -eu
export ORT_DISABLE_TELEMETRY=1
folder=${1:?usage: bench/peers.sh FOLDER [PEER...]}
shift

# The peers get the runtime and the Pillow that edged has, so that only the serving differs.
same=$(python -c "import onnxruntime as o, PIL; print(f'onnxruntime=={o.__version__} pillow=={PIL.__version__}')")
version=$(python -c "import sys; print('%d.%d' % sys.version_info[:2])")

install() {
    python -m venv "$folder/$peer"
    "$folder/$peer/bin/pip" install --quiet --no-compile "$@"
}

for peer in ${*:-triton mlserver mosec perf}; do
    case $peer in
    triton)
        install nvidia-pytriton==0.7.0 $same
        home=$folder/triton/lib/python$version/site-packages/pytriton/tritonserver
        cp "$home/python_backend_stubs/$version/triton_python_backend_stub" "$home/backends/python/"
        ;;
    mlserver) # pip does not find a matching pair of these two by itself.
        install mlserver==1.7.1 uvloop==0.21.0 $same \
            opentelemetry-instrumentation-fastapi==0.60b1 opentelemetry-instrumentation-grpc==0.60b1
        ;;
    mosec) install mosec==0.9.8 $same ;;
    perf) install --no-deps tritonclient==2.51.0 nvidia-cuda-runtime-cu12==12.6.77 ;;
    *) echo "error: $peer is not one of triton, mlserver, mosec and perf" >&2 && exit 1 ;;
    esac
done

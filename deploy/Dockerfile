# From the repository's root: docker build -f deploy/Dockerfile -t edged:0.1.0 .
FROM python:3.12-slim-bookworm AS build
WORKDIR /source
COPY . .
# The image is for CPUs, so the large GPU build of ONNX Runtime gives way to the plain one.
RUN python -m venv /opt/edged \
    && /opt/edged/bin/pip install --no-cache-dir ".[fleet]" \
    && /opt/edged/bin/pip uninstall --yes onnxruntime-gpu \
    && /opt/edged/bin/pip install --no-cache-dir "onnxruntime>=1.30" \
    && /opt/edged/bin/pip uninstall --yes pip

FROM python:3.12-slim-bookworm
COPY --from=build /opt/edged /opt/edged
RUN install -d -o 10001 -g 10001 /state
USER 10001:10001
ENV PATH=/opt/edged/bin:$PATH EDGED_LISTEN=0.0.0.0:50051 EDGED_STATE=/state/edged
VOLUME /state
EXPOSE 50051
# It refuses to start until it has TLS with API keys or client certificates, or --insecure.
ENTRYPOINT ["edged", "serve", "/pool"]

# otel-ascend alone, for `simulate` and `node`. From the repository's root:
#   docker build -f collector-config/Dockerfile -t otel-ascend:0.1.0 .
FROM python:3.15-trixie AS build
COPY . /source
RUN python -m venv /opt/otel-ascend && /opt/otel-ascend/bin/pip install --no-cache-dir /source

FROM python:3.15-slim-trixie
COPY --from=build /opt/otel-ascend /opt/otel-ascend
WORKDIR /tmp
USER 65534
ENTRYPOINT ["/opt/otel-ascend/bin/otel-ascend"]

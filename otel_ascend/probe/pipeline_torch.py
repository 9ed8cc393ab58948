from otel_ascend.probe.pipeline.pytorch import install as install

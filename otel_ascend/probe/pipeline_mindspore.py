from otel_ascend.probe.pipeline.mindspore import install as install

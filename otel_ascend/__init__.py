"""Always-on OpenTelemetry observability for training on Ascend NPUs."""

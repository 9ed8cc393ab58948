package main

import (
	"context"

	"github.com/jaegertracing/jaeger-idl/proto-gen/api_v2"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/translator/jaeger"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// The only prebuilt Jaeger is older than its OTLP receiver. This exporter stands in for that
// receiver, with the translator that Jaeger 1.35 and later use.
type jaegerConfig struct {
	Endpoint string `mapstructure:"endpoint"`
}

func newJaegerFactory() exporter.Factory {
	return exporter.NewFactory(
		component.MustNewType("jaeger"),
		func() component.Config { return &jaegerConfig{} },
		exporter.WithTraces(newJaegerExporter, component.StabilityLevelBeta),
	)
}

func newJaegerExporter(
	ctx context.Context, settings exporter.Settings, config component.Config,
) (exporter.Traces, error) {
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	connection, err := grpc.NewClient(config.(*jaegerConfig).Endpoint, plain)
	if err != nil {
		return nil, err
	}
	client := api_v2.NewCollectorServiceClient(connection)
	push := func(ctx context.Context, traces ptrace.Traces) error {
		for _, batch := range jaeger.ProtoFromTraces(traces) {
			if _, err := client.PostSpans(ctx, &api_v2.PostSpansRequest{Batch: *batch}); err != nil {
				return err
			}
		}
		return nil
	}
	return exporterhelper.NewTraces(ctx, settings, config, push)
}

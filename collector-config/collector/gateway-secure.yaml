# Goes after gateway.yaml: senders must use TLS, and show one of the tokens in the file.
extensions:
  bearertokenauth:
    filename: ${env:SECRETS_DIR:-/etc/otelcol/secrets}/token

receivers:
  otlp:
    protocols:
      grpc: &secure
        auth:
          authenticator: bearertokenauth
        tls:
          cert_file: ${env:SECRETS_DIR:-/etc/otelcol/secrets}/tls.crt
          key_file: ${env:SECRETS_DIR:-/etc/otelcol/secrets}/tls.key
          reload_interval: 1h
      http: *secure

service:
  extensions: [file_storage, bearertokenauth]

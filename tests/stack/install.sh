#!/bin/bash
# Installs the backends for the tests into .tools/stack. Needs micromamba and Go.
# With the argument `pinned`, it also builds the Jaeger that docker-compose.yml names, which takes
# minutes more, into .tools/pinned. The tests use that one when STACK=pinned.
set -euo pipefail
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
bin=$tools/stack/bin
mkdir -p "$bin"
export CGO_ENABLED=0 GOFLAGS=-gcflags=all=-dwarf=false # as for the Collector, to share a cache

from_conda() {
    micromamba create --quiet --yes --prefix "$tools/stack/conda" --override-channels \
        --channel conda-forge jaeger-all-in-one=1.31.0 docker-compose=5.5.1 kubernetes-client
    ln -sf ../conda/bin/{jaeger-all-in-one,docker-compose,kubectl} "$bin"
}

# from_go FOLDER PACKAGE@VERSION...: each program has a module of its own, for its own versions.
from_go() (
    folder=$1 && shift
    cd "$(mktemp -d)"
    trap 'rm -r "$PWD"' EXIT
    { go mod init programs && go get -tool "$@"; } > log 2>&1 || { cat log >&2 && false; }
    go build -ldflags=-s -tags remove_all_sd -o "$folder/" tool
)

# Its module lacks the built web page, which the tests do not open.
alertmanager() (
    module=$(go mod download -json github.com/prometheus/alertmanager@v0.35.0 | grep -Po '"Dir": "\K[^"]+')
    cd "$(mktemp -d)"
    trap 'rm -r "$PWD"' EXIT
    cp -r --no-preserve=mode "$module/." .
    mkdir -p ui/app/dist && touch ui/app/dist/index.html
    go build -ldflags=-s -o "$bin/" ./cmd/alertmanager 2> log || { cat log >&2 && false; }
)

from_conda & conda=$!
from_go "$bin" github.com/VictoriaMetrics/VictoriaLogs/app/victoria-logs@v1.52.2
from_go "$bin" github.com/prometheus/prometheus/cmd/{prometheus,promtool}@v0.316.0
alertmanager
wait $conda

if [[ ${1:-} == pinned ]]; then
    from_go "$tools/pinned/bin" github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0 # Jaeger 2.12
fi
touch "$tools/stack/.installed"

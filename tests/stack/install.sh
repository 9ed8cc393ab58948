#!/bin/bash
# Installs the backends for the tests into .tools/stack. Needs Debian, micromamba and Go.
# With the argument `pinned`, it also builds the versions that docker-compose.yml names, which
# takes far longer, into .tools/pinned. The tests use those when STACK=pinned.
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

# Unpacked, not installed, so that it needs no root and starts no service.
from_debian() (
    mkdir -p "$tools/stack/debian/lists/partial"
    cd "$tools/stack/debian"
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" download prometheus
    for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
    ln -sf ../debian/usr/bin/{prometheus,promtool} "$bin"
)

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
from_debian & debian=$!
from_go "$bin" github.com/VictoriaMetrics/VictoriaLogs/app/victoria-logs@v1.52.2
alertmanager
wait $conda
wait $debian

if [[ ${1:-} == pinned ]]; then
    from_go "$tools/pinned/bin" github.com/prometheus/prometheus/cmd/{prometheus,promtool}@v0.316.0
    from_go "$tools/pinned/bin" github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0 # Jaeger 2.12
fi
touch "$tools/stack/.installed"

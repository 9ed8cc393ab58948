# `tier` is gateway or node.
- targets: [collector:8888]
  labels: {tier: gateway}

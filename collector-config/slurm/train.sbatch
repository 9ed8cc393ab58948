#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
# sbatch train.sbatch train.py [ARGUMENT…]. The run id is Slurm's job id, and all nodes record into
# otel-ascend-runs/<job id> under the folder that you submit from.
set -euo pipefail

export OTEL_SERVICE_NAME=$SLURM_JOB_NAME
export OTEL_EXPORTER_OTLP_ENDPOINT=${OTEL_EXPORTER_OTLP_ENDPOINT:-http://127.0.0.1:4317}
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

srun otel-ascend run -- torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="${DEVICES_PER_NODE:-8}" \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$first_node:29500" "$@"

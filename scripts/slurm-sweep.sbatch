#!/bin/bash
#SBATCH --job-name=gr00t-bench
#SBATCH --array=1-4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=gr00t-bench-%A_%a.log
#
# Runs one sweep as a Slurm array, a shard to a task, into FOLDER/shard-I.json:
#
#   sbatch --array=1-N scripts/slurm-sweep.sbatch FOLDER SUBCOMMAND [FLAG...]
#
# A task that is requeued or submitted again carries on where it stopped. The backend is the device
# unless a flag says otherwise. GR00T_BENCH names the binary, if it is not on PATH. SHARDS gives N
# when only some tasks are submitted again. docs/nightly.md shows the merge that follows.
set -euo pipefail

if [ $# -lt 2 ] || [ "${SLURM_ARRAY_TASK_MIN:-0}" -lt 1 ]; then
    echo "usage: sbatch --array=1-N slurm-sweep.sbatch FOLDER SUBCOMMAND [FLAG...]" >&2
    exit 2
fi
folder=$1
shift

backend=(--backend device)
for word in "$@"; do
    if [[ $word == --backend || $word == --backend=* ]]; then backend=(); fi
done

# With exec, Slurm's SIGTERM reaches gr00t-bench, which closes the card and saves.
exec "${GR00T_BENCH:-gr00t-bench}" "$@" "${backend[@]}" --resume \
    --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_MAX}" \
    --out "$folder/shard-$SLURM_ARRAY_TASK_ID.json"

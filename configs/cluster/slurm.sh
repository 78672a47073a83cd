#!/usr/bin/env bash
# A study on Slurm, from an environment with bmcount installed:
#   sbatch slurm.sh shanghai-a --set data.path=/shared/part_A --out /shared/studies/a
# After a preemption the job is queued again, and continues the study.
#SBATCH --job-name=bmcount
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=48:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Other users can reach these nodes' ports, so the cluster gets a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Slurm's name for a node need not be its host name, or resolve to an address.
head_node=$SLURMD_NODENAME
head_host=$(sinfo --noheader --Node --nodes "$head_node" --format %o | sed -n 1p)
head_port=$((20000 + SLURM_JOB_ID % 10000))
address="$head_host:$head_port"
step=(srun --overlap --cpus-per-task "$SLURM_CPUS_PER_TASK")
node_options=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" --object-store-memory 200000000 --block)

"${step[@]}" --nodes 1 --ntasks 1 --nodelist "$head_node" \
    ray start --head --node-ip-address "$head_host" --port "$head_port" --include-dashboard false \
    --temp-dir "/tmp/ray-$UID-$SLURM_JOB_ID" "${node_options[@]}" &
head_pid=$!
until ray health-check --address "$address" 2>/dev/null; do
    if ! kill -0 "$head_pid" 2>/dev/null || ((SECONDS > 300)); then
        echo "Ray's head did not start at $address." >&2
        exit 1
    fi
    sleep 2
done

worker_count=$((SLURM_JOB_NUM_NODES - 1))
if ((worker_count > 0)); then
    "${step[@]}" --nodes "$worker_count" --ntasks "$worker_count" --exclude "$head_node" \
        ray start --address "$address" "${node_options[@]}" &
fi

# Nodes that join later are used as they come. Slurm ends Ray's processes with the job.
bmcount run "$@" --address "$address"

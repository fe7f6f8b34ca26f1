#!/usr/bin/env bash
# Starts a Slurm of two nodes and an MLflow server, and runs two sweeps under three launchers.
# Run as root with milbench's environment active, with the deep extra.
# Everything happens in a network namespace that has only loopback.
set -euo pipefail
tests=$(realpath "$(dirname "$0")")
[ "${1:-}" = inside ] || exec unshare --net --uts "$0" inside
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which ignores 127.0.0.1 as a configured address.
ip address add 127.0.0.2/8 dev lo
hostname localhost

work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
started=()
trap 'kill "${started[@]}"; wait; rm -rf "$work"' EXIT

export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=milbench
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool/%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=127.0.0.1 Port=7001 CPUs=1 RealMemory=8192
NodeName=node2 NodeAddr=127.0.0.1 Port=7002 CPUs=1 RealMemory=8192
PartitionName=main Nodes=node1,node2 Default=YES
CONF
echo CgroupPlugin=cgroup/v1 >cgroup.conf # never loaded, but v2 would ask for systemd
mkdir state spool
mungekey --create --keyfile=munge.key
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
    --pid-file="$work/munge.pid" --seed-file="$work/munge.seed" 2>munge.log &
started+=($!)
sleep 1
slurmctld -D 2>slurmctld.log &
started+=($!)
for node in node1 node2; do
    mkdir spool/$node
    slurmd -D -N $node 2>$node.log &
    started+=($!)
done

export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI='' MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
PATH=$(dirname "$(command -v python)") "$(command -v setsid)" python -m mlflow server --host 127.0.0.1 \
    --port 5000 --workers 1 --backend-store-uri sqlite:///server.db >mlflow.log 2>&1 &
started+=(-$!)
export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
ready() { sinfo -h -o '%D %T' | grep -qx '2 idle' && (: </dev/tcp/127.0.0.1/5000); } 2>/dev/null
for _ in $(seq 90); do ready && break || sleep 1; done
ready || { tail ./*.log; exit 1; }

slurm=(hydra/launcher=submitit_slurm hydra.launcher.cpus_per_task=1)
python -m milbench prepare -m "${slurm[@]}" 'shard=range(2)' n_shards=2 cache_dir=cache
PYTHONPATH=$tests:${PYTHONPATH:-} python - <<'PYTHON'
import pathlib, h5py, pandas, slides
bags, y = slides.slides(40, n_patches=300, witness_rate=0.05)
(folder := pathlib.Path("cohort")).mkdir()
for name, bag in zip(bags.ids, bags):
    with h5py.File(folder / f"{name}.h5", "w") as file:
        file["features"] = bag
pandas.DataFrame({"slide_id": bags.ids, "label": y}).to_csv(folder / "labels.csv", index=False)
PYTHON
cohort=(dataset=file dataset.path=cohort protocol.n_folds=4 protocol.n_repeats=1)
sweeps() {
    python -m milbench -m "$@" method=dlmil,misvm seed=0,1 cache_dir=cache
    python -m milbench -m "$@" method=abmil,pooling "${cohort[@]}"
}
sweeps output_dir=basic
sweeps output_dir=joblib hydra/launcher=joblib
sweeps output_dir=slurm "${slurm[@]}"
for launcher in basic joblib slurm; do
    cat $launcher/runs/*/predictions.csv | sha256sum >>digests
done
test "$(sort -u digests | wc -l)" = 1
test "$(grep -l '"features_cached": true' ./*/runs/*demo*/result.json | wc -l)" = 12
test "$(squeue -h -t all -o %N | sort -u | xargs)" = "node1 node2"
python -c "
import mlflow
statuses = mlflow.search_runs(search_all_experiments=True)['status'].tolist()
assert statuses == ['FINISHED'] * 18, statuses"
python -m milbench report
echo "Both nodes worked, the three launchers gave the same predictions, and the server has all 18 runs."

#!/usr/bin/env bash
# Run a command beside a one-node SLURM. Start this under `unshare --net`, so that only loopback exists.
set -euo pipefail
state=$1
shift
node=$(hostname -s)
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, SLURM's address look-ups fail
mkdir -p "$state/controller" "$state/node"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=streamfie
SlurmctldHost=$node(127.0.0.1)
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=5000
PartitionName=main Nodes=$node Default=YES State=UP
AuthInfo=socket=$state/munge
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller/pid
SlurmdSpoolDir=$state/node
SlurmdPidFile=$state/node/pid
CONF
trap 'kill $(jobs -p); wait' EXIT
mungekey --create --keyfile "$state/key"
munged --foreground --force --key-file "$state/key" --socket "$state/munge" \
  --pid-file "$state/munge.pid" --seed-file "$state/seed" 2>"$state/munge.log" &
until [ -S "$state/munge" ]; do sleep 0.1; done
slurmctld -D -c 2>"$state/controller.log" &
slurmd -D 2>"$state/node.log" &
for _ in $(seq 30); do
  [ "$(timeout 2 sinfo --noheader --format %t)" = idle ] && break
  sleep 1
done
"$@"

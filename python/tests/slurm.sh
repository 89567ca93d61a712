#!/bin/sh
# Runs a command in a Slurm cluster of two nodes, each with a network and a name of its own.
# Start it as root in new namespaces for the network, mounts, host name and processes, so that the
# cluster ends with it, and in a folder for the cluster's files.
set -eu
export SLURM_CONF="$PWD/slurm.conf"
cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=one
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n
SlurmctldPidFile=$PWD/controller.pid
SlurmdPidFile=$PWD/%n.pid
NodeName=one,two CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
printf '%s\n' '127.0.0.1 localhost' '192.0.2.1 one' '192.0.2.2 two' > hosts
mount --bind hosts /etc/hosts
mount -t tmpfs none /run
hostname one

ip netns add two
ip link add name wire type veth peer name wire netns two
configure() {
    printf '%s\n' 'link set lo up' "address add $1/24 dev wire" 'link set dev wire up'
}
configure 192.0.2.1 | ip -batch -
configure 192.0.2.2 | ip -netns two -batch -

slurmctld -D > controller.log 2>&1 &
slurmd -D > one.log 2>&1 &
nsenter --net=/run/netns/two unshare --uts sh -c 'hostname two && exec slurmd -D' > two.log 2>&1 &
for _ in $(seq 120); do
    if [ "$(sinfo --noheader --states idle --responding --format %D)" = 2 ]; then
        "$@"
        exit
    fi
    sleep 0.5
done
cat ./*.log >&2
exit 1

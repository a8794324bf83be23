#!/bin/bash
# A SLURM cluster of two nodes on this machine, for trying jobs out. It needs root, and Debian's
# slurm-wlm and munge.
#
#   slurm/local.sh start
#   slurm/local.sh run srun -n 2 hostname
#   slurm/local.sh stop
#
# The cluster lives in namespaces of its own. Its only network is a private loopback, so neither
# SLURM's ports nor a job's can be reached from outside, and `stop` ends just what ran inside.
# The nodes claim more cores than there are, and their GPUs are only names for SLURM to hand out.
set -euo pipefail

state=${LOCAL_SLURM_DIR:-/run/contrastive-slurm}
export SLURM_CONF=$state/slurm.conf

configure() {
    rm -rf "$state"/{spool,gpus,munge.key}
    mkdir -p "$state"/{spool,gpus}
    mungekey --create --keyfile "$state/munge.key"
    for gpu in {0..7}; do mknod "$state/gpus/$gpu" c 1 3; done # copies of /dev/null
    echo "Name=gpu File=$state/gpus/[0-7] Flags=nvidia_gpu_env" >"$state/gres.conf"
    echo "127.0.0.1 localhost node1 node2 $(hostname)" >"$state/hosts"
    cat >"$SLURM_CONF" <<END
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5 # a requeued job waits for as long
StateSaveLocation=$state/spool/controller
SlurmdSpoolDir=$state/spool/%n
SlurmctldPidFile=$state/spool/controller.pid
SlurmdPidFile=$state/spool/%n.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/%n.log
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MailProg=/bin/true
GresTypes=gpu
NodeName=node[1-2] NodeAddr=127.0.0.1,127.0.0.1 Port=[17001-17002] CPUs=64 RealMemory=65536 Gres=gpu:8
PartitionName=local Nodes=ALL Default=YES State=UP
END
}

# The first process of the namespaces: when it ends, the kernel ends all the others.
serve() {
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, glibc tells SLURM that there is no IPv4
    mount --bind "$state/hosts" /etc/hosts
    munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
        --pid-file "$state/spool/munge.pid" --seed-file "$state/spool/munge.seed" \
        --log-file "$state/munge.log"
    slurmd -D -N node1 &
    slurmd -D -N node2 &
    slurmctld -D -c &
    wait
}

is_running() {
    [ -f "$state/pid" ] && grep -qsa "local.sh.serve" "/proc/$(cat "$state/pid")/cmdline"
}

run() {
    local inside=/proc/$(cat "$state/pid")/ns
    nsenter --net="$inside/net" --mount="$inside/mnt" --pid="$inside/pid_for_children" \
        env --chdir="$PWD" "$@"
}

case ${1:-} in
start)
    if is_running; then echo "The cluster is running already." && exit; fi
    configure
    setsid unshare --net --pid --mount-proc --kill-child "$0" serve &>"$state/serve.log" </dev/null &
    echo $! >"$state/pid"
    for _ in {1..30}; do
        sleep 1
        if [ "$(run sinfo -h -t idle -o %D 2>/dev/null)" = 2 ]; then run sinfo && exit; fi
    done
    "$0" stop
    echo "SLURM did not start. See the logs in $state." >&2 && exit 1
    ;;
run)
    is_running || { echo "The cluster is not running. Use: $0 start" >&2 && exit 1; }
    run "${@:2}"
    ;;
stop)
    if is_running; then kill -KILL "$(cat "$state/pid")"; fi
    rm -f "$state/pid"
    ;;
serve) serve ;;
*) echo "Usage: $0 start | run COMMAND... | stop" >&2 && exit 2 ;;
esac

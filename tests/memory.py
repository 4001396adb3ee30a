"""GPU memory by process, so that other users of the GPU do not count."""

import subprocess


def gpu_mib(pids):
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(query, text=True).splitlines()
    used = dict(map(int, line.split(",")) for line in lines)
    total = sum(used.get(pid, 0) for pid in pids)
    assert total, "nvidia-smi does not list the processes"
    return total

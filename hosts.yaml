# Both hosts are this machine, so the example runs in a fresh clone. For real machines, delete
# `local: true`: a host is then whatever `ssh gpu1` reaches. They need no packages:
# each builds an environment from the file that `packages` names.
defaults:
  local: true

hosts:
  gpu1:
  gpu2:

job:
  name: a3c
  packages: examples/a3c/requirements.txt
  command: >-
    python examples/a3c/worker.py --job-name {role} --task {index} --log-dir {logdir}
    --ps-hosts {ps_hosts} --worker-hosts {worker_hosts} --steps {steps}
  vars:
    steps: 2000000 # for each worker; `--set steps=N` changes it
  roles:
    ps: {count: 1, ready: port}
    worker: {count: 4, gpus: 0, after: ps}

hosts:
  gpu1:
    slurm: {}
job:
  name: sweep
  command: bash train.sh {n}
  tensorboard: false
  matrix:
    n: 0..3
  parallel: 1
  roles:
    worker:
      gpus: 0

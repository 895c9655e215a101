hosts:
  gpu1:
    slurm: {}
job:
  name: plain
  command: bash train.sh {index}
  tensorboard: false
  roles:
    worker:
      count: 2
      gpus: 0

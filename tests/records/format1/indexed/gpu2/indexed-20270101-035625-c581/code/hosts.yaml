hosts:
  gpu1: {}
  gpu2: {}
job:
  name: indexed
  command: bash train.sh {index}
  tensorboard: false
  roles:
    worker:
      count: 2
      gpus: 0

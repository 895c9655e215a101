name: tuning
# An epoch takes milliseconds, so without the pause a trial would end before it could be pruned.
command: >-
  python examples/tuning/train.py --pause 0.3
  --lr {lr} --momentum {momentum} --decay {decay} --width {width}
sample:
  lr: log:1e-4..1
  momentum: uniform:0..0.95
  decay: log:1e-6..1e-2
  width: [8, 16, 32, 64]
trials: 24
minimize: val_loss
early_stop: 3
env: {OMP_NUM_THREADS: 1}
roles:
  worker: {gpus: 0}

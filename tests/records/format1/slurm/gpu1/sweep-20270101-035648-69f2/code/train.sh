echo "training $1"
echo "step $1" >> "$ORCH_LOGDIR/last.txt"
case $1 in 1) echo diverged; exit 3 ;; 2) until [ -e ~/go ]; do sleep 0.1; done ;; esac

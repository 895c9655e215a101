# Counts aloud, and in a ledger that no fault touches: name, attempt, number, time since boot.
name="$1/$ORCH_PROCESS" beats=$2
ledger="/var/tmp/ledger-$ORCH_RUN"
# Each attempt notes the checkpoints that it finds, and then saves one of its own.
if [[ $ORCH_ROLE == worker ]]; then
    for found in "$ORCH_LOGDIR"/*.ckpt; do
        [[ -e $found ]] && echo "$name $ORCH_RESTARTS ${found##*/} $(wc -c <"$found")"
    done >>"/var/tmp/found-$ORCH_RUN"
    own="$ORCH_LOGDIR/$ORCH_PROCESS.$ORCH_RESTARTS"
    head -c 100000 /dev/zero >"$own.new" && mv "$own.new" "$own.ckpt" &&
        echo "$name $ORCH_RESTARTS" >>"/var/tmp/saved-$ORCH_RUN"
fi
for ((n = 0; n < beats; n++)); do
    echo "$ORCH_RESTARTS $n"
    read -r now _ </proc/uptime
    echo "$name $ORCH_RESTARTS $n $now" >>"$ledger"
    [[ $ORCH_ROLE == worker && -e /var/tmp/finish ]] && break
    sleep 0.1
done
exit 0

# The command of task $2 in the pool $1. Its mark is its process id, which a campaign does not run long enough to reuse.
note() { echo "{\"key\": $key, \"at\": $(date +%s.%N), $1}" >>"$CHAOS_RECORDS/$run.jsonl"; }
run=$1 key=$2 lock=$CHAOS_RECORDS/job-$2
# A restore forgets the jobs that were asked for after its backup, though they may still be in Slurm's queue.
asked=${SUBMITTED:-$(date +%s.%N)}
exec 9>>"$lock"
flock -n 9 || note "\"event\": \"met a twin\", \"since\": $( (tail -n 1 "$lock"; echo "$asked") | sort -n | head -n 1)"
echo "$asked" >&9
sleep 1.5 9>&-
note "\"event\": \"computed\", \"mark\": $$"
echo "mark=$$"

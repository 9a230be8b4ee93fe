#!/bin/sh
cat > /dev/null
echo "file $mapreduce_map_input_file $map_input_file $map_input_start $mapreduce_map_input_length"
echo "task $mapreduce_task_partition $mapred_task_partition $mapreduce_task_ismap $mapred_task_is_map"
echo "job $mapreduce_job_reduces $mapreduce_job_name $mapreduce_job_user_name $my_own_setting $COLOUR $SUM"
echo "$mapreduce_task_attempt_id $mapred_task_id $mapred_tip_id" | sed 's/_[a-z]*[0-9]*_[0-9]*_\([mr]\)_/_JOB_\1_/g'

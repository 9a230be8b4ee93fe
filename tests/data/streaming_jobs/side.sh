#!/bin/sh
output_directory=${mapreduce_task_output_dir#file:}
mkdir -p "$output_directory" # Hadoop starts the program before creating this directory.
tee "$output_directory/copy-$mapreduce_task_partition" | wc -l

import sys

# The fuzzer limits its programs through `/proc`, `setrlimit` and `setitimer`.
collect_ignore_glob = [] if sys.platform == "linux" else ["*.py"]

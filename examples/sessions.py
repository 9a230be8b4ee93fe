"""Split a log into each user's sessions: `python sessions.py IN... OUT`.

An input line is `user TAB seconds TAB page TAB bytes`, in any order. Half an hour of inactivity ends a session.
The shuffle sorts each user's hits, so the reducer stores only one session's totals, regardless of the hit count.
"""

from mapfold import Job

SESSION_TIMEOUT_S = 30 * 60


def parse_hit(offset, line):
    if line:
        user, time, page, size = line.split("\t")
        yield (user, int(time), page), int(size)


def build_sessions(user, hits):
    session = None
    for (_, time, page), size in hits.items():
        if session and time - session["end"] > SESSION_TIMEOUT_S:
            yield user, session
            session = None
        session = session or {"start": time, "end": time, "landing": page, "hits": 0, "bytes": 0}
        session["end"] = time
        session["hits"] += 1
        session["bytes"] += size
    yield user, session


Job(mapper=parse_hit, group_key=lambda key: key[0], reducer=build_sessions, output_format="jsonl").main()

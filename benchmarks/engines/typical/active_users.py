"""Count the distinct users of JSON events by country and event type."""

import json


def map_active_users(offset, line):
    try:
        event = json.loads(line)
        if event["type"] != "heartbeat":
            yield (event["context"].get("country", "unknown"), event["type"]), event["user"]["id"]
    except ValueError, KeyError:
        pass


def reduce_active_users(key, user_ids):
    distinct_ids = set()
    for user_id in user_ids:
        distinct_ids.add(user_id)
    yield "/".join(key), len(distinct_ids)


FUNCTIONS = {"mapper": map_active_users, "reducer": reduce_active_users}

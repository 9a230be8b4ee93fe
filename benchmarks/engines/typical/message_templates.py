"""Group the messages of an application log by their text without numbers."""

import hashlib
import re


def map_message_templates(offset, line):
    parts = line.split(" ", 4)
    if len(parts) < 5:
        return
    template = re.sub(r"[0-9]+", "N", parts[4])
    yield hashlib.md5(template.encode("utf-8")).hexdigest()[:12], parts[0] + "T" + parts[1]


def reduce_message_templates(digest, timestamps):
    timestamps = list(timestamps)
    if len(timestamps) > 1:
        yield digest, f"{len(timestamps)} since {min(timestamps)}"


FUNCTIONS = {"mapper": map_message_templates, "reducer": reduce_message_templates}

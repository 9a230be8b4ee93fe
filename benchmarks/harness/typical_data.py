"""The generators of the typical jobs' inputs. Each is called as `generate(path, megabytes, seed)`.

Up to 0.1% of the lines are malformed, and up to 4% are not ASCII. Fields come from pools of 32,768 fragments, so the
number of distinct keys stops growing with the file size.
"""

import json
import random
from functools import partial
from itertools import accumulate

from engines.typical.common import STOP_WORDS

POOL_SIZE = 32_768
BATCH_LINE_COUNT = 10_000
MALFORMED_LINES_PER_BATCH = 10
SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvw" for vowel in ("a", "e", "i", "o", "u", "an", "er")]
NON_ASCII_WORDS = ["café", "naïve", "Straße", "ÉCOLE", "İstanbul", "Москва", "ΟΔΟΣ", "東京", "👍", "señor"]
COUNTRIES = ["US", "CA", "BR", "DE", "FR", "GB", "JP", "IN", "AU", "US", "US", "ZA", "NZ"]
USER_AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/139.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) Mobile/15E148",
    "ExampleBot/2.1",
]


def write_dataset(build_pools, path, megabytes, seed, *, header=None, malformed_lines=()):
    """Write `header`, then lines from the pools of `build_pools`, of which 0.1% are from `malformed_lines`."""
    rng = random.Random(seed)
    pools = [[fragment.encode() for fragment in pool] for pool in build_pools(rng)]
    remaining_bytes = int(megabytes * 1_000_000)
    with open(path, "wb") as file:
        if header:
            remaining_bytes -= file.write(header.encode() + b"\n")
        while remaining_bytes > 0:
            lines = list(map(b"".join, zip(*(rng.choices(pool, k=BATCH_LINE_COUNT) for pool in pools), strict=True)))
            if malformed_lines:
                step = BATCH_LINE_COUNT // MALFORMED_LINES_PER_BATCH
                for start in range(0, BATCH_LINE_COUNT, step):
                    lines[start + rng.randrange(step)] = rng.choice(malformed_lines).encode()
            batch = b"\n".join(lines) + b"\n"
            if len(batch) > remaining_bytes:
                batch = batch[: batch.index(b"\n", remaining_bytes - 1) + 1]
            remaining_bytes -= file.write(batch)


def build_pool(make_fragment):
    return [make_fragment() for _ in range(POOL_SIZE)]


def sample_zipf(rng, population, sample_count=POOL_SIZE):
    weights = list(accumulate(1 / rank for rank in range(1, len(population) + 1)))
    return rng.choices(population, cum_weights=weights, k=sample_count)


def make_word(rng):
    return "".join(rng.choices(SYLLABLES, k=rng.randint(1, 4)))


def make_name(rng):
    return rng.choice(NON_ASCII_WORDS) if rng.random() < 0.01 else make_word(rng).capitalize()


def make_date(rng):
    return f"2026-{rng.randint(1, 12):02d}-{rng.randint(1, 28):02d}"


def make_time(rng):
    return f"{rng.randrange(24):02d}:{rng.randrange(60):02d}:{rng.randrange(60):02d}"


def build_phrases(rng):
    vocabulary = sorted(STOP_WORDS) + [make_word(rng) for _ in range(30_000)]
    words = iter(sample_zipf(rng, vocabulary, 6 * POOL_SIZE))

    def make_phrase():
        phrase = " ".join([next(words) for _ in range(rng.randint(2, 6))])
        if rng.random() < 0.005:
            phrase += " " + rng.choice(NON_ASCII_WORDS)
        return (phrase.capitalize() if rng.random() < 0.2 else phrase) + rng.choice(["", "", "", ",", ".", "!"])

    return build_pool(make_phrase)


def build_text_pools(rng):
    phrases = build_phrases(rng)
    following_phrases = [" " + phrase for phrase in phrases]
    return [phrases, following_phrases, following_phrases]


def build_document_pools(rng):
    first_phrases, following_phrases, _ = build_text_pools(rng)
    return [
        [f"d{index:03d}" for index in range(1000)],
        [f"{index:03d}\t" for index in range(1000)],
        first_phrases,
        *[following_phrases] * 7,
    ]


def build_weather_pools(rng):
    def make_measurement():
        element = rng.choice(["TMAX", "TMIN", "PRCP", "SNOW"])
        return f"{element},{-9999 if rng.random() < 0.01 else int(rng.gauss(120, 90))},,,{rng.choice('EW7')},0700"

    return [
        [f"{rng.choice(COUNTRIES)}W{index:08d}," for index in range(500)],
        build_pool(lambda: f"{rng.randint(1996, 2026)}{rng.randint(1, 12):02d}{rng.randint(1, 28):02d},"),
        build_pool(make_measurement),
    ]


def build_rating_pools(rng):
    return [
        build_pool(lambda: f"{rng.randrange(1, 200_000)}\t"),
        [f"{movie_id}\t" for movie_id in sample_zipf(rng, range(1, 20_000))],
        build_pool(lambda: f"{rng.choice('1233344455')}\t{rng.randrange(10**9, 18 * 10**8)}"),
    ]


def build_access_log_pools(rng):
    def make_host():
        first_octet = rng.choice([10, 23, 66, 81, 151, 188])
        return f"{first_octet}.{rng.randrange(256)}.{rng.randrange(256)}.{rng.randrange(256)} - - "

    def make_request(path):
        method = rng.choice(["GET"] * 8 + ["POST", "HEAD"])
        status = rng.choice([200] * 14 + [301, 304, 403, 404, 404, 500])
        return f'"{method} {path} HTTP/1.1" {status} {"-" if status == 304 else rng.randrange(90_000)} '

    def make_referrer(domain):
        url = "-" if rng.random() < 0.4 else f"https://{domain}/{make_word(rng)}?q={make_name(rng)}"
        return f'"{url}" "{rng.choice(USER_AGENTS)}"'

    paths = [f"/{make_word(rng)}/{make_word(rng)}{rng.choice(['.html', '.png', ''])}" for _ in range(5000)]
    domains = [f"{rng.choice(['www.', ''])}{make_word(rng)}.example" for _ in range(3000)]
    return [
        build_pool(make_host),
        build_pool(lambda: f"[{rng.randint(1, 28):02d}/{rng.choice(['Oct', 'Nov'])}/2026:{make_time(rng)} +0000] "),
        [make_request(path) for path in sample_zipf(rng, paths)],
        [make_referrer(domain) for domain in sample_zipf(rng, domains)],
    ]


def build_application_log_pools(rng):
    def make_message(operation):
        level = rng.choice(["INFO"] * 6 + ["DEBUG", "DEBUG", "WARN", "ERROR"])
        outcome = rng.choice(["completed in", "Timeout after", "retried after", "rejected after"])
        return f"{level} worker-{rng.randrange(64)} {operation} request {rng.randrange(10**7)} {outcome} "

    operations = [f"{make_name(rng)}.{make_word(rng)}" for _ in range(2000)]
    return [
        build_pool(lambda: f"{make_date(rng)} {make_time(rng)} "),
        [make_message(operation) for operation in sample_zipf(rng, operations)],
        build_pool(lambda: f"{rng.randrange(30_000)} ms (attempt {rng.randint(1, 5)})"),
    ]


def build_trip_pools(rng):
    def make_metrics():
        kilometers = rng.expovariate(0.2)
        seconds = int(kilometers * rng.uniform(60, 300))
        return f"{kilometers:.2f},{seconds},{3 + 1.8 * kilometers:.2f},{rng.choice(['card', 'cash'])}"

    zones = [f"{make_name(rng)} {index}," for index in range(260)]
    return [
        build_pool(lambda: f"{rng.randrange(10**9)},{make_date(rng)} {make_time(rng)},"),
        zones,
        zones,
        build_pool(make_metrics),
    ]


def build_event_pools(rng):
    def make_prefix():
        event_type = rng.choice(["view", "view", "view", "click", "search", "purchase", "heartbeat"])
        return json.dumps({"time": f"2026-11-{rng.randint(1, 7):02d}T{make_time(rng)}+00:00", "type": event_type})[:-1]

    def make_user():
        user = {"id": rng.randrange(10**6), "name": make_name(rng), "premium": rng.random() < 0.2}
        return ', "user": ' + json.dumps(user, ensure_ascii=rng.random() < 0.3)

    def make_suffix():
        context = {"agent": rng.choice(USER_AGENTS), "page": "/" + make_word(rng), "referrer": None}
        if rng.random() < 0.95:
            context["country"] = rng.choice(COUNTRIES)
        return ", " + json.dumps({"context": context, "latency": round(rng.expovariate(5), 3)})[1:]

    return [build_pool(make_prefix), build_pool(make_user), build_pool(make_suffix)]


def build_basket_pools(rng):
    products = sample_zipf(rng, [make_name(rng) for _ in range(1500)], 4 * POOL_SIZE)
    items = build_pool(lambda: "," + ",".join(rng.choices(products, k=rng.randint(1, 3))))
    return [build_pool(lambda: str(rng.randrange(10**8))), items, items]


generate_text = partial(write_dataset, build_text_pools, malformed_lines=["", "   ", "* * *", "no-break\u00a0space"])
generate_documents = partial(write_dataset, build_document_pools, malformed_lines=["", "text without an identifier"])
generate_weather = partial(write_dataset, build_weather_pools)
generate_ratings = partial(write_dataset, build_rating_pools)
generate_access_log = partial(
    write_dataset, build_access_log_pools, malformed_lines=["", "log rotated", "23.1.2.3 - - [07/Oct/2026:10:"]
)
generate_application_log = partial(
    write_dataset, build_application_log_pools, malformed_lines=["", "Traceback (truncated)", "\tat Worker.run"]
)
generate_trips = partial(
    write_dataset,
    build_trip_pools,
    header="trip_id,start_time,start_zone,end_zone,kilometers,seconds,fare,payment",
    malformed_lines=["", "17,2026-01-01 00:00:00,Unknown", "18,2026-01-01 00:00:00,Unknown,Unknown,,,0.00,cash"],
)
generate_events = partial(
    write_dataset, build_event_pools, malformed_lines=["", '{"time": "2026-11-01T00:', '{"type": "view"}']
)
generate_baskets = partial(write_dataset, build_basket_pools, malformed_lines=["", "20"])

TYPICAL_DATASETS = {
    "typical_text": generate_text,
    "typical_weather": generate_weather,
    "typical_ratings": generate_ratings,
    "typical_application_log": generate_application_log,
    "typical_trips": generate_trips,
    "typical_access_log": generate_access_log,
    "typical_events": generate_events,
    "typical_documents": generate_documents,
    "typical_baskets": generate_baskets,
}

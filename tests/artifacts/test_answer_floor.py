"""A regression floor for extraction on the demo corpus.

The fragments are model-labelled from the demo sessions, independently of what extraction returns.
"""

MIN_ANSWER_RATE = 0.79  # The measured rate is 0.825: 33 of 40 queries.
ANSWER_FRAGMENTS = {
    "rebalance loop max poll records": ["max_poll_records=50", "from 500 to 50"],
    "What did we try first during the consumer outage that made no difference?": [
        "session_timeout_ms",
        "longer session timeout",
    ],
    "How did we stop a replayed message from sending a parcel twice?": ["Idempotency-Key"],
    "refunds late returns consumer": ["make_consumer"],
    "sidekiq queue weights": ["[mailers, 5]"],
    "why did we choose Postgres over Redis for the job queue": ["enqueueing is transactional"],
    "What made us move background work off the main database?": [
        "starving the billing queries",
        "58% of all database time",
    ],
    "What broke the API whenever monthly statements were sent?": ["default pool of 5", "pool_size=20"],
    "pg_config executable not found": ["libpq-dev"],
    "flaky checkout playwright": ["moving `done` into `finally`"],
    "invalid_grant: refresh token already used": ["one in-flight refresh promise"],
    "token has invalid claims: token is not valid yet": ["WithLeeway"],
    "CREATE INDEX CONCURRENTLY cannot run inside a transaction block": ["disable_ddl_transaction!"],
    "Why were some people charged twice at the end of summer time?": ["02:30 occurred twice"],
    "delivery date one day early": ['timeZone: "UTC"'],
    "Why couldn't the Go service run on a musl base?": ["cgo against glibc"],
    "terraform force unlock": ["terraform force-unlock"],
    "pgbouncer transaction mode config": ["pool_mode = transaction"],
    "走行距離 タイムゾーン": ["営業所のタイムゾーンで日付を区切る"],
    "rspec bisect seed": ["--seed 48113 --bisect"],
    "WARNING: DATA RACE geofence.(*Tracker).Update()": ["taking the read lock"],
    "Why don't we automatically rerun unreliable tests?": ["hide real race"],
    "kafka.errors.NoBrokersAvailable": ["broker's ready line"],
    "ActiveRecord::ConnectionTimeoutError": ["RAILS_MAX_THREADS"],
    "Why did the Go service freeze until we restarted it?": ["rows.Close()", "without closing the rows"],
    "DuplicatePreparedStatementError": ["statement_cache_size=0"],
    "exec /usr/bin/bundle: exec format error": ["--platform linux/amd64"],
    "What do I run when the build machines fill their disks?": ["docker builder prune"],
    "httponly cookie localstorage": ["scripts cannot read them"],
    "jwks rotation cached": ["fetches the key set again"],
    "Multiple head revisions are present for given argument 'head'": ["alembic merge heads"],
    "backfill batches not null": ["batches of 10,000"],
    "expand contract rename": ["needs no downtime"],
    "tzdata scratch image": ["time/tzdata"],
    "Why aren't order events keyed by who bought them?": ["one partition hot", "spreads load evenly"],
    "reset offsets to datetime": ["--reset-offsets --to-datetime"],
    "Why did the nightly audit dump run out of RAM?": ["loaded the whole day into memory"],
    "Why do we keep money as whole numbers?": ["provider's API uses them", "cannot represent 19.99"],
    "hydration basket badge": ["useSyncExternalStore"],
    "How do I get back work after git reset --hard?": ["git reflog", "git branch rescued"],
}


def contains_answer(hits, fragments):
    return bool(hits) and any(fragment in hits[0].extraction for fragment in fragments)


def test_first_hit_extraction_meets_minimum_answer_rate(demo_archive):
    unanswered = [
        query
        for query, fragments in ANSWER_FRAGMENTS.items()
        if not contains_answer(demo_archive.search(query, top=1), fragments)
    ]
    assert 1 - len(unanswered) / len(ANSWER_FRAGMENTS) >= MIN_ANSWER_RATE, unanswered


def test_every_answer_fragment_occurs_in_the_demo(demo_archive):
    corpus_text = "\n".join(demo_archive.messages["text"])
    fragments = [fragment for fragments in ANSWER_FRAGMENTS.values() for fragment in fragments]
    assert len(ANSWER_FRAGMENTS) >= 25
    assert [fragment for fragment in fragments if fragment not in corpus_text] == []

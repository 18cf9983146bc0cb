"""Wheel queries across real workers."""

import httpx

from tests.kafka.harness import T0, event, wait_shared
from tests.wheel_rig import span, totals

NOW_S = 4000
# A key is in every partition, and partition 0 runs a day ahead of the slowest.
RECORDS = [(f"k{n % 5}", n * 7, n, n % 3, f"c{n % 4}") for n in range(NOW_S // 7 + 20)]
QUERIES = {
    "p": [{}, {"key": "k1"}, {"key": "k2", "last": "1m"}, {"last": "30m", "step": "5m"}, {"key": "nobody"}],
    "cities": [{}, {"by.city": "c1"}, {"by.city": "c2", "last": "20s", "step": "5s"}],
}


def is_right(answer, query):
    own = [
        (T0 + seconds * 1000, v)
        for key, seconds, v, _, city in RECORDS
        if (query.get("key", key), query.get("by.city", city)) == (key, city)
    ]
    return all(
        point["values"] == totals([v for at, v in own if span(point)[0] <= at < span(point)[1]])
        for point in answer.get("points", [answer])
    )


def test_three_workers_give_one_answer_also_after_one_loses_its_disk_and_none_without_the_token(rig):
    rig.config["http"] = {"token": "sesame"}
    del rig.pipeline["output"]
    rig.pipeline["input"]["fields"]["city"] = "string"
    rig.pipeline.update(
        window={"type": "wheel"}, aggregates={"n": "count(*)", "total": "sum(v)", "top": "max(v)"}
    )
    rig.config["pipelines"]["cities"] = {**rig.pipeline, "group_by": ["city"]}
    rig.pipeline["watermark"] = {**rig.pipeline["watermark"], "scope": "partition"}
    rig.create(3)
    workers = [rig.worker().start() for _ in range(3)]
    wait_shared(workers, 3)
    kept = [it for it in RECORDS if it[3] != 1 or it[1] < NOW_S]
    rig.send([event(key, seconds, v, partition, city=city) for key, seconds, v, partition, city in kept])
    rig.send([event("z", 86_400, 0, 0), event("z", NOW_S, 0, 1)])

    def answers(worker):
        """All of them once they are as of NOW_S. Whatever comes before must be a 503, or right."""
        found = []
        for pipeline, queries in QUERIES.items():
            for query in queries:
                reply = worker.get(f"/pipelines/{pipeline}/wheel", **query)
                assert reply.status_code in (200, 503), reply.text
                if reply.status_code == 503 or reply.json()["to"] is None:
                    return None
                assert is_right(reply.json(), query), (query, reply.text)
                found.append(reply.json())
        return found if all(span(it)[1] == T0 + NOW_S * 1000 for it in found) else None

    def agreed(workers):
        return [rig.wait(lambda worker=worker: answers(worker), "the answers") for worker in workers]

    first, *others = agreed(workers)
    assert others == [first, first]
    assert first[0]["values"]["n"] == NOW_S // 7 + 1
    for worker in workers:
        for route in ("wheel", "wheel/share?tasks=0"):
            assert httpx.get(f"{worker.url}/pipelines/p/{route}", trust_env=False).status_code == 401

    workers[0].kill()
    assert workers[1].get("/pipelines/p/wheel", key="k1").status_code == 503
    workers[0].lose_disk()
    assert agreed(workers[1:]) == [first, first]
    workers[0].start()
    wait_shared(workers, 3)
    assert agreed(workers) == [first, first, first]

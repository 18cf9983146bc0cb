# Which records each kind of window holds. Records give their time `t` in seconds; results give theirs in milliseconds.
name: a window holds its start but not its end, on both sides of 1970
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: -61, n: 3}}
      - {key: x, value: {t: -60, n: 5}}
      - {key: x, value: {t: -0.001, n: 9}}
      - {key: x, value: {t: 0, n: 70}}
  - finish: true
  - expect:
      - {window_start: -120000, sum: 3}
      - {window_start: -60000, sum: 14}
      - {window_start: 0, sum: 70}
---
name: offset shifts the bounds
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m, offset: 15s}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 14, n: 3}}
      - {key: x, value: {t: 15, n: 5}}
  - expect: [{window_start: -45000, window_end: 15000, sum: 3}]
---
name: a slide need not divide the size
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: sliding, size: 50s, slide: 20s}
  watermark: {delay: 1m}
  aggregates: {seen: collect(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 45, n: 3}}
      - {key: x, value: {t: 25, n: 5}}
      - {key: x, value: {t: 50, n: 9}}
  - finish: true
  - expect:
      - {window_start: -20000, seen: [5]}
      - {window_start: 0, seen: [5, 3]}
      - {window_start: 20000, seen: [5, 3, 9]}
      - {window_start: 40000, seen: [3, 9]}
---
name: cumulative windows grow until their period ends
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: cumulative, size: 3m, step: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 10, n: 3}}
      - {key: x, value: {t: 130, n: 5}}
      - {key: x, value: {t: 180, n: 70}}
  - expect:
      - {window_start: 0, window_end: 60000, sum: 3}
      - {window_start: 0, window_end: 120000, sum: 3}
      - {window_start: 0, window_end: 180000, sum: 8}
---
name: a month follows the local calendar
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1mo, timezone: Asia/Tokyo}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: "2024-02-29T14:59:59Z", n: 3}}
      - {key: x, value: {t: "2024-02-29T15:00:00Z", n: 5}}
  - expect: [{window_start: "2024-01-31T15:00:00Z", window_end: "2024-02-29T15:00:00Z", sum: 3}]
---
name: fill_empty reports silence for as long as it says
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m, fill_empty: 150s}
  watermark: {delay: 0}
  aggregates: {count: count(*), sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 10, n: 3}}]
  - restart: lose_disk
  - watermark: 900000
  - expect:
      - {window_end: 60000, count: 1, sum: 3}
      - {window_end: 120000, count: 0, sum: null}
      - {window_end: 180000, count: 0, sum: null}
---
name: a session is open until the watermark is past its end
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: session, gap: 30s}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 10, n: 3}}
      - {key: x, value: {t: 40, n: 5}}
      - {key: y, value: {t: 70, n: 0}}
  - expect: []
  - send: [{key: y, value: {t: 70.001, n: 0}}]
  - expect: [{key: x, window_start: 10000, window_end: 70000, sum: 8}]
---
name: max_size cuts a session that never pauses
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: session, gap: 30s, max_size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 0, n: 3}}
      - {key: x, value: {t: 30, n: 5}}
      - {key: x, value: {t: 59, n: 9}}
      - {key: x, value: {t: 60, n: 70}}
  - expect: []
  - send: [{key: x, value: {t: 61, n: 900}}]
  - expect: [{window_start: 0, window_end: 89000, sum: 17}]
  - finish: true
  - expect: [{window_start: 60000, sum: 970}]
---
name: under scope key only a key's own record ends its session
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: session, gap: 30s}
  watermark: {delay: 0, scope: key}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 10, n: 3}}
      - {key: y, value: {t: 500, n: 5}}
  - expect: []
  - send: [{key: x, value: {t: 41, n: 0}}]
  - expect: [{key: x, sum: 3}]
---
name: count windows go by arrival, and an incomplete one gives nothing
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: count, size: 3, slide: 2}
  aggregates: {seen: collect(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 50, n: 1}}
      - {key: x, value: {t: 10, n: 2}}
      - {key: y, value: {t: 0, n: 70}}
      - {key: x, value: {t: 30, n: 3}}
  - expect: [{window_start: 10000, window_end: 50000, seen: [1, 2, 3]}]
  - restart: lose_disk
  - send:
      - {key: x, value: {t: 5, n: 4}}
      - {key: x, value: {t: 6, n: 5}}
      - {key: x, value: {t: 7, n: 6}}
  - finish: true
  - expect: [{seen: [3, 4, 5]}]
---
name: expire_after gives a silent group's incomplete count window
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: count, size: 3, expire_after: 1m}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 10, n: 3}}
      - {key: y, value: {t: 70, n: 0}}
  - expect: []
  - send: [{key: y, value: {t: 71, n: 0}}]
  - expect: [{key: x, sum: 3}]
---
name: an over row waits until the row that it looks ahead to is behind the watermark
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: over}
  watermark: {delay: 10s}
  aggregates:
    place: row_number()
    before: lag(n, 1, -1)
    ahead: lead(n, 2)
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 2, n: 5}}
      - {key: x, value: {t: 1, n: 3}}
      - {key: x, value: {t: 3, n: 9}}
      - {key: x, value: {t: 13, n: 70}}
  - expect: []
  - send: [{key: y, value: {t: 13.001, n: 0}}]
  - expect: [{event_time: 1000, n: 3, place: 1, before: -1, ahead: 9}]
---
name: a RANGE frame holds both of its ends and all ties
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: over}
  watermark: {delay: 0}
  aggregates:
    recent: sum(n) OVER (RANGE BETWEEN INTERVAL '1' MINUTE PRECEDING AND CURRENT ROW)
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 0, n: 3}}
      - {key: x, value: {t: 60, n: 5}}
      - {key: x, value: {t: 60, n: 9}}
      - {key: x, value: {t: 61, n: 70}}
  - finish: true
  - expect:
      - {n: 3, recent: 3}
      - {n: 5, recent: 17}
      - {n: 9, recent: 17}
      - {n: 70, recent: 84}
---
name: a wheel answers for what is behind the watermark, also after a lost disk
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: wheel}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
steps:
  - send:
      - {key: x, value: {t: 100, n: 3}}
      - {key: y, value: {t: 125, n: 5}}
      - {key: x, value: {t: 129, n: 9}}
      - {key: x, value: {t: 130, n: 70}}
  - {query: {key: x}, answer: {to: 130000, values: {sum: 12}}}
  - restart: lose_disk
  - {query: {last: 5s}, answer: {exact: true, values: {sum: 14}}}
  - query: {key: x, last: 2s, step: 1s}
    answer: {points: [{values: {sum: null}}, {from: 129000, values: {sum: 9}}]}
  - send: [{key: x, value: {t: 129, n: 900}}]
  - expect_dead_letters: [late]
---
name: a group's records meet, whichever partition they came from, and null is a group
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  group_by: [n]
  aggregates: {count: count(*)}
  output: {topic: sums}
partitions: 2
steps:
  - send:
      - {key: x, value: {t: 1, n: 4}, partition: 0}
      - {key: y, value: {t: 2, n: 4}, partition: 1}
      - {key: null, value: {t: 3, n: null}, partition: 0}
      - {key: x, value: {t: 60, n: 0}, partition: 0}
  - expect: []
  - send: [{key: y, value: {t: 60, n: 0}, partition: 1}]
  - expect:
      - {n: 4, count: 2}
      - {n: null, count: 1}
---
name: a key's records from two topics meet
pipeline:
  input: {topics: [north, south], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, topic: north, value: {t: 1, n: 3}}, {key: x, topic: south, value: {t: 2, n: 5}}]
  - finish: true
  - expect: [{key: x, sum: 8}]
---
name: top ranks what having has left, and a tie goes to the smaller group
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  having: sum < 100
  top: {n: 2, by: sum}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 2
steps:
  - send:
      - {key: c, value: {t: 1, n: 5}, partition: 0}
      - {key: b, value: {t: 1, n: 5}, partition: 1}
      - {key: a, value: {t: 1, n: 3}, partition: 0}
      - {key: d, value: {t: 1, n: 900}, partition: 1}
      - {key: e, value: {t: 1, n: 9}, partition: 0}
  - finish: true
  - expect:
      - {key: e, rank: 1}
      - {key: b, rank: 2}

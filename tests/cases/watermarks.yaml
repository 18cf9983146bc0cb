# When a result appears, and which records are late. Records give their time `t` in seconds; results give theirs in milliseconds.
name: a window closes when a record is a whole delay past its end
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 7s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 20, n: 3}}
      - {key: x, value: {t: 66.999, n: 5}}
  - expect: []
  - send: [{key: y, value: {t: 67, n: 9}}]
  - expect: [{key: x, window_start: 0, window_end: 60000, sum: 3}]
---
name: the partition that is furthest behind decides when rows appear
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 3
steps:
  - send:
      - {key: x, value: {t: 5, n: 3}, partition: 0}
      - {key: y, value: {t: 6, n: 5}, partition: 1}
      - {key: z, value: {t: 7, n: 9}, partition: 2}
      - {key: x, value: {t: 900, n: 0}, partition: 0}
      - {key: y, value: {t: 900, n: 0}, partition: 1}
      - {key: z, value: {t: 59, n: 1}, partition: 2}
  - expect: []
  - send: [{key: z, value: {t: 60, n: 0}, partition: 2}]
  - expect:
      - {key: x, sum: 3}
      - {key: y, sum: 5}
      - {key: z, sum: 10}
---
name: the same time is late in a partition that is ahead and on time in one that is behind
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 2
steps:
  - send:
      - {key: fast, value: {t: 10, n: 3}, partition: 1}
      - {key: fast, value: {t: 200, n: 0}, partition: 1}
      - {key: slow, value: {t: 10, n: 5}, partition: 0}
  - send:
      - {key: fast, value: {t: 30, n: 70}, partition: 1}
      - {key: slow, value: {t: 30, n: 900}, partition: 0}
  - expect_dead_letters: [late]
  - watermark: 60000
  - expect:
      - {key: fast, sum: 3}
      - {key: slow, sum: 905}
---
name: under scope partition a silent neighbour holds nothing back
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, scope: partition}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 2
steps:
  - send:
      - {key: slow, value: {t: 10, n: 5}, partition: 0}
      - {key: fast, value: {t: 10, n: 3}, partition: 1}
      - {key: fast, value: {t: 60, n: 0}, partition: 1}
  - expect: [{key: fast, sum: 3}]
  - send:
      - {key: slow, value: {t: 20, n: 6}, partition: 0}
      - {key: slow, value: {t: 61, n: 0}, partition: 0}
  - expect: [{key: slow, sum: 11}]
---
name: under scope key a slow key is late only beyond max_key_lag
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, scope: key, max_key_lag: 5m}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: slow, value: {t: 10, n: 3}}
      - {key: fast, value: {t: 359, n: 0}}
      - {key: slow, value: {t: 20, n: 5}}
  - expect: []
  - send: [{key: fast, value: {t: 360, n: 0}}]
  - expect:
      - {key: slow, sum: 8}
      - {key: fast, window_end: 360000}
  - send: [{key: slow, value: {t: 30, n: 70}}]
  - expect_dead_letters: [late]
---
name: a filtered record moves the watermark and a rejected one does not
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  where: n > 0
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 10, n: 3}}
      - {key: x, value: {t: 500, n: many}}
  - expect: []
  - expect_dead_letters: [bad_field]
  - send: [{key: x, value: {t: 60, n: -1}}]
  - expect: [{sum: 3}]
---
name: a clock that runs a little fast counts, but closes nothing
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
clock: 5999000
steps:
  - send:
      - {key: eager, value: {t: 6200, n: 3}}
      - {key: honest, value: {t: 5990, n: 5}}
      - {key: wild, value: {t: 6301, n: 70}}
  - expect_dead_letters: [future]
  - finish: true
  - expect:
      - {key: honest, window_end: 6000000, sum: 5}
      - {key: eager, window_end: 6240000, sum: 3}
---
name: a closed window stays closed after the disk is lost
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 10, n: 3}}
      - {key: y, value: {t: 130, n: 5}}
  - expect: [{key: x, sum: 3}]
  - restart: lose_disk
  - send:
      - {key: x, value: {t: 11, n: 70}}
      - {key: y, value: {t: 131, n: 9}}
  - expect_dead_letters: [late]
  - restart: keep_disk
  - finish: true
  - expect: [{key: y, sum: 14}]
---
name: a record that missed some of its sliding windows counts in the rest
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: sliding, size: 3m, slide: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 125, n: 3}}
      - {key: x, value: {t: 10, n: 50}}
  - expect_dead_letters: []
  - finish: true
  - expect:
      - {window_end: 180000, sum: 53}
      - {window_end: 240000, sum: 3}
      - {window_end: 300000, sum: 3}
---
name: behind_watermark refuses a record whose window is still open
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1h}
  watermark: {delay: 30s}
  late: {when: behind_watermark}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 100, n: 3}}
      - {key: x, value: {t: 70, n: 5}}
      - {key: x, value: {t: 69.999, n: 70}}
  - expect_dead_letters: [late]
  - finish: true
  - expect: [{sum: 8}]
---
name: drop leaves no trace of a late record
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  late: {policy: drop}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 61, n: 3}}
      - {key: x, value: {t: 1, n: 70}}
  - finish: true
  - expect: [{sum: 3}]
  - expect_dead_letters: []
---
name: fire_per_message gives each late record a row of its own at once
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  late: {policy: fire_per_message}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 61, n: 3}}
      - {key: x, value: {t: 1, n: 70}}
      - {key: x, value: {t: 2, n: 900}}
  - expect:
      - {window_start: 0, sum: 70, late: true}
      - {window_start: 0, sum: 900, late: true}
  - finish: true
  - expect: [{window_start: 60000, sum: 3, late: false}]
---
name: a placed record counts in one sliding window only
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: sliding, size: 2m, slide: 1m}
  watermark: {delay: 0}
  late: {policy: place_in_oldest_window}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 610, n: 3}}
      - {key: x, value: {t: 1, n: 70}}
  - finish: true
  - expect:
      - {window_end: 660000, sum: 73}
      - {window_end: 720000, sum: 3}

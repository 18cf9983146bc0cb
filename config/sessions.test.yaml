name: a device that uploads hours late still gets its session
config: sessions.yaml
clock: 2025-05-01T15:00:00Z
steps:
  - send:
      - {key: tablet, value: {at: "2025-05-01T14:59:00Z", screen: home}}
      - {key: phone, value: {at: "2025-05-01T08:00:00Z", screen: home}}
      - {key: phone, value: {at: "2025-05-01T08:04:00Z", screen: map}}
      - {key: phone, value: {at: "2025-05-01T08:09:00Z", screen: map}}
  - expect: []
  - send: [{key: phone, value: {at: "2025-05-01T11:00:00Z", screen: home}}]
  - expect:
      - key: phone
        window_start: 2025-05-01T08:00:00Z
        window_end: 2025-05-01T08:14:00Z
        events: 3
        screens: 2
        left_from: map
  - expect_dead_letters: []
---
name: the session of a device that never comes back ends after max_key_lag
config: sessions.yaml
clock: 2025-05-01T08:00:00Z
steps:
  - send: [{key: phone, value: {at: "2025-05-01T08:00:00Z", screen: home}}]
  - wait: 12h
  - expect: []
  - wait: 6m
  - expect: [{key: phone, events: 1}]

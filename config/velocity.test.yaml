name: only the third payment within ten minutes raises an alert
config: velocity.yaml
clock: 2025-09-01T13:00:00Z
steps:
  - send:
      - {key: card1, value: {at: "2025-09-01T12:00:00Z", amount: 1.10, country: SE}}
      - {key: card2, value: {at: "2025-09-01T12:01:00Z", amount: 5, country: SE}}
      - {key: card1, value: {at: "2025-09-01T12:06:00Z", amount: 2.20, country: SE}}
  - restart: lose_disk
  - send:
      - {key: card1, value: {at: "2025-09-01T12:10:00Z", amount: 900, country: BR}}
      - {key: card1, value: {at: "2025-09-01T12:16:01Z", amount: 3, country: BR}}
  - finish: true
  - expect:
      - {key: card1, event_time: "2025-09-01T12:10:00Z", country: BR, previous_country: SE, spent_10m: 903.30}

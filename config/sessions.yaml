# Each stretch of a device's activity. The record key is the device.
kafka:
  bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
pipelines:
  sessions:
    input:
      topics: [device-events]
      time: {field: at}
      fields: {screen: string}
    window: {type: session, gap: 5m, max_size: 4h}
    # A device that was offline uploads hours later. By its own watermark, that is not late.
    watermark: {delay: 10s, scope: key, max_key_lag: 12h}
    aggregates:
      events: count(*)
      screens: count(DISTINCT screen)
      left_from: last(screen)
    output: {topic: device-sessions}

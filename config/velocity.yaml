# Payments that are a card's third or later within ten minutes. The record key is the card's token.
kafka:
  bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
pipelines:
  velocity:
    input:
      topics: [payments]
      time: {field: at}
      fields: {amount: "decimal(12,2)", country: string}
    # `lag` would otherwise remember every card for ever.
    window: {type: over, expire_after: 30d}
    watermark: {delay: 1s, scope: partition}
    aggregates:
      payments_10m: count(*) OVER (RANGE BETWEEN INTERVAL '10' MINUTE PRECEDING AND CURRENT ROW)
      spent_10m: sum(amount) OVER (RANGE BETWEEN INTERVAL '10' MINUTE PRECEDING AND CURRENT ROW)
      previous_country: lag(country)
    having: payments_10m >= 3
    output: {topic: card-alerts}

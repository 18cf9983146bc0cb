# What each customer owes for each day, as the calendar runs in Berlin. The record key is the customer.
kafka:
  bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
pipelines:
  billing:
    input:
      topics: [usage]
      time: {field: at}
      fields: {units: int, unit_price: "decimal(10,4)", trial: bool}
    where: NOT coalesce(trial, false)
    window: {type: tumbling, size: 1d, timezone: Europe/Berlin}
    watermark: {delay: 15m}
    # Usage that misses its day is billed on the next open one: never lost, and no invoice changes.
    late: {policy: place_in_oldest_window}
    aggregates:
      units_used: sum(units)
      amount: round(sum(units * unit_price), 2)
    output: {topic: usage-daily}

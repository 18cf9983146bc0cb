kafka:
  bootstrap_servers: kafka:9093
  create_topics: false
  client:
    security.protocol: SASL_SSL
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: ${KAFKA_USER}
    sasl.password: ${KAFKA_PASSWORD}
    fetch.max.bytes: 100000000
schema_registry:
  url: https://registry:8081
env: {KAFKA_USER: transom}
secretEnv:
  KAFKA_PASSWORD: {secret: kafka-user, key: password}
secretMounts: [kafka-ca]
token: {secret: transom, key: token}
files:
  order.avsc: '{"type": "record", "name": "Order", "fields": [{"name": "qty", "type": "long"}]}'
pipelines:
  history:
    input: {topics: [orders], format: avro, schema: order.avsc, fields: {qty: int}}
    window: {type: tumbling, size: 1h}
    watermark: {delay: 0}
    aggregates: {items: sum(qty)}
    output: {topic: items-1h, format: avro}

#!/bin/bash
set -eu
for variable in "${!KAFKA_@}"; do
    name=${variable#KAFKA_}
    name=${name,,}
    echo "${name//_/.}=${!variable}"
done >/tmp/server.properties
java kafka.tools.StorageTool format --ignore-formatted --cluster-id dHJhbnNvbS1zdGFuZC1pbg --config /tmp/server.properties
exec java kafka.Kafka /tmp/server.properties

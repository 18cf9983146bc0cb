# Stands in for apache/kafka: the same release's jars, configured by the same KAFKA_* variables.
FROM stand-in/debian
COPY java /opt/java
COPY libs /opt/kafka/libs
COPY kafka-*.sh /opt/kafka/bin/
ENV PATH=/opt/java/bin:$PATH CLASSPATH=/opt/kafka/libs/* JAVA_TOOL_OPTIONS="-Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
USER 1000
CMD ["/opt/kafka/bin/kafka-start.sh"]

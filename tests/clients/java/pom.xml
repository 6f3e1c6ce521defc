<!-- Only a list of what to fetch: Apache Kafka as the peer, with its clients and tools. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>minikafka</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>${kafka}</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>${kafka}</version></dependency>
  </dependencies>
  <profiles>
    <profile>
      <id>streams</id>
      <activation><property><name>set</name><value>4</value></property></activation>
      <dependencies>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-streams</artifactId><version>${kafka}</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>mirror</id>
      <activation><property><name>set</name><value>mirror</value></property></activation>
      <dependencies>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-mirror</artifactId><version>${kafka}</version></dependency>
      </dependencies>
    </profile>
  </profiles>
</project>

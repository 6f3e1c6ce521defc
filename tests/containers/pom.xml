<!-- Only a list of what to fetch: Testcontainers' Kafka module. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>minikafka</groupId>
  <artifactId>containers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.testcontainers</groupId><artifactId>testcontainers-kafka</artifactId><version>2.0.5</version></dependency>
  </dependencies>
</project>

<!-- The jars of a HugeGraph server on RocksDB. Maven only fetches them; nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>athena-analytics</groupId>
  <artifactId>hugegraph-for-tests</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.hugegraph</groupId>
      <artifactId>hugegraph-dist</artifactId>
      <version>${release}</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>hugegraph-cassandra</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>hugegraph-scylladb</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>hugegraph-mysql</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>hugegraph-palo</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>hugegraph-hbase</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>hugegraph-postgresql</artifactId></exclusion>
        <!-- Its own pom cannot be resolved, so the fixture copies the jar alone. -->
        <exclusion><groupId>*</groupId><artifactId>hugegraph-struct</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>

"""These modules read a record's key and value: as JSON, Avro, Protobuf, Debezium or encoded."""

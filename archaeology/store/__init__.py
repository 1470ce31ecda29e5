"""The archive: immutable Parquet partitions, and one catalog whose atomic rename commits them."""

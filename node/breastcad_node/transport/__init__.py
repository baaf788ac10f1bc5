"""Network I/O: `ingest` stores incoming objects, and `sender` delivers the outbox's messages."""
